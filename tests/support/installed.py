"""An installation of ggufkit, however it was made, used as a user would use it."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import gguf
import numpy as np

from .outputs import decode
from .programs import Program

ROOT = Path(__file__).parent.parent.parent
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
cc, cxx, meson, pkg_config = (Program(Path(name)) for name in ("cc", "c++", "meson", "pkg-config"))


@dataclass(frozen=True)
class Installation:
    files: list[Path]
    destdir: Path | None = None  # if the files are not where they believe themselves to be
    sanitized: bool = False

    @classmethod
    def of(cls, paths: Iterable[Path], destdir: Path | None = None, sanitized: bool = False) -> Self:
        return cls([path for path in paths if not path.is_dir()], destdir, sanitized)

    @classmethod
    def staged(cls, ggufkit: Program, destdir: Path) -> Self:
        """Of the build under test."""
        meson("install", "-C", ggufkit.path.parent.parent, "--no-rebuild", "--destdir", destdir)
        return cls.of(destdir.rglob("*"), destdir, bool(os.environ.get("GGUFKIT_SANITIZED")))

    def find(self, pattern: str) -> list[Path]:
        return sorted(path for path in self.files if path.match(pattern))

    def only(self, pattern: str) -> Path:
        (path,) = self.find(pattern)
        return path

    @property
    def command(self) -> Program:
        return Program(self.only("bin/ggufkit"))

    def flags(self, *options: str) -> list[str]:
        """What pkg-config says."""
        env = {
            "PKG_CONFIG_PATH": str(self.only("ggufkit.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.destdir or ""),
        }
        return shlex.split(pkg_config(*options, "ggufkit", env=env).stdout)

    def build(self, source: Path, folder: Path, static: bool = False) -> Program:
        """Builds a program with no flags for the library but pkg-config's and a run path."""
        if static:
            libraries = [flag.replace("-lggufkit", "-l:libggufkit.a") for flag in self.flags("--libs", "--static")]
        else:
            libraries = self.flags("--libs")
        libraries.append(f"-Wl,-rpath,{self.only('libggufkit.so').parent}")  # conda keeps the dependencies there too
        compiler, standard = (cxx, "-std=c++11") if source.suffix == ".cpp" else (cc, "-std=c11")
        sanitizers = ["-fsanitize=address,undefined"] if self.sanitized else []
        compiler(
            standard, *STRICT, *sanitizers, *self.flags("--cflags"), source, *libraries, "-o", folder / source.stem
        )
        return Program(folder / source.stem)


def assert_reads(weight_range: Program, model: Path) -> None:
    """Holds examples/weight_range.c to the gguf package's reading of a model."""
    rows = [line.split() for line in weight_range(model).stdout.splitlines()]
    assert [(name, kind, np.float32(least), np.float32(most)) for name, kind, least, most in rows] == [
        (tensor.name, tensor.tensor_type.name, decode(tensor).min(), decode(tensor).max())
        for tensor in gguf.GGUFReader(model).tensors
    ]
