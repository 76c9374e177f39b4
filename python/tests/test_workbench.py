"""Works in reports as a user would, in a browser: opens pictures, decides labels, and trains on the result."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from browsing import (  # noqa: F401
    MISFILED,
    NAMES,
    TABLET,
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
from playwright.sync_api import expect
from support import pictures, write_folder

# The fixtures of `browsing` are named again as arguments.
# ruff: noqa: F811


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Three classes in folders, a few of their images filed as good, and the audit of them."""
    folder = tmp_path_factory.mktemp("desk 100%")
    write_parts(folder / "parts", MISFILED)
    siamlda(folder, "audit parts --arch lda --out audit")
    return folder


@pytest.fixture
def audit(page, desk):
    page.goto((desk / "audit" / "report.html").as_uri())
    return page


def test_labels_are_changed_reloaded_downloaded_and_trained_on(browser, audit, desk, tmp_path):
    page = audit
    files = sorted(desk.glob("parts/*/*"))
    expect(page.locator(".headline")).to_have_text("Of 180 labels, 7 are likely wrong.")
    suspects = page.locator("#wrong-labels .mistakes > li")
    expect(suspects).to_have_count(5)
    page.click("#wrong-labels .more")
    stems = [Path(name).stem for name in suspects.locator(".verdict .path").all_inner_texts()]
    assert sorted(stems) == MISFILED

    suspects.first.get_by_role("button", name="Change to").click()
    suspects.nth(1).locator(".opener").first.click()
    # Accept, leave out and undo that, accept twice, keep, leave out, and type a label whose keys are shortcuts.
    for key in "axuaakxl":
        page.keyboard.press(key)
    page.keyboard.type("=lax")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    reload_after_the_viewer(page)
    expect(page.locator("#edit-count")).to_have_text("5 changed, 1 kept, 1 left out")
    expect(suspects.nth(4).locator(".about .decision")).to_have_text("Kept")
    manifest = rows_of(browser.download(page, "#download-manifest", tmp_path / "manifest.csv"))
    cells = {"dent": "'+ve", "good": "good", "scratch": 'a,"b"'}
    expected = {file.stem: cells[file.stem.split("-")[0]] for file in files}
    expected |= {stems[4]: "good", stems[6]: "'=lax"}
    del expected[stems[5]]
    assert {Path(row["path"]).stem: row["label"] for row in manifest} == expected
    assert len(rows_of(browser.download(page, "#download-changes", tmp_path / "changes.csv"))) == 6

    siamlda(tmp_path, "train manifest.csv --arch lda --out run")
    classes = json.loads((tmp_path / "run" / "metrics.json").read_text())["validation"]["classes"]
    assert sorted(classes) == sorted([*NAMES.values(), "=lax"])
    assert {Path(row["path"]).stem: row["label"] for row in rows_of(tmp_path / "run" / "split.csv")} == expected
    assert sorted(desk.glob("parts/*/*")) == files

    page.once("dialog", lambda question: question.accept())
    page.click("#discard")
    expect(page.locator("#edit-count")).to_have_text("")
    page.click("#undo")
    expect(page.locator("#edit-count")).to_have_text("5 changed, 1 kept, 1 left out")


def test_cells_are_escaped_as_the_command_escapes_them(audit, tmp_path):
    labels = ["+ve", "-1", "+1e3", "-.5", "-inf", "-1e999", "'=x", "'tis", "@x", "-", 'a"b', "-0x1", "猫"]
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(4 * len(labels), 3)), y=labels * 4)
    siamlda(tmp_path, "train x.npz --arch lda --out run")
    ours = [next(csv.reader([audit.evaluate("csvCell", label)]))[0] for label in labels]
    assert set(ours) == {row["label"] for row in rows_of(tmp_path / "run" / "split.csv")}


def test_new_images_are_sorted_named_and_enrolled(browser, page, tmp_path):
    write_parts(tmp_path / "parts")
    for number, kind in enumerate([*NAMES, "crack", "stain"]):
        for index in range(15):
            save(mark(kind, [9, number, index]), tmp_path / "new" / f"{kind}-new-{index}.png")
    siamlda(tmp_path, "train parts --arch lda --out run")
    siamlda(tmp_path, "report run new --out new.html")
    page.goto((tmp_path / "new.html").as_uri())
    expect(page.locator(".headline")).to_contain_text("Of 75 images without a label")
    expect(page.locator("#scores")).to_have_count(0)

    good = page.locator(".group", has=page.get_by_role("heading", name="good"))
    shares = [float(text.rstrip("%")) for text in good.locator(".tiles .note").all_inner_texts()]
    assert len(shares) == 9 and shares == sorted(shares)
    good.locator(".accept").click()
    cracks = page.locator(".cluster", has=page.locator('img[alt*="crack"]'))
    for name in ["krack", "crack"]:
        cracks.locator("input").fill(name)
        cracks.locator("input").press("Enter")

    new = rows_of(browser.download(page, "#download-new", tmp_path / "new-classes.csv"))
    assert {row["label"] for row in new} == {"crack"}
    assert {f"crack-new-{index}" for index in range(15)} <= {Path(row["path"]).stem for row in new}
    assert not any("stain" in Path(row["path"]).stem for row in new)
    siamlda(tmp_path, "enroll run new-classes.csv --out more.safetensors")
    assert ",crack," in siamlda(tmp_path, "predict more.safetensors new/crack-new-0.png")

    # The manifest has all that the run had, and of the new images only those that were given a label.
    manifest = rows_of(browser.download(page, "#download-manifest", tmp_path / "manifest.csv"))
    added = [row for row in manifest if "-new-" in Path(row["path"]).stem]
    assert len(manifest) - len(added) == 180
    assert {(row["label"], row["split"]) for row in added} == {("good", "train"), ("crack", "train")}


def test_many_clusters_do_not_hide_the_classes(page, tmp_path):
    rng = np.random.default_rng(0)
    strangers = rng.integers(0, 256, (20, 1, 6, 6)) + rng.normal(0, 4, (20, 15, 6, 6))
    known = [np.asarray(mark("dent", [8, index])) for index in range(20)]
    np.save(tmp_path / "new.npy", np.concatenate([strangers.reshape(-1, 6, 6), known]).clip(0, 255).astype(np.uint8))
    write_parts(tmp_path / "parts")
    siamlda(tmp_path, "train parts --arch lda --out run")
    siamlda(tmp_path, "report run new.npy --out new.html")
    page.goto((tmp_path / "new.html").as_uri())
    expect(page.get_by_role("heading", name="+ve")).to_be_visible()
    page.get_by_role("button", name="Show more clusters").click()
    assert page.locator(".cluster").count() > 12


def test_a_picture_opens_large_with_its_heat_map_and_neighbours_on_a_tablet(page, trained, tmp_path):
    folder = write_folder(tmp_path / "line", ["dent", "good"], 6, seed=1)
    scratch = Image.fromarray(pictures(["scratch"], 1, seed=2)[0][0])
    scratch.resize((1400, 1200), Image.Resampling.NEAREST).save(folder / "good" / "odd #1 50%.png")
    siamlda(tmp_path, f"report {trained} line --out page.html")
    page.set_viewport_size(TABLET)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= TABLET["width"]
    listed = page.locator(".mistakes .verdict .path").all_inner_texts()
    assert len(listed) == len(set(listed))

    page.locator('.mistakes > li > .opener:has(img[alt*="odd #1"])').click()
    # The page holds a copy of 800 pixels, and the file itself takes its place.
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 1400)
    box = page.locator("#picture").bounding_box()
    assert box["width"] > 500 and box == page.locator("#heat").bounding_box()
    expect(page.locator("#choices button").first).to_be_in_viewport()
    page.keyboard.press("h")
    expect(page.locator("#heat")).to_be_hidden()
    expect(page.locator("#near img")).to_have_count(5)
    page.locator("#near .opener").first.click()
    expect(page.locator("#facts b").first).to_have_text("scratch")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#facts")).to_contain_text("odd #1")


def test_a_page_of_20_000_images_holds_few_of_them_at_a_time(browser, page, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(21_000) % 10
    images = (rng.integers(60, 140, (10, 4, 4))[labels] + rng.normal(0, 30, (21_000, 4, 4))).clip(0, 255)
    np.savez(tmp_path / "old.npz", x=images[:1000].astype(np.uint8), y=labels[:1000])
    np.savez(tmp_path / "new.npz", x=images[1000:].astype(np.uint8), y=labels[1000:])
    siamlda(tmp_path, "train old.npz --arch lda --out run")
    siamlda(tmp_path, "report run new.npz --unlabelled --out page.html")
    assert (tmp_path / "page.html").stat().st_size < 6_000_000
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("*").count() < 5_000

    group = page.locator(".group:has(.accept)").first
    size = group.locator("h3 small").inner_text()
    group.locator(".accept").click()
    page.reload()
    expect(page.locator("#edit-count")).to_have_text(f"{size} labelled")
    # The rows of an array are no files that a manifest could name.
    expect(page.locator("#download-manifest")).to_be_hidden()
    changes = rows_of(browser.download(page, "#download-changes", tmp_path / "changes.csv"))
    assert len(changes) == int(size.replace(",", "")) and changes[0]["path"].startswith("new.npz")
