"""No decision in a report's page is lost, and none is made unseen."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import (  # noqa: F401
    IS_FIREFOX,
    MISFILED,
    Session,
    browser,
    mark,
    page,
    reload_after_the_viewer,
    rows_of,
    save,
    siamlda,
    write_parts,
)
from PIL import Image
from playwright.sync_api import Locator, Page, expect

# The fixtures of `browsing` are named again as arguments.
# ruff: noqa: F811

CRACKS = 25


@pytest.fixture(scope="module")
def desk(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An audit and a run of one folder, and a page of new images, of which the cracks are unknown."""
    folder = tmp_path_factory.mktemp("secret project")
    write_parts(folder / "parts", MISFILED)
    far_out = np.array(mark("good", [7]))
    far_out[3:] = [0, 255] * 3
    save(Image.fromarray(far_out), folder / "parts" / "good" / "odd.png")
    siamlda(folder, "audit parts --arch lda --out audit")
    siamlda(folder, "train parts --arch lda --out run")
    siamlda(folder, "report run/model.safetensors parts --out scored.html")

    write_parts(folder / "clean")
    for number, (kind, count) in enumerate({"good": 30, "dent": 30, "crack": CRACKS, "stain": 25}.items()):
        for index in range(count):
            save(mark(kind, [9, number, index]), folder / "new" / f"{kind}-{index}.png")
    siamlda(folder, "train clean --arch lda --out sorter")
    siamlda(folder, "report sorter new --out new.html")
    return folder


@pytest.fixture
def audit(page: Page, desk: Path) -> Page:
    page.goto((desk / "audit" / "report.html").as_uri())
    return page


@pytest.fixture
def gallery(page: Page, desk: Path) -> Page:
    page.goto((desk / "new.html").as_uri())
    return page


def suspects(page: Page) -> Locator:
    return page.locator("#wrong-labels .mistakes > li")


def open_first_suspect(page: Page) -> None:
    suspects(page).first.locator(".opener").first.click()


def press(page: Page, *keys: str) -> None:
    for key in keys:
        page.keyboard.press(key)


def expect_counts(page: Page, text: str) -> None:
    expect(page.locator("#edit-count")).to_have_text(text)


def group_of(page: Page, name: str) -> Locator:
    return page.locator(".group", has=page.get_by_role("heading", name=name))


def test_an_audit_and_a_run_of_one_folder_keep_their_own_decisions(audit: Page, desk: Path) -> None:
    suspects(audit).first.get_by_role("button", name="Keep").click()
    for name in ["run/report.html", "scored.html"]:
        other = audit.context.new_page()
        other.goto((desk / name).as_uri())
        expect_counts(other, "")
        other.locator(".mistakes").get_by_role("button", name="Leave out").first.click()
        other.once("dialog", lambda question: question.accept())
        other.click("#discard")
        expect_counts(other, "")
        other.close()
    audit.reload()
    expect_counts(audit, "1 kept")


def test_discarding_asks_first(audit: Page) -> None:
    suspects(audit).first.get_by_role("button", name="Keep").click()
    audit.once("dialog", lambda question: question.dismiss())
    audit.click("#discard")
    expect_counts(audit, "1 kept")


def test_two_tabs_of_one_page_lose_nothing(audit: Page) -> None:
    other = audit.context.new_page()
    other.goto(audit.url)
    suspects(other).first.get_by_role("button", name="Keep").click()
    audit.bring_to_front()
    expect_counts(audit, "1 kept")
    suspects(audit).nth(1).get_by_role("button", name="Leave out").click()
    other.reload()
    expect_counts(other, "1 kept, 1 left out")


@pytest.mark.parametrize("alone", [[-1], range(12)])
def test_a_clusters_name_spares_own_decisions_and_hidden_images(gallery: Page, alone: list[int]) -> None:
    cluster = gallery.locator(".cluster", has=gallery.locator('img[alt*="crack"]'))
    tiles = cluster.locator(".tiles li")

    def name_it(name: str) -> None:
        cluster.locator("input").fill(name)
        cluster.locator("input").press("Enter")

    name_it("krack")
    shown = tiles.count()
    assert shown < CRACKS
    expect_counts(gallery, f"{shown} labelled")
    cluster.get_by_role("button", name="Show more").click()
    for place in alone:
        tiles.nth(place).locator(".opener").click()
        gallery.fill("#other-label", "hole")
        press(gallery, "Enter", "Escape")
    reload_after_the_viewer(gallery)
    cluster.get_by_role("button", name="Show more").click()
    name_it("crack")
    marks = tiles.locator(".decision").all_inner_texts()
    own = {place % len(marks) for place in alone}
    assert marks == ["Now hole" if place in own else "Now crack" for place in range(len(marks))]


@pytest.mark.skipif(IS_FIREFOX, reason="Playwright sends Firefox two single clicks")
def test_a_double_click_decides_nothing_unseen(audit: Page) -> None:
    # Wherever the second click lands in the viewer, it must do nothing.
    for neighbour in suspects(audit).first.locator(".neighbours .opener").all():
        neighbour.dblclick()
        expect(audit.locator("#position")).to_have_text("A neighbour")
        expect_counts(audit, "")
        audit.click("#close")

    open_first_suspect(audit)
    audit.locator("#choices").get_by_role("button", name="Accept").dblclick()
    expect_counts(audit, "1 changed")


def test_a_held_key_decides_one_image(audit: Page) -> None:
    open_first_suspect(audit)
    for _ in range(3):
        audit.keyboard.down("x")
    audit.keyboard.up("x")
    expect_counts(audit, "1 left out")
    expect(audit.locator("#position")).to_have_text("2 of 7")


def test_undo_says_what_it_did_and_can_be_redone(gallery: Page) -> None:
    good = group_of(gallery, "good")
    size = good.locator("h3 small").inner_text()
    good.locator(".accept").click()
    group_of(gallery, "+ve").locator(".opener").first.click()
    press(gallery, "u")
    expect(gallery.locator("#viewer")).to_contain_text(f"Undone: {size} images labelled good")
    expect_counts(gallery, "")
    press(gallery, "r")
    expect_counts(gallery, f"{size} labelled")

    press(gallery, "Escape")
    good.get_by_role("button", name="Clear").first.click()
    good.locator(".opener").nth(1).click()
    press(gallery, "c")
    expect_counts(gallery, f"{int(size) - 2} labelled")


def test_one_list_has_every_decision_even_on_a_neighbour(audit: Page) -> None:
    neighbour = suspects(audit).first.locator(".neighbours img").first
    name = neighbour.get_attribute("alt")
    neighbour.click()
    press(audit, "x", "k", "Escape")
    listed = audit.locator("#decisions li")
    expect(listed.locator(".decision")).to_have_text(["Kept", "Left out"])
    expect(listed.last.locator("img")).to_have_attribute("alt", name)
    listed.last.get_by_role("button", name="Clear").click()
    expect_counts(audit, "1 kept")


def test_there_is_nothing_to_accept_where_the_model_agrees(audit: Page) -> None:
    outlier = audit.locator("#outliers li", has_text="odd.png")
    expect(outlier.locator(".verdict b")).to_have_text(["good", "good"])
    outlier.locator(".opener").first.click()
    press(audit, "a")
    expect_counts(audit, "")
    expect(outlier.get_by_role("button", name="Change to")).to_have_count(0)


def test_a_typed_label_counts_without_enter_and_in_any_case(audit: Page) -> None:
    open_first_suspect(audit)
    audit.fill("#other-label", " +VE ")
    audit.click("#next")
    audit.fill("#other-label", "Rust")
    press(audit, "Enter")
    audit.fill("#other-label", "rust")
    audit.click("#close")
    expect(suspects(audit).locator(".about .decision")).to_have_text(["Now +ve", "Now Rust", "Now Rust", "", ""])


def test_a_drag_out_of_the_viewer_leaves_it_open(audit: Page) -> None:
    open_first_suspect(audit)
    audit.locator("#facts .path").hover()
    audit.mouse.down()
    audit.mouse.move(3, 3)
    audit.mouse.up()
    expect(audit.locator("#viewer")).to_be_visible()
    audit.mouse.click(4, 100)
    expect(audit.locator("#viewer")).to_be_hidden()


def test_a_new_image_that_is_left_out_is_a_change(browser: Session, gallery: Page, tmp_path: Path) -> None:
    group_of(gallery, "good").locator(".opener").first.click()
    press(gallery, "x", "Escape")
    (change,) = rows_of(browser.download(gallery, "#download-changes", tmp_path / "changes.csv"))
    assert (change["label"], change["was"]) == ("", "") and Path(change["path"]).is_file()


def test_the_keyboard_keeps_its_place_and_reaches_the_download(audit: Page) -> None:
    open_first_suspect(audit)
    press(audit, *"kkkkkk")
    expect(audit.get_by_text("This is the end of the list")).to_be_visible()
    press(audit, "Escape")
    expect(suspects(audit).nth(6).locator(".opener").first).to_be_focused()
    expect(suspects(audit).nth(6)).to_be_in_viewport()
    expect(audit.locator("#wrong-labels").get_by_text("End of the list")).to_be_visible()
    press(audit, "d")
    expect(audit.locator("#download-manifest")).to_be_focused()
    again = audit.context.new_page()
    again.goto(audit.url)
    press(again, "Tab")
    expect(again.locator("#download-manifest")).to_be_focused()


def test_back_closes_the_viewer_and_leaves_no_entry_behind(page: Page, desk: Path) -> None:
    page.goto((desk / "new.html").as_uri())
    page.goto((desk / "audit" / "report.html").as_uri())
    open_first_suspect(page)
    press(page, "Escape")
    open_first_suspect(page)
    page.evaluate("history.back()")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator("h1")).to_have_text("audit")
    assert page.evaluate("history.state") is None


def test_no_page_names_the_folders_above_the_data(desk: Path, tmp_path: Path) -> None:
    siamlda(desk, f"report run parts --good good --out {tmp_path / 'outside.html'}")
    pages = [*desk.glob("**/*.html"), tmp_path / "outside.html"]
    assert len(pages) == 6 and not any("secret project" in file.read_text() for file in pages)


def test_a_page_that_was_moved_gives_paths_that_work(browser: Session, page: Page, desk: Path, tmp_path: Path) -> None:
    page.goto(Path(shutil.copy(desk / "audit" / "report.html", tmp_path)).as_uri())
    suspects(page).first.get_by_role("button", name="Keep").click()
    expect(page.locator("#folder")).to_have_value("")
    manifest = browser.download(page, "#download-manifest", tmp_path / "manifest.csv")
    expect(page.locator("#edits")).to_contain_text("the folder in which siamlda ran")
    siamlda(desk, f"check {manifest}")

    page.fill("#folder", str(desk))
    rows = rows_of(browser.download(page, "#download-manifest", manifest))
    assert {Path(row["path"]) for row in rows} == set(desk.glob("parts/*/*"))
