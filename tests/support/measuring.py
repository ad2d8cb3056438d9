"""Texts for generated models, and what is measured on them."""

from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

BOS = 1
FIRST_BYTE_TOKEN = 3


def random_text(path: Path, length: int, seed: int = 0) -> Path:
    """Printable ASCII with no space and no "t", which a generated vocabulary spells as a token a byte."""
    letters = np.frombuffer(bytes(code for code in range(33, 127) if code != ord("t")), np.uint8)
    path.write_bytes(np.random.default_rng(seed).choice(letters, length).tobytes())
    return path


def tokens_of(text: Path, context: int) -> NDArray[np.int64]:
    """The whole chunks of such a text, a row each. SentencePiece starts with a space, in three bytes."""
    tokens = np.array([BOS] + [FIRST_BYTE_TOKEN + byte for byte in "\u2581".encode() + text.read_bytes()])
    chunks = tokens[: len(tokens) // context * context].reshape(-1, context)
    chunks[:, 0] = BOS
    return chunks


def tensors_in(path: Path) -> dict[str, NDArray[np.float32]]:
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}
