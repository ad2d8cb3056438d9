"""A checkpoint whose tokenizer a test alters, converts and runs in llama.cpp, and the text that it is tried on."""

import ast
import json
import random
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from tokenizers import Tokenizer

from support.checkpoints import make_checkpoint, save
from support.outputs import contents
from support.programs import Peer, Program
from support.tokenizer_files import TEXTS, write_json, write_tokenizer

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
SIZE = 900
ROWS = 912


def probe_text() -> str:
    """What the tokenizers learnt from, then slices of it in new company, and characters that they never saw."""
    rng = random.Random(1)
    learnt = "\n".join(TEXTS)
    slices = [learnt[(at := rng.randrange(len(learnt))) : at + rng.randint(1, 14)] for _ in range(250)]
    return unicodedata.normalize("NFC", learnt + "".join(slices) + " Ωμέγα 龘 🫠 end")


def without_marks(text: str) -> str:
    """In the patterns that go by letter case, llama.cpp ends a word at a combining mark."""
    return "".join(c for c in text if not unicodedata.category(c).startswith("M"))


PROBE = probe_text()
WITH_SPECIALS = PROBE + "</s><s>Hello<|endoftext|> world \n</s>\n"


def write_weights(folder: Path, rows: int, **config: Any) -> None:
    checkpoint = make_checkpoint(vocab_size=rows, num_hidden_layers=1, tie_word_embeddings=True, **config)
    save(folder / "model.safetensors", checkpoint.tensors)
    write_json(folder / "config.json", checkpoint.config)


@dataclass
class TokenizerCase:
    """A checkpoint to alter and convert."""

    ggufkit: Program
    peer: Peer
    root: Path

    def __post_init__(self) -> None:
        self.folder, self.out = self.root / "model", self.root / "out.gguf"
        self.folder.mkdir()

    def make(self, kind: str, rows: int = ROWS, **config: Any) -> int:
        count = write_tokenizer(self.folder, kind, SIZE)
        write_weights(self.folder, rows, **config)
        return count

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text(encoding="utf-8"))

    def update(self, name: str = "tokenizer_config.json", **members: Any) -> None:
        write_json(self.folder / name, (self.read(name) if (self.folder / name).exists() else {}) | members)

    def library(self) -> Any:
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def save(self, tokenizer: Any) -> None:
        tokenizer.save(str(self.folder / "tokenizer.json"))

    def convert(self, *flags: str, warns: Sequence[str] = ()) -> dict[str, Any]:
        """The tokenizer's keys, without their prefixes. There must be a warning with each of `warns`, or else none."""
        said = self.ggufkit("convert", self.folder, self.out, "F16", "--force", *flags).stderr
        assert all(words in said for words in warns), said
        assert bool(warns) == ("warning" in said), said
        keys = self.ggufkit.json("inspect", self.out)["metadata"]
        return {re.sub(r"^tokenizer\.(ggml\.)?", "", key): keys[key] for key in keys if key.startswith("tokenizer.")}

    def refuses(self, *words: str, flags: Sequence[str] = ()) -> None:
        before = contents(self.root)
        message = self.ggufkit("convert", self.folder, self.out, "F16", *flags, status=2).stderr.splitlines()[-1]
        assert all(word in message for word in words), message
        assert contents(self.root) == before

    def tokenize(self, text: str) -> CompletedProcess[str]:
        (self.root / "text").write_bytes(text.encode())
        flags = ["--ids", "--no-escape", *["--verbose"] * self.peer.is_current]  # which build 9222 always is
        return self.peer("llama-tokenize", "-m", self.out, "-f", self.root / "text", *flags)

    def ids(self, text: str) -> list[int]:
        return list(ast.literal_eval(self.tokenize(text).stdout))

    def stops(self) -> set[int]:
        """Current llama.cpp can exit before it has printed all of its log, so this asks until it does."""
        log = next(log for log in (self.tokenize("a").stderr for _ in range(30)) if "max token length" in log)
        return {int(found) for found in re.findall(r"EOG token += (\d+)", log)}
