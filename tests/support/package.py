"""Puts the Python package together from the source and a build, as its wheel has it."""

import sys
from pathlib import Path

from .installed import ROOT
from .programs import Program


def assemble_package(build: Path, folder: Path) -> Path:
    """Returns the folder to import it from."""
    package = folder / "ggufkit"
    package.mkdir(parents=True)
    for path in (*ROOT.glob("python/ggufkit/*.py"), build / "libggufkit.so"):
        (package / path.name).symlink_to(path)
    Program(Path(sys.executable))(ROOT / "python/declare.py", ROOT, package / "_declarations.py")
    return folder
