"""Running ggufkit with faults.c preloaded, which fails a chosen allocation or call on a file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .programs import Program, Result

ALLOCATIONS = ("malloc", "calloc", "realloc", "aligned_alloc", "strdup", "strndup", "asprintf", "vasprintf")
CAUSES = re.compile("out of memory|Cannot allocate memory|Input/output error|Resource temporarily unavailable")


@dataclass(frozen=True)
class Run:
    result: Result
    steps: list[str]  # each is "CALL CALLER": all of them, or else the one that failed
    leaks: list[str]


@dataclass(frozen=True)
class Injector:
    ggufkit: Program
    library: Path

    @classmethod
    def build(cls, ggufkit: Program, folder: Path) -> Self:
        library = folder / "faults.so"
        Program(Path("cc"))("-O1", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-ldl", "-o", library)
        return cls(ggufkit, library)

    def run(self, folder: Path, args: Sequence[str], env: Mapping[str, str], **settings: int) -> Run:
        """Runs in `folder`. The settings are faults.c's, and one that is 0 is left out."""
        log = self.library.with_name("faults.log")
        named = {f"FAULTS_{name.upper()}": str(value) for name, value in settings.items() if value}
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        env = {**env, **named, "FAULTS_LOG": str(log), "LD_PRELOAD": str(self.library), "ASAN_OPTIONS": sanitizer}
        result = self.ggufkit(*args, status=None, env=env, cwd=folder, timeout=60)
        lines = log.read_text().splitlines()
        steps = [line.removeprefix("failed ") for line in lines if not line.startswith("leak ")]
        return Run(result, steps, [line for line in lines if line.startswith("leak ")])
