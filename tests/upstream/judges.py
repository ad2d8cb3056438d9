"""What llama.cpp's loader and `ggufkit check` each say of a model."""

import hashlib
import json
import math
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.container import F32, Gguf, Tensor
from support.programs import Program

from .headers import architecture_of, pack, with_tensor, without_ones, write, zeros

SOURCE = Path(__file__).with_name("loader.cpp")
# The first three run only beside a second model, and llama.cpp aborts on the graph of any PLM.
ONLY_LOADED = ("dflash", "eagle3", "gemma4-assistant", "plm")
MOST_MENDS = 400
MOST_WEIGHTS = 1 << 26  # in a tensor of a tiny model


@dataclass(frozen=True)
class Upstream:
    """A llama.cpp tree, and a build of it with shared libraries and test-llama-archs."""

    tree: Path
    build: Path
    cache: Path

    @property
    def programs(self) -> Path:
        return self.build / "bin"

    def text(self, name: str) -> str:
        return (self.tree / name).read_text(encoding="utf-8")

    def folder(self) -> Path:
        """Where to keep what depends only on this build."""
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(self.programs.glob("libggml*.so"))))
        digest.update((self.programs / "libllama.so").read_bytes())
        folder = self.cache / "upstream" / digest.hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        return folder


@dataclass
class Judges:
    ggufkit: Program
    loader: "subprocess.Popen[str]"
    path: Path
    answers: dict[str, str]  # in JSON, by the digest of a verb and a header
    log: Path  # keeps the answers between runs

    def ask(self, verb: str, model: Gguf | Path) -> dict[str, list[str]]:
        """Returns loader.cpp's answer, by the first word of each line."""
        assert self.loader.stdin
        assert self.loader.stdout
        print(verb, model if isinstance(model, Path) else write(model, self.path), file=self.loader.stdin, flush=True)
        answer: dict[str, list[str]] = defaultdict(list)
        while (line := self.loader.stdout.readline()) != "\n":
            assert line, "the loader's parent process died"
            word, _, rest = line[:-1].partition(" ")
            answer[word].append(rest)
        return answer

    def recall(self, verb: str, model: Gguf, *words: str) -> dict[str, list[str]]:
        """Like ask(), but asks only once, and keeps only the verdict and the lines that start with `words`."""
        digest = hashlib.sha256(repr((verb, words)).encode() + pack(model)).hexdigest()[:24]
        if digest not in self.answers:
            answer = self.ask(verb, model)
            kept = {"stage": answer["stage"][-1:], "says": answer["says"][:1]} | {
                word: list(dict.fromkeys(answer[word])) for word in words
            }
            self.answers[digest] = json.dumps(kept)
            with self.log.open("a", encoding="utf-8") as log:
                log.write(f"{digest} {self.answers[digest]}\n")
        return dict(json.loads(self.answers[digest]))

    def refusal(self, model: Gguf) -> str:
        """Why llama.cpp cannot load a model, make a context for it and run three tokens on the CPU, or else ""."""
        return refusal_in(self.recall("load" if architecture_of(model) in ONLY_LOADED else "run", model))

    def made(self, model: Gguf) -> list[Tensor]:
        """Every tensor that the loader makes for a model's keys, which is none if it refuses them."""
        lines = self.recall("make", model, "made")["made"]
        made = {name: tuple(map(int, numbers)) for name, *numbers in map(str.split, lines)}
        return [zeros(name, without_ones(numbers[1:]), numbers[0]) for name, numbers in made.items()]

    def mended(self, model: Gguf) -> Gguf | None:
        """Adds, reshapes and drops tensors as the loader's errors say until it loads the model, or returns None."""
        for _ in range(MOST_MENDS):
            cause = refusal_in(self.recall("load", model))
            if match := re.search(r"tensor '(.*)' (?:not found|has wrong shape; expected (.*), got)", cause):
                shape = tuple(map(int, (match[2] or "1").split(",")))
                type_id = next((t.type_id for t in model.tensors if t.name == match[1]), F32)
                if not 0 < math.prod(shape) < MOST_WEIGHTS or min(shape) < 1:
                    return None
                model = with_tensor(model, match[1], zeros(match[1], without_ones(shape), type_id))
            elif "wrong number of tensors" in cause:
                asked = set(self.recall("load", model, "asks")["asks"])
                if all(tensor.name in asked for tensor in model.tensors):
                    return None
                model = Gguf(model.keys, [tensor for tensor in model.tensors if tensor.name in asked])
            else:
                return None if cause else model
        return None

    def findings(self, model: Gguf, severity: str = "error") -> list[dict[str, Any]]:
        report = self.ggufkit.json("check", write(model, self.path), status=None)
        return [finding for finding in report["findings"] if finding["severity"] == severity]

    def disagreement(self, model: Gguf) -> str:
        """How `check` differs from llama.cpp on a model, or "" if both take it or both refuse it."""
        refusal, errors = self.refusal(model), self.findings(model)
        if errors and not refusal:
            where = errors[0].get("tensor") or errors[0].get("key")
            return f"FALSE {errors[0]['rule']}: {where}: {errors[0]['message']}"
        return f"MISSED {refusal}" if refusal and not errors else ""


def refusal_in(answer: dict[str, list[str]]) -> str:
    stage, cause = answer["stage"][-1], next(iter(answer["says"]), "")
    return "" if stage == "done" else f"{stage}: {cause.split('error loading model: ')[-1]}"


@contextmanager
def judges_of(ggufkit: Program, upstream: Upstream) -> Iterator[Judges]:
    program = upstream.folder() / f"loader-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:8]}"
    log = program.with_suffix(".answers")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        if not program.exists():
            includes = [f"-I{upstream.tree / name}" for name in ("include", "ggml/include")]
            libraries = [
                f"-L{upstream.programs}",
                f"-Wl,-rpath,{upstream.programs}",
                "-lllama",
                "-lggml",
                "-lggml-base",
                "-ldl",
            ]
            partial = program.with_suffix(f".{os.getpid()}")
            Program(Path("c++"))("-std=c++17", "-rdynamic", SOURCE, *includes, *libraries, "-o", partial)
            partial.replace(program)
        lines = log.read_text(encoding="utf-8").split("\n")[:-1] if log.exists() else []
        answers = {digest: answer for digest, _, answer in (line.partition(" ") for line in lines)}
        env = {**os.environ, "LD_BIND_NOW": "1", "GGML_NO_BACKTRACE": "1"}  # or each child binds the symbols again
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(program, stdin=pipe, stdout=pipe, stderr=null, errors="replace", env=env) as loader:
            yield Judges(ggufkit, loader, Path(scratch) / "model.gguf", answers, log)
