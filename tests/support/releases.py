"""Reading a release's folder as the hub's tools and its users do."""

import hashlib
import re
from pathlib import Path

from huggingface_hub.utils._paths import DEFAULT_IGNORE_PATTERNS, filter_repo_objects

WORK = Path(".cache/huggingface/ggufkit")


def uploaded(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that `hf upload` would send."""
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    digests = {}
    for name in filter_repo_objects(names, ignore_patterns=DEFAULT_IGNORE_PATTERNS):
        with (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def assert_whole(folder: Path) -> dict[str, str]:
    """The checksums cover each GGUF, the card links to each, and no unfinished work is left."""
    files = uploaded(folder)
    models = {name: digest for name, digest in files.items() if name.endswith(".gguf")}
    assert dict(line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines()) == models
    assert files.keys() - models.keys() <= {"README.md", "SHA256SUMS", "divergence.svg"}
    links = set(re.findall(r"\]\(([^:)]+)\)", (folder / "README.md").read_text(encoding="utf-8")))
    assert links == {name for name in files if not re.search(r"README|SUMS|-(?!00001)\d{5}-of-", name)}
    assert list((folder / WORK).glob("new-*")) == []
    return files


def card_rows(folder: Path) -> dict[str, dict[str, str]]:
    """The card's table, by type and then by column."""
    lines = [line for line in (folder / "README.md").read_text(encoding="utf-8").splitlines() if line.startswith("| ")]
    header, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return {row[1]: dict(zip(header, row, strict=True)) for row in rows}
