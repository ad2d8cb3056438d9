"""Running ggufkit, and llama.cpp's tools."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT = 300  # seconds: a hang fails one test, and not the whole run
Result = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Program:
    path: Path

    def __call__(
        self, *args: object, status: int | None = 0, env: Mapping[str, str] | None = None, **options: Any
    ) -> Result:
        """Runs the program, and asserts its exit status unless that is None.

        `env` adds to the environment, and other options go to subprocess.run. Output must be UTF-8.
        """
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "timeout": TIMEOUT, **options}
        command = [str(self.path), *map(str, args)]
        result: Result = subprocess.run(
            command, env={**os.environ, **(env or {})}, stderr=subprocess.PIPE, encoding="utf-8", **options
        )
        assert status in (None, result.returncode), f"{command} exited {result.returncode}:\n{result.stderr[-4000:]}"
        return result

    def json(self, *args: object, **options: Any) -> Any:
        """Adds --json, and parses the output strictly."""

        def refuse(word: str) -> None:
            raise ValueError(f"{word} is not JSON")

        return json.loads(self(*args, "--json", **options).stdout, parse_constant=refuse)


@dataclass(frozen=True)
class Peer:
    """An installation of llama.cpp."""

    prefix: Path

    @property
    def is_current(self) -> bool:
        """Whether it is as new as the llama.cpp that ggufkit follows, which build 9222 is not."""
        return "llama_batch_ext_init" in (self.prefix / "include" / "llama.h").read_text()

    @property
    def source(self) -> Path:
        """The source tree, which only the `current` fixture has."""
        return self.prefix / "source"

    def __call__(self, tool: str, *args: object, **options: Any) -> Result:
        """Runs a tool, as in peer("llama-quantize", ...), with a Program's options."""
        return Program(self.prefix / "bin" / tool)(*args, errors="replace", **options)

    def load(self, model: Path, status: int | None = 0) -> Result:
        """Loads a model with its tensors checked, and runs one token through it."""
        flags = ["-ngl", 0, "-fit", "off", "-c", 256, "-t", 1, "-n", 1, "-p", "a", "-no-cnv", "--no-warmup"]
        return self("llama-completion", "-m", model, "--check-tensors", *flags, status=status)

    def comparison(self, model: Path, *options: object) -> str:
        """llama-perplexity's report of a divergence. It may exit before its log is written out, so this tries again."""
        tries = (self("llama-perplexity", "-m", model, "--kl-divergence", *options).stdout for _ in range(20))
        return next(text for text in tries if "Same top p:" in text)

    def runs(self, model: Path, embeds: bool = False) -> bool:
        """Whether a model loads, and then gets through a prompt and a token, or gives an embedding."""
        flags = ["-m", model, "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1, "-p", "a a", "--no-warmup"]
        tool, *more = ("llama-embedding", "--pooling", "mean") if embeds else ("llama-completion", "-n", "2", "-no-cnv")
        return self(tool, *flags, *more, status=None, env={"GGML_NO_BACKTRACE": "1"}).returncode == 0
