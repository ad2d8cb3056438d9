"""Makes the checkpoints of family_cases, and compares their conversions with the two peers'."""

import dataclasses
import fcntl
import hashlib
import inspect
import json
import os
import shutil
import struct
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, dequantize
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .checkpoints import save, store
from .container import NUMBER_CODES, Kind
from .family_cases import Case, Tensors, all_cases, seeded
from .programs import Peer, Program
from .quantized import saved_as
from .tokenizer_files import TEXTS, write_json, write_tokenizer

MXFP4 = GGMLQuantizationType.MXFP4
PROMPT = TEXTS[0] + " " + TEXTS[5]  # of 65 to 255 tokens, so that it is longer than windows and original contexts

# With these values a key does in llama.cpp what its absence does, in every architecture.
IDLE: dict[str, Any] = {
    "rope.scaling.type": ["none"],
    "rope.scaling.factor": [1],
    "rope.scaling.yarn_beta_fast": [32],
    "rope.scaling.yarn_beta_slow": [1],
    "expert_group_count": [1],
    "nextn_predict_layers": [0],
    "tensor_data_layout": ["jploski", "Meta AI original pth"],
}


def write_small_files(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True)
    if case.tokenizer:
        write_tokenizer(folder, case.tokenizer, 300 if case.settings().get("vocab_size", 320) < 384 else 384)
    if case.files:
        case.files(folder)


def tokens_of(folder: Path) -> list[int]:
    path = folder / "tokenizer.json"
    return list(Tokenizer.from_file(str(path)).encode(PROMPT).ids) if path.is_file() else []


def write_recorded(name: str, record: dict[str, Any], folder: Path) -> Path:
    """A checkpoint like the one that transformers saved, with seeded weights in BF16."""
    write_small_files(all_cases()[name], folder)
    write_json(folder / "config.json", record["config"])
    tensors = seeded(record["shapes"])
    tensors |= {name: saved_as(array, "uint8") for name, array in tensors.items() if array.dtype == np.uint8}
    save(
        folder / "model.safetensors",
        {n: store(np.atleast_1d(a), "BF16") if a.dtype == np.float32 else a for n, a in tensors.items()},
    )
    return folder


def run_peers(
    module: str, root: Path, jobs: list[Any], folders: Iterable[Path], torch_python: Program, current: Peer
) -> None:
    """Gives the jobs to a module of this package, and marks each folder that it left no error in."""
    if jobs:
        write_json(root / "jobs.json", jobs)
        env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
        torch_python("-m", f"support.{module}", root / "jobs.json", current.source, env=env, timeout=3600)
    for folder in folders:
        if not (folder / "error.txt").is_file():
            (folder / "done").touch()


def kept_results(names: Iterable[str], torch_python: Program, current: Peer) -> dict[str, Path]:
    """For each case, a folder in the cache with the checkpoint as "model", and what family_peers.py puts beside it.

    A folder's name depends on the case, on that script and on the peers' versions, so only what changed is made again.
    """
    root, here = Path(os.environ["GGUFKIT_CACHE"], "families"), Path(__file__).parent
    root.mkdir(exist_ok=True)
    versions = [path.name for path in torch_python.path.parents[1].glob("lib/*/site-packages/transformers-*")]
    peers = [min(versions), (current.prefix / "built").read_text().split()[0], (here / "family_peers.py").read_text()]
    folders = {}
    for name in names:
        case = dataclasses.replace(all_cases()[name], differs={}, options=(), warns="", tolerance=0)
        text = json.dumps([vars(case), peers, PROMPT], default=inspect.getsource)
        folders[name] = root / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    with (root / "lock").open("w") as lock:
        if all((folder / "done").is_file() for folder in folders.values()):
            return folders
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = []
        for name, folder in folders.items():
            if not (folder / "done").is_file():
                shutil.rmtree(folder, ignore_errors=True)
                write_small_files(all_cases()[name], folder / "model")
                jobs.append({"name": name, "folder": str(folder / "model"), "tokens": tokens_of(folder / "model")})
        run_peers("family_peers", root, jobs, folders.values(), torch_python, current)
    return folders


def read_gguf(path: Path) -> tuple[dict[str, tuple[str, Any]], Tensors]:
    """Each key's type and value, and each plain or MXFP4 tensor. gguf.GGUFReader is too slow for so many files."""
    raw, at = path.read_bytes(), 8

    def numbers(codes: str) -> tuple[Any, ...]:
        nonlocal at
        at += struct.calcsize("<" + codes)
        return struct.unpack_from("<" + codes, raw, at - struct.calcsize("<" + codes))

    def value(kind: Kind) -> tuple[str, Any]:
        if kind == Kind.STRING:
            return kind.name, numbers(f"{numbers('Q')[0]}s")[0].decode(errors="replace")
        if kind == Kind.ARRAY:
            item, count = numbers("IQ")
            if item == Kind.STRING:
                return "STRING[]", [value(Kind.STRING)[1] for _ in range(count)]
            return f"{Kind(item).name}[]", list(numbers(f"{count}{NUMBER_CODES[item]}"))
        return kind.name, numbers(NUMBER_CODES[kind])[0]

    n_tensors, n_keys = numbers("QQ")
    keys = {value(Kind.STRING)[1]: value(Kind(numbers("I")[0])) for _ in range(n_keys)}
    table: list[Any] = [
        (value(Kind.STRING)[1], numbers(f"{numbers('I')[0]}Q"), *numbers("IQ")) for _ in range(n_tensors)
    ]
    start, types = at + -at % 32, {0: "<f4", 1: "<f2", 26: "<i4", 30: "<u2"}
    tensors = {}
    for name, shape, kind, offset in table:
        sizes = np.trim_zeros(np.array(shape[::-1]) - 1, "f") + 1  # llama.cpp sees no outer dimension of 1
        if kind == MXFP4:
            blocks = np.frombuffer(raw, np.uint8, int(np.prod(shape)) // 32 * 17, start + offset)
            tensors[name] = dequantize(blocks, MXFP4).reshape(sizes)
            continue
        tensors[name] = np.frombuffer(raw, types[kind], int(np.prod(shape)), start + offset).reshape(sizes)
    return keys, tensors


def model_keys(keys: dict[str, tuple[str, Any]], with_vocabulary: bool = False) -> dict[str, tuple[str, Any]]:
    """The keys that decide what a model computes, without "ARCHITECTURE."."""
    prefix = keys["general.architecture"][1] + "."
    others = ("general.",) if with_vocabulary else ("general.", "tokenizer.")
    found = {name.removeprefix(prefix): value for name, value in keys.items() if not name.startswith(others)}
    return found | {"general.architecture": keys["general.architecture"]}


def digest_of(path: Path) -> str:
    keys, tensors = read_gguf(path)
    digest = hashlib.sha256(json.dumps(model_keys(keys), sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]


def with_defaults(keys: dict[str, tuple[str, Any]], tensors: Tensors) -> dict[str, tuple[str, Any]]:
    """Adds the values that llama.cpp takes for the missing keys that every architecture reads."""
    keys = {name: value for name, value in keys.items() if value[1] not in IDLE.get(name, ())}
    if "expert_group_count" not in keys:
        keys.pop("expert_group_used_count", None)
    if "rope.scaling.factor" not in keys and keys.get("rope.scaling.type") == ("STRING", "linear"):
        del keys["rope.scaling.type"]
    defaults: dict[str, tuple[str, Any]] = {"rope.freq_base": ("F32", 10000.0)}
    if "context_length" in keys:
        defaults["rope.scaling.original_context_length"] = keys["context_length"]
    if "token_embd.weight" in tensors:
        defaults["vocab_size"] = ("U32", len(tensors["token_embd.weight"]))
    heads = keys.get("attention.head_count", ("U32", 0))
    if n_heads := int(np.ravel(heads[1])[0]):
        length = ("U32", keys["embedding_length"][1] // n_heads)
        defaults |= {"attention.key_length": length, "attention.value_length": length}
        defaults |= {"attention.head_count_kv": heads, "rope.dimension_count": keys.get("attention.key_length", length)}
    return defaults | keys


def is_same(ours: Any, theirs: Any) -> bool:
    """Compares two tensors or two keys, either of which may be None, up to the rounding of F32."""
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=2e-6, atol=1e-7)
    if ours is None or theirs is None or ours[0].replace("U32[", "I32[") != theirs[0].replace("U32[", "I32["):
        return False
    if ours[0].startswith("F32"):
        return np.shape(ours[1]) == np.shape(theirs[1]) and np.allclose(ours[1], theirs[1], rtol=2e-6, atol=0)
    return bool(ours[1] == theirs[1])


def differences(case: Case, ours: Path, theirs: Path) -> list[str]:
    """How two conversions differ beyond what the case allows, and what it allows needlessly."""
    sides: list[dict[str, Any]] = []
    for keys, tensors in map(read_gguf, (ours, theirs)):
        sides.append({**with_defaults(model_keys(keys, case.compares_vocabulary), tensors), **tensors})
    found = {name: [side.get(name) for side in sides] for name in sorted({*sides[0], *sides[1]})}
    found = {name: pair for name, pair in found.items() if not is_same(*pair)}

    def shown(it: Any) -> str:
        return f"{it.shape} {it.ravel()[:3]}" if isinstance(it, np.ndarray) else str(it)[:120]

    lines = [
        f"{name}: ours {shown(pair[0])}, the converter's {shown(pair[1])}"
        for name, pair in found.items()
        if not any(fnmatch(name, pattern) for pattern in case.differs)
    ]
    return lines + [f"{it}: no difference" for it in case.differs if not any(fnmatch(name, it) for name in found)]


def run_prompt(
    peer: Peer, model: Path, prompt: str = PROMPT, options: Iterable[str] = ()
) -> tuple[list[int], NDArray[np.float32]]:
    """The prompt's tokens, and llama.cpp's logits after each, computed in F32."""
    results = model.with_suffix(".results.gguf")
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1, *options]
    peer("llama-results", "-m", model, "-o", results, "-p", prompt, *exact, env={"GGML_NO_BACKTRACE": "1"})
    found = read_gguf(results)[1]
    return found["tokens"].ravel().tolist(), found["logits"].reshape(found["tokens"].size, -1)
