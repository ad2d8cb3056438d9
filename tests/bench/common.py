"""What the measurements share."""

import math
import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


def run(*command: object, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", env=os.environ | (env or {}), check=False
    )
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} exited {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, ready for the manual."""
    print(f"\n### {title}\n")
    for row in header, ["---", *["---:"] * (len(header) - 1)], *rows:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


@dataclass
class Bench:
    ggufkit: Path
    build: Path
    peer: Path
    cache: Path
    scratch: Path  # removed afterwards
    threads: int
    texts: Path  # holds calibration.txt and evaluation.txt
    chunks: int
    models: list[str]
    gigabytes: float = 10  # of the checkpoint with many experts
    checkpoint: str | None = None  # to release
    missed: list[str] = field(default_factory=list)

    def expect(self, met: bool, target: str) -> None:
        print(f"{'met   ' if met else 'MISSED'} {target}", flush=True)
        if not met:
            self.missed.append(target)
