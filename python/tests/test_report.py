"""Opens the report that `siamlda train` writes in a browser, and uses its controls."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from browsing import Session, browser, page, siamlda  # noqa: F401
from playwright.sync_api import Page, expect

# The fixtures of `browsing` are named again as arguments.
# ruff: noqa: F811

AWKWARD_NAMES = ["<b>x", "</script><img src=x>", 'a,"b"', "猫", "=1+1"]
TRAINED_PER_CLASS, TESTED_PER_CLASS = 20, 8


def train(folder: Path, classes: int, shape: tuple[int, ...]) -> str:
    """Trains on noisy copies of one pattern a class, and returns the report's address. One test label is wrong."""
    random = np.random.default_rng(0)
    names = [*AWKWARD_NAMES, *(f"part {number}" for number in range(classes))][:classes]
    patterns = random.integers(0, 240, (classes, *shape))
    shown = np.tile(np.arange(classes), TRAINED_PER_CLASS + TESTED_PER_CLASS)
    samples = patterns[shown] + random.integers(0, 16, (len(shown), *shape))
    np.save(folder / "x.npy", samples.astype(np.uint8 if len(shape) > 1 else np.float32))
    labels = [*shown[:-1], 0]
    splits = ["train"] * (classes * TRAINED_PER_CLASS) + ["test"] * (classes * TESTED_PER_CLASS)
    with (folder / "x.labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("label", "split"), *zip((names[label] for label in labels), splits, strict=True)])
    siamlda(folder, "train x.npy --epochs 10 --augment none --out run")
    return (folder / "run" / "report.html").as_uri()


def save_every_figure(browser: Session, page: Page, folder: Path) -> int:
    ids = [button.get_attribute("id") for button in page.locator(".save:visible").all()]
    for name in ids:
        saved = browser.download(page, f"#{name}", folder / "figure.svg")
        assert ElementTree.parse(saved).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        assert "var(" not in saved.read_text()
    return len(ids)


@pytest.mark.parametrize("classes", [2, 5, 20])
def test_the_controls_work(browser: Session, page: Page, tmp_path: Path, classes: int) -> None:
    page.goto(train(tmp_path, classes, (8, 8)))
    dots = page.locator("#dots circle")
    expect(dots).to_have_count(classes * TESTED_PER_CLASS)
    dots.first.hover(force=True)
    expect(page.locator("#tooltip img")).to_be_visible()

    if classes > 2:
        before = page.locator("#dots").inner_html()
        page.select_option("#axis-x", "2")
        page.select_option("#axis-y", "3")
        assert page.locator("#dots").inner_html() != before
    page.check("#errors-only")
    expect(dots).to_have_count(1)
    page.uncheck("#errors-only")
    page.select_option("#highlight-class", label="<b>x")
    expect(dots).to_have_count(TESTED_PER_CLASS + 1)

    page.fill("#class-filter", "</SCRIPT>")
    expect(page.locator("#class-table tbody th:visible")).to_have_text([AWKWARD_NAMES[1]])
    expect(page.locator("#errors .neighbours img")).to_have_count(5)
    expect(page.locator("#wrong-labels .verdict b").first).to_have_text("<b>x")
    if classes > 16:
        assert page.locator("#kl .name").count() <= 16
        page.select_option("#kl-view", "all")
        expect(page.locator("#kl .cell")).to_have_count(classes * (classes - 1))
    assert save_every_figure(browser, page, tmp_path) == 7


def test_feature_vectors_have_names_in_place_of_thumbnails(page: Page, tmp_path: Path) -> None:
    page.goto(train(tmp_path, 3, (12,)))
    page.locator("#dots circle").first.hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text("x.npy#")
    expect(page.locator("#errors .neighbours li")).to_have_count(5)
    expect(page.locator(".thumbnail")).to_have_count(0)
