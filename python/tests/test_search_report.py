"""The page of a search, and what becomes of the labels that are confirmed there."""

import csv
import json
from pathlib import Path

import pytest
from browsing import NAMES, Session, browser, mark, page, reload_after_the_viewer, rows_of, save, siamlda, write_parts  # noqa: F401
from playwright.sync_api import Page, expect

from siamlda import Index

# The fixtures of `browsing` are named again as arguments.
# ruff: noqa: F811


@pytest.fixture(scope="module")
def desk(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("search")
    write_parts(folder / "parts")
    for kind in ("crack", "dent", "scratch"):
        save(mark(kind, [9]), folder / "new" / f"{kind}.png")
    siamlda(folder, "train parts --arch lda --out run")
    siamlda(folder, "index run parts --out parts.index")
    return folder


def test_confirmed_queries_join_the_index_and_the_model(browser: Session, page: Page, desk: Path) -> None:
    table = siamlda(desk, "search parts.index new --distinct --report search.html")
    page.goto((desk / "search.html").as_uri())
    candidates = page.locator(".queries ol img")
    shown = [picture.get_attribute("alt") for picture in candidates.all()]
    assert shown == [row["path"] for row in csv.DictReader(table.splitlines())]
    assert candidates.first.evaluate("it => it.src.startsWith('data:') && it.width >= 300")

    queries = page.locator(".queries > li")
    queries.nth(1).locator(".choice").first.click()
    queries.nth(0).get_by_text("Another label").click()
    page.fill("#other-label", "crack")
    page.keyboard.press("Enter")
    page.click("#close")
    reload_after_the_viewer(page)
    expect(page.locator("#edit-count")).to_have_text("2 labelled")
    manifest = browser.download(page, "#download-manifest", desk / "confirmed.csv")
    assert [Path(row["path"]).name for row in rows_of(manifest)] == ["crack.png", "dent.png"]

    siamlda(desk, "index run confirmed.csv --add --out parts.index")
    assert Index.load(desk / "parts.index").search(desk / "new", 1).labels[:2, 0].tolist() == ["crack", NAMES["dent"]]
    siamlda(desk, "enroll run confirmed.csv --add --out more")
    assert json.loads(siamlda(desk, "info more --json"))["enrolled"] == ["crack"]


def test_python_writes_the_page_and_overwrites_nothing(desk: Path) -> None:
    index = Index.load(desk / "parts.index")
    index.search(desk / "new", report=desk / "python.html")
    assert "scratch.png" in (desk / "python.html").read_text()
    with pytest.raises(FileExistsError):
        index.search(desk / "new", report=desk / "python.html")
