"""What the tests of the report's page share: a browser, and small sets of images.

The browser is Chromium, or with SIAMLDA_BROWSER=firefox the system's Firefox.
"""

import csv
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Browser, Page, expect, sync_playwright

BINARY = Path(os.environ.get("SIAMLDA_BIN", Path(__file__).parents[2] / "target" / "debug" / "siamlda"))
IS_FIREFOX = os.environ.get("SIAMLDA_BROWSER") == "firefox"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TABLET = {"width": 768, "height": 1024}
# The label of each kind of part. A spreadsheet would run the first, and the last needs quotes.
NAMES = {"dent": "+ve", "good": "good", "scratch": 'a,"b"'}
MISFILED = ["dent-0", "dent-1", "dent-2", "dent-3", "dent-4", "scratch-0", "scratch-1"]


class Session:
    """A browser, and the folder that its downloads land in."""

    def __init__(self, browser: Browser, downloads: Path) -> None:
        self.browser = browser
        self.downloads = downloads

    @contextmanager
    def open(self, **options: Any) -> Iterator[Page]:
        """A page with an empty store. It must throw no error, and ask the network for nothing."""
        context = self.browser.new_context(**options)
        context.set_default_timeout(20_000)
        page = context.new_page()
        faults: list[str] = []
        local = ("file:", "data:", "blob:")
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda note: faults.append(note.text) if note.type in ("error", "warning") else None)
        page.on("request", lambda request: None if request.url.startswith(local) else faults.append(request.url))
        try:
            yield page
        finally:
            context.close()
        # A page that was moved finds out by looking for an image.
        assert all("ERR_FILE_NOT_FOUND" in fault for fault in faults), faults

    def download(self, page: Page, button: str, to: Path) -> Path:
        """Watches the folder, since Playwright is not told of Firefox's downloads."""
        before = set(self.downloads.iterdir())
        page.click(button)
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            # Chromium also drops downloads that follow each other too closely.
            page.wait_for_timeout(150)
            new = set(self.downloads.iterdir()) - before
            if len(new) == 1 and (file := new.pop()).suffix not in (".crdownload", ".part") and file.stat().st_size:
                return Path(shutil.copy(file, to))
        raise TimeoutError(f"{button} downloaded nothing")


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Session]:
    names = ["firefox-esr", "firefox"] if IS_FIREFOX else ["chromium", "chromium-browser"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip(f"there is no {names[0]} on PATH")
    downloads = tmp_path_factory.mktemp("downloads")
    with sync_playwright() as playwright:
        if IS_FIREFOX:
            running = playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, downloads_path=downloads
            )
        else:
            running = playwright.chromium.launch(args=CHROMIUM_FLAGS, executable_path=program, downloads_path=downloads)
        yield Session(running, downloads)
        running.close()


@pytest.fixture
def page(browser: Session) -> Iterator[Page]:
    with browser.open() as page:
        yield page


def siamlda(folder: Path, line: str) -> str:
    done = subprocess.run([BINARY.resolve(), *shlex.split(line)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def mark(kind: str, seed: Sequence[int], strength: float = 120) -> Image.Image:
    """Each kind has a band of its own, which even a plain LDA of the pixels finds."""
    image = np.random.default_rng(seed).normal(100, 12, (6, 6))
    image[[*NAMES, "crack", "stain"].index(kind)] += strength
    return Image.fromarray(image.clip(0, 255).astype(np.uint8))


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_parts(folder: Path, misfiled: Sequence[str] = ()) -> None:
    """Sixty images of each of three classes, of which the `misfiled` ones lie among the good."""
    for number, (kind, label) in enumerate(NAMES.items()):
        for index in range(60):
            stem = f"{kind}-{index}"
            save(mark(kind, [number, index]), folder / ("good" if stem in misfiled else label) / f"{stem}.png")


def reload_after_the_viewer(page: Page) -> None:
    """Closing the viewer goes back in the history, and that would cancel a reload that starts meanwhile."""
    expect(page.locator("#viewer")).to_be_hidden()
    page.evaluate("history.state === 'viewer' && new Promise((go) => addEventListener('popstate', () => go()))")
    page.reload()
