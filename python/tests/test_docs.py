"""Runs every `python` and `sh` block of the manual: a page at a time, in order, offline, in a folder of examples.

A page's Python blocks share their variables, and each shell block is a new `bash -e`. What cannot run here is fenced
as `console`. The `rust` blocks of docs/rust.md are doctests of the library.

Each page starts with these, all 12×14 colour images:

    photos/, held-out/   labelled: dent/, good/ and scratch/, each with 0.png, 1.png, ...
    more/                labelled: a new class, crack/
    new/                 unlabelled: 0.png to 5.png
    a.png, b.png         and pairs.csv, which lists them
    model.safetensors    trained on photos/
"""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from PIL import Image
from support import CLASSES, ROOT, finish, pictures, start_offline, write_folder

FENCE = re.compile(r"^( *)```(\w*).*\n((?:.*\n)*?)\1```$", re.MULTILINE)
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])


def blocks(page):
    """The language, first line and code of each block."""
    text = page.read_text(encoding="utf-8")
    return [(hit[2], text.count("\n", 0, hit.start(3)) + 1, textwrap.dedent(hit[3])) for hit in FENCE.finditer(text)]


def samples(page):
    return [block for block in blocks(page) if block[0] in ("python", "sh")]


def run_page(page):
    variables = {"__name__": "__main__"}
    for language, line, code in samples(page):
        print(f"--- {page.name}:{line}", flush=True)
        if language == "python":
            exec(compile("\n" * (line - 1) + code, page, "exec"), variables)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


@pytest.fixture(scope="module")
def examples(photos, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(photos, folder / "photos")
    shutil.copy(trained / "model.safetensors", folder)
    write_folder(folder / "held-out", CLASSES, 40, seed=1)
    write_folder(folder / "more", ["crack"], 10, seed=2)
    (folder / "new").mkdir()
    names = [*(f"new/{index}.png" for index in range(6)), "a.png", "b.png"]
    for name, image in zip(names, pictures(CLASSES, 3, seed=3)[0], strict=False):
        Image.fromarray(image).save(folder / name)
    (folder / "pairs.csv").write_text("a,b\na.png,b.png\nnew/0.png,new/3.png\n")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_the_samples_run(page, examples, tmp_path):
    folder = shutil.copytree(examples, tmp_path / "work")
    # A sample that downloads fails at once, and asks no other host.
    nowhere = dict.fromkeys(["HF_ENDPOINT", "SIAMLDA_DATA_MIRROR"], "http://127.0.0.1:9")
    process = start_offline([sys.executable, __file__, page], folder, SIAMLDA_CACHE=str(tmp_path / "cache"), **nowhere)
    assert finish(process).count(f"--- {page.name}:") == len(samples(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_code_hides_under_another_name(page):
    unrun = {"bash", "shell", "zsh", "py", "python3", "pycon", "rs"} | ({"rust"} if page.name != "rust.md" else set())
    assert [f"{language} at line {line}" for language, line, _ in blocks(page) if language in unrun] == []


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
