"""Opens the report that `siamlda train` writes in headless Chromium, and uses its controls."""

import csv
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import BrowserContext, Page, expect, sync_playwright

BINARY = Path(os.environ.get("SIAMLDA_BIN", Path(__file__).parents[2] / "target" / "debug" / "siamlda"))
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
AWKWARD_NAMES = ["<b>x", "</script><img src=x>", 'a,"b"', "猫", "=1+1"]
TRAINED_PER_CLASS, TESTED_PER_CLASS = 20, 8


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[BrowserContext]:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        profile = tmp_path_factory.mktemp("profile")
        context = playwright.chromium.launch_persistent_context(profile, executable_path=chromium, args=CHROMIUM_FLAGS)
        yield context
        context.close()


@pytest.fixture
def page(browser: BrowserContext) -> Iterator[Page]:
    """A page that must log no error and ask the network for nothing."""
    page = browser.new_page()
    faults: list[str] = []
    page.on("console", lambda message: faults.append(message.text) if message.type in ("error", "warning") else None)
    page.on("pageerror", lambda error: faults.append(str(error)))
    local = ("file:", "data:", "blob:")
    page.on("request", lambda request: None if request.url.startswith(local) else faults.append(request.url))
    yield page
    page.close()
    assert faults == []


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
    flags = ["--epochs", "10", "--augment", "none", "--out", "run"]
    subprocess.run([BINARY.resolve(), "train", "x.npy", *flags], cwd=folder, check=True)
    return (folder / "run" / "report.html").as_uri()


def save_every_figure(page: Page) -> int:
    buttons = page.locator(".save:visible").all()
    for button in buttons:
        with page.expect_download() as download:
            button.click()
        assert ElementTree.parse(download.value.path()).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        # Chromium drops downloads that follow each other too closely.
        page.wait_for_timeout(150)
    return len(buttons)


@pytest.mark.parametrize("classes", [2, 5, 20])
def test_the_controls_work(page: Page, tmp_path: Path, classes: int) -> None:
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
        page.click("#overview summary")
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
        page.select_option("#kl-view", "kl")
        expect(page.locator("#kl")).to_be_visible()
        expect(page.locator("#kl-detail")).to_be_hidden()
    assert save_every_figure(page) == 8


def test_feature_vectors_have_names_in_place_of_thumbnails(page: Page, tmp_path: Path) -> None:
    page.goto(train(tmp_path, 3, (12,)))
    page.locator("#dots circle").first.hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text("x.npy#")
    expect(page.locator("#errors .neighbours li")).to_have_count(5)
    expect(page.locator(".thumbnail")).to_have_count(0)
