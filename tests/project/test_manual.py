"""The manual is short, its generated pages are current, and every link and mention of a page leads somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.installed import cc
from support.programs import Program
from support.reference import NOTICE

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))}
GENERATED = {path for path, text in PAGES.items() if text.startswith(NOTICE)}
SOURCE_FOLDERS = "backends", "docs/examples", "libgguf", "packaging", "quant", "tests", "tools"


def without_code_blocks(text):
    return re.sub(r"(?ms)^```.*?^```", "", text)


def anchors_of(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(PAGES[path]))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(text):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code_blocks(text)) if "://" not in link]


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = Path(os.path.normpath(page.parent / name)) if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.skipif(bool(os.environ.get("GGUFKIT_SANITIZED")), reason="Python cannot load a sanitized library")
def test_the_generated_pages_are_current(ggufkit, tmp_path):
    Program(Path(sys.executable))("-m", "support.reference", ggufkit.path.parents[1], tmp_path)
    fresh = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert {path.name: PAGES[path] for path in GENERATED} == fresh, "run ./dev reference"


def test_the_written_pages_have_at_most_22000_words():
    """usage.md counts too, because it is made from the man page's prose and not from a table."""
    written = [text for path, text in PAGES.items() if path not in GENERATED or path.name == "usage.md"]
    assert sum(len(text.split()) for text in written) <= 22_000


def test_every_link_resolves():
    assert [(page, link) for page, text in PAGES.items() for link in links_of(text) if not resolves(page, link)] == []


@pytest.mark.parametrize("link", ["docs/nothing.md", "docs/tutorial.md#nothing", "#nothing"])
def test_a_broken_link_is_found(link):
    assert [resolves(ROOT / "README.md", found) for found in links_of(f"[text]({link})")] == [False]


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {ROOT / link for link in links_of(PAGES[ROOT / "README.md"])} == {ROOT / "README.md"}


def test_every_file_that_a_page_names_exists():
    pattern = re.compile(rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*)`")
    named = {name for text in PAGES.values() for name in pattern.findall(text)}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_page_that_the_sources_name_exists():
    paths = [ROOT / "dev", ROOT / "meson.build", *(path for top in SOURCE_FOLDERS for path in (ROOT / top).rglob("*"))]
    paths = [path for path in paths if path.is_file() and path.suffix != ".pyc" and path != Path(__file__)]
    named = [(path, name) for path in paths for name in re.findall(rb"docs/[\w/-]+\.md", path.read_bytes())]
    assert named
    assert [(path, name) for path, name in named if not (ROOT / name.decode()).exists()] == []


def test_the_example_of_a_family_compiles():
    section = PAGES[ROOT / "docs/internals/architecture.md"].partition("## Adding a family")[2]
    source = re.search(r"(?s)```c\n(.*?)```", section)[1]
    flags = "-std=c11", "-D_GNU_SOURCE", "-Wall", "-Werror", "-fsyntax-only", "-I.", "-Ilibgguf/include"
    cc(*flags, "-xc", "-", cwd=ROOT, stdin=None, input=source)
