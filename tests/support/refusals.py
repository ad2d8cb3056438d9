"""Expecting `convert` to refuse a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .outputs import contents
from .programs import Program


@dataclass(frozen=True)
class Refusal:
    ggufkit: Program
    folder: Path

    def __call__(self, source: Path | str, *words: str, options: Sequence[str] = (), out: str = "out.gguf") -> None:
        """It exits 2 with all of `words` in its error, and changes no file."""
        before = contents(self.folder)
        result = self.ggufkit("convert", source, self.folder / out, *options, status=2)
        assert [word for word in words if word not in result.stderr.splitlines()[-1]] == [], result.stderr
        assert (result.stdout, contents(self.folder)) == ("", before)
