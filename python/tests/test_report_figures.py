"""Every figure of a report's page leads to its images, and its words agree with its numbers."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from browsing import TABLET, Session, browser, mark, page, save, siamlda  # noqa: F401
from playwright.sync_api import Locator, Page, expect

# The fixtures of `browsing` are named again as arguments.
# ruff: noqa: F811

# The first two differ only in the middle. The next two are given the same images.
PRODUCTS = [
    "Garant-Ecological-Brand-Medium-Fat-Milk-One-Litre",
    "Garant-Ecological-Brand-Standard-Fat-Milk-One-Litre",
    "Granny-Smith",
    "Golden-Delicious",
    *(f"product {number}" for number in range(77)),
]
TESTED = 10
TWO_CANDIDATES = """
backbone = "auto"
val_fraction = 0.3
[[candidates]]
epochs = 20
batch_size = 32
augment = "none"
network = { global_pool = "max", conv = [{ channels = 8 }] }
[[candidates]]
arch = "lda"
img_size = 6
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A run on 81 classes."""
    folder = tmp_path_factory.mktemp("shop")
    random = np.random.default_rng(0)
    patterns = random.integers(40, 200, (len(PRODUCTS), 4, 4))
    patterns[3] = patterns[2]
    labels = np.tile(np.arange(len(PRODUCTS)), 12 + TESTED)
    np.save(folder / "x.npy", (patterns[labels] + random.normal(0, 8, (len(labels), 4, 4))).astype(np.uint8))
    lines = [f"{PRODUCTS[label]},{'train' if row < 12 * 81 else 'test'}\n" for row, label in enumerate(labels)]
    (folder / "x.labels.csv").write_text("label,split\n" + "".join(lines))
    siamlda(folder, "train x.npy --arch lda --out run")
    return folder


@pytest.fixture
def shelf(page: Page, shop: Path) -> Page:
    page.goto((shop / "run" / "report.html").as_uri())
    return page


@pytest.fixture(scope="module")
def line(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two classes that overlap, with wrong labels and copies. The run's page, and one with a good class."""
    folder = tmp_path_factory.mktemp("line")
    labels = {"good": "it's sound", "dent": "defective"}
    for part, split in enumerate(["train", "test"]):
        for number, kind in enumerate(labels):
            for index in range(200):
                label = labels["dent" if kind == "good" else "good"] if index < 6 else labels[kind]
                image = mark(kind, [part, number, index], strength=10 if index % 3 else 25)
                save(image, folder / "my cells" / split / label / f"{kind}-{index}.png")
        first = folder / "my cells" / split / "defective" / "dent-10.png"
        for copy in range(8):
            shutil.copy(first, first.with_name(f"copy-{copy}.png"))
    shutil.copy(folder / "my cells/train/defective/dent-11.png", folder / "my cells/test/defective/leak.png")
    siamlda(folder, "train 'my cells' --arch lda --out run")
    siamlda(folder, """report run 'my cells' --good "it's sound" --out good.html""")
    return folder


def metrics_of(folder: Path) -> dict:
    return json.loads((folder / "run" / "metrics.json").read_text())["test"]


def predictions(folder: Path, arguments: str) -> list[dict[str, str]]:
    """Of the images that a report scores."""
    rows = csv.DictReader(siamlda(folder, f"predict {arguments}").splitlines())
    return [row for row in rows if "leak" not in row["path"]]


def topic(page: Page, name: str) -> Locator:
    return page.locator(f'#summary dt:text-is("{name}") + dd')


def centre(locator: Locator) -> tuple[float, float]:
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    assert box is not None
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_click_on_the_map_opens_the_image_of_its_tip(browser: Session, shop: Path) -> None:
    with browser.open(device_scale_factor=2) as page:
        page.goto((shop / "run" / "report.html").as_uri())
        page.locator("#projection").scroll_into_view_if_needed()
        for dot in page.locator("#dots circle").all()[:12]:
            # Just short of the next whole pixel, to which a click's position is not rounded.
            x, y = (int(value) + 0.9 for value in centre(dot))
            page.mouse.move(x, y)
            name = page.locator("#tooltip .path").inner_text()
            page.mouse.click(x, y)
            expect(page.locator("#facts .path")).to_have_text(name)
            page.keyboard.press("Escape")


def test_the_command_for_an_escape_rate_gives_what_the_page_says(page: Page, line: Path) -> None:
    page.goto((line / "good.html").as_uri())
    expect(page.locator("#summary")).not_to_contain_text("merge")
    expect(page.locator("#calibrate")).to_contain_text("--escape-rate 0.05 ")
    page.mouse.click(*centre(page.locator("#trade-off .step").last))
    expect(page.locator("#calibrate")).not_to_contain_text("--escape-rate 0.05 ")

    for rate in ["5%", "20%"]:
        page.select_option("#escape-rate", label=rate)
        outcome = page.locator("#outcome").inner_text()
        escapes, false_alarms = (int(count) for count in re.findall(r": (\d+) of", outcome))
        siamlda(line, page.locator("#calibrate").inner_text().removeprefix("siamlda ") + " --force")
        scores = json.loads(siamlda(line, "eval calibrated.safetensors 'my cells' --json"))["inspection"]
        assert (scores["escapes"], scores["false_alarms"]) == (escapes, false_alarms)

    page.get_by_role("button", name="Show them").first.click()
    page.locator("#threshold-images").get_by_role("button", name="Show more").click()
    shown = {image.get_attribute("alt") for image in page.locator("#threshold-images img").all()}
    rows = predictions(line, "calibrated.safetensors 'my cells/test/defective'")
    assert shown == {row["path"] for row in rows if row["passed"] == "true"}


def test_cross_validation_offers_thresholds_too(page: Page, line: Path) -> None:
    siamlda(line, """cv 'my cells' --arch lda --good "it's sound" --out cv""")
    page.goto((line / "cv" / "report.html").as_uri())
    page.select_option("#escape-rate", label="10%")
    expect(page.locator("#calibrate")).to_contain_text("calibrate MODEL DATA")
    escapes, defects = map(int, re.findall(r"(\d+) of (\d+) defective", page.locator("#outcome").inner_text())[0])
    assert 0.05 * defects < escapes <= 0.1 * defects


def test_a_cell_and_a_row_lead_to_their_images(shelf: Page, shop: Path) -> None:
    metrics = metrics_of(shop)
    confusion = np.array(metrics["confusion"])
    shelf.select_option("#confusion-view", label="all classes")
    expect(shelf.locator("#confusion .cell")).to_have_count(int(np.count_nonzero(confusion)))
    names = shelf.locator("#confusion .name").all_text_contents()
    assert len(set(names)) == len(PRODUCTS)

    label, predicted = map(metrics["classes"].index, ["Granny-Smith", "Golden-Delicious"])
    place = int(np.count_nonzero(confusion.flat[: label * len(PRODUCTS) + predicted]))
    cell = shelf.locator("#confusion .cell").nth(place)
    shelf.mouse.move(*centre(cell))
    count = int(confusion[label, predicted])
    expect(shelf.locator("#tooltip")).to_have_text(f"Granny-Smith, taken for Golden-Delicious{count} of 10 images")
    shelf.mouse.click(*centre(cell))
    expect(shelf.locator("#confusion-images img")).to_have_count(count)
    shelf.locator("#confusion-images .opener").first.click()
    expect(shelf.locator("#facts b")).to_have_text(["Granny-Smith", "Golden-Delicious"])
    shelf.keyboard.press("Escape")

    shelf.locator("#class-table tr", has=shelf.get_by_role("button", name="product 76")).locator("td").first.click()
    rows = [int(image.get_attribute("alt").split("#")[1]) for image in shelf.locator("#class-images img").all()]
    assert len(rows) == TESTED and all(row % len(PRODUCTS) == 80 for row in rows)


def test_the_map_zooms_and_keeps_its_names_under_a_highlight(shelf: Page) -> None:
    names = shelf.locator("#projection svg > text")
    before = names.count()
    shelf.select_option("#highlight-class", label="product 5")
    assert names.count() > 0.8 * before

    def spread() -> float:
        return float(np.ptp([float(dot.get_attribute("cx")) for dot in shelf.locator("#dots circle").all()]))

    whole = spread()
    shelf.get_by_role("button", name="Zoom in").dblclick()
    expect(shelf.locator("#dots circle")).to_have_count(TESTED)
    assert spread() == pytest.approx(4 * whole, abs=1)

    x, y = centre(shelf.locator("#dots circle").first)
    by = 30 if x < 640 else -30
    shelf.mouse.move(x, y)
    shelf.mouse.down()
    shelf.mouse.move(x + by, y, steps=3)
    shelf.mouse.up()
    assert centre(shelf.locator("#dots circle").first)[0] == pytest.approx(x + by, abs=1)
    expect(shelf.locator("#viewer")).to_be_hidden()


def test_a_point_of_the_reliability_diagram_leads_to_its_bin(page: Page, line: Path) -> None:
    page.goto((line / "run" / "report.html").as_uri())
    rows = sorted(predictions(line, "run 'my cells/test'"), key=lambda row: float(row["probability"]))
    lowest = rows[: len(rows) // 9]
    right = np.mean([row["label"] == Path(row["path"]).parent.name for row in lowest])
    expect(page.locator("#reliability circle")).to_have_count(9)
    page.mouse.click(*centre(page.locator("#reliability circle").first))
    expect(page.locator("#reliability-images h3")).to_contain_text(f"{right:.1%} right{len(lowest)}")


def test_two_pages_of_one_model_and_its_images_say_the_same(page: Page, line: Path) -> None:
    said = []
    for name in ["run/report.html", "good.html"]:
        page.goto((line / name).as_uri())
        said.append([topic(page, title).inner_text() for title in ["How it was measured", "The data"]])
    assert said[0] == said[1]
    assert "duplicates in different splits" in said[0][1]
    # Its 94% in validation rests on too few images to call the 88% here a fall.
    assert "In validation" not in said[0][0]

    page.goto((line / "run" / "report.html").as_uri())
    scored, training = (page.locator(f"#{name} h3 small").inner_text() for name in ["wrong-labels", "training-labels"])
    assert (
        f"{scored} labels may be wrong among the 408 test images, and {training} labels among the train" in said[0][1]
    )


def test_a_joined_model_names_its_branches_and_a_fall_in_the_test(page: Page, tmp_path: Path) -> None:
    # Only the network finds a spot that moves, and only the LDA sees which half is brighter. In the test, neither is.
    random = np.random.default_rng(0)
    images = random.integers(0, 60, (600, 12, 12, 3)) + random.integers(0, 40, (600, 1, 1, 3))
    images[0:400:2, :, :6] += 8
    images[1:400:2, :, 6:] += 8
    rows = np.arange(600)
    images[rows, random.integers(0, 12, 600), random.integers(0, 12, 600), rows // 2 % 2 * 2] = 255
    np.save(tmp_path / "x.npy", images.astype(np.uint8))
    lines = [f"{row % 4},{'train' if row < 400 else 'test'}\n" for row in rows]
    (tmp_path / "x.labels.csv").write_text("label,split\n" + "".join(lines))
    (tmp_path / "two.toml").write_text(TWO_CANDIDATES)
    siamlda(tmp_path, "train x.npy --config two.toml --out run")
    siamlda(tmp_path, "report run x.npy --out again.html")
    assert len(json.loads(siamlda(tmp_path, "info run --json"))["branches"]) == 2
    validation = json.loads((tmp_path / "run" / "metrics.json").read_text())["validation"]["accuracy"]

    for name in ["run/report.html", "again.html"]:
        page.goto((tmp_path / name).as_uri())
        expect(page.locator("#summary")).to_contain_text("It joins 2 branches")
        expect(topic(page, "How it was measured")).to_contain_text(f"In validation the model got {validation:.1%}")
        expect(page.locator(".branch", has_text="from scratch").locator("#loss-1 circle")).to_have_count(20)
        expect(page.locator(".branch", has_text="closed-form LDA").locator("figure")).to_have_count(0)
        assert not any("{" in value for value in page.locator(".settings dd").all_text_contents())


def test_the_note_on_kl_gives_the_errors_that_were_counted(shelf: Page, shop: Path) -> None:
    metrics = metrics_of(shop)
    a, b = map(metrics["classes"].index, ["Granny-Smith", "Golden-Delicious"])
    errors = metrics["confusion"][a][b] + metrics["confusion"][b][a]
    expect(shelf.locator("#classes")).not_to_contain_text("about 1%")
    note = f"KL {metrics['kl_matrix'][a][b]:.3g}, with {errors} of their 20 images taken for the other class"
    expect(shelf.locator("#classes")).to_contain_text(note)


def test_after_back_the_controls_agree_with_the_figures(shelf: Page, line: Path) -> None:
    shelf.check("#errors-only")
    shelf.fill("#class-filter", "granny")
    shelf.goto((line / "good.html").as_uri())
    shelf.go_back()
    shows_all = shelf.locator("#dots circle").count() == len(PRODUCTS) * TESTED
    assert shelf.is_checked("#errors-only") != shows_all
    assert shelf.locator("#class-table tbody tr:visible").count() == (1 if shelf.input_value("#class-filter") else 81)


def test_a_class_is_found_as_people_type_it(shelf: Page) -> None:
    found = shelf.locator("#class-table tbody th:visible")
    for text in ["granny smith", "Granny ", "smith granny", "grannysmith", "gránny_smith"]:
        shelf.fill("#class-filter", text)
        expect(found).to_have_text(["Granny-Smith"])
    shelf.fill("#class-filter", "pear")
    expect(shelf.get_by_text("No class has such a name")).to_be_visible()


def test_the_page_suits_a_dark_tablet_and_paper(browser: Session, line: Path) -> None:
    with browser.open(viewport=TABLET, color_scheme="dark") as page:
        page.goto((line / "good.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= TABLET["width"]

        def brightness() -> int:
            colour = page.locator("#projection rect").first.evaluate("it => getComputedStyle(it).fill")
            return max(map(int, re.findall(r"\d+", colour)))

        assert brightness() < 60
        height = "all => Math.min(...all.map(it => it.getBoundingClientRect().height || Infinity))"
        assert page.locator("svg text:not([transform])").evaluate_all(height) >= 13
        assert page.locator("main button:visible, select:visible").evaluate_all(height) >= 44

        page.emulate_media(media="print")
        assert brightness() == 255
        expect(page.locator("#other-errors").get_by_text(re.compile(r"^5 of \d+ shown"))).to_be_visible()
