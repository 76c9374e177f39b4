"""Writes the licences and notices of every package that is linked into a release.

    python tools/notices.py TARGET OUTPUT

TARGET is a Rust target, such as x86_64-unknown-linux-gnu. The file covers both the command and the wheel.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[1]
NOTICE_NAME = re.compile(r"(un)?licen[sc]e|copying|copyright|notice", re.IGNORECASE)
RULE = "=" * 100


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def linked_packages(target: str) -> list[dict[str, Any]]:
    """Other people's packages, without those that only tests, build scripts and macros use."""
    tree = cargo("tree", "--workspace", f"--target={target}", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))["packages"]
    return [
        package for package in packages if package["source"] and (package["name"], f"v{package['version']}") in linked
    ]


def notice_texts(package: dict[str, Any]) -> list[str]:
    """Searches subfolders too, since C code that a package bundles has a licence of its own."""
    files = sorted(Path(package["manifest_path"]).parent.rglob("*"))
    notices = [file for file in files if NOTICE_NAME.match(file.name) and file.is_file() and file.suffix != ".rs"]
    return [file.read_text(encoding="utf-8", errors="replace").strip() for file in notices]


def main(target: str, output: str) -> None:
    lines = [
        f"siamlda for {target} contains Rust's standard library (MIT OR Apache-2.0) and the packages below.",
        "Each one's source is at https://crates.io/crates/NAME/VERSION. Their licences and notices follow the list.",
        "",
    ]
    users_of_text = defaultdict(list)
    for package in linked_packages(target):
        name = f"{package['name']} {package['version']}"
        texts = notice_texts(package)
        if not package["license"] and not texts:
            sys.exit(f"error: {name} states no licence")
        lines.append(f"{name}: {package['license'] or 'see its text'}")
        if not texts:
            authors = ", ".join(package["authors"]) or "its contributors"
            lines.append(f"    By {authors}. It has no licence file; see {package['repository']}")
        for text in dict.fromkeys(texts):
            users_of_text[text].append(name)
    for text, names in users_of_text.items():
        lines += ["", RULE, *names, RULE, "", text]
    Path(output).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
