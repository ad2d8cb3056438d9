"""Projectors that `check` itself describes, and libmtmd, which judges them."""

import fcntl
import hashlib
import os
import re
import resource
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .container import F32, Array, Gguf, Hole, Kind, Tensor
from .family_checks import run_peers
from .programs import Peer, Program

ANY = 16  # the length of a dimension that `check` leaves open
KINDS = {"u32": Kind.U32, "f32": Kind.F32, "string": Kind.STRING}
VALUES: dict[str, Any] = {  # by the end of a key's name; any other count is 2
    "embedding_length": 64,
    "projection_dim": ANY,
    "image_size": 96,
    "patch_size": 4,
    "image_min_pixels": 256,
    "image_max_pixels": 4096,
    "num_mel_bins": 8,
    "subsampling_factor": 8,
    "conv_kernel_size": 3,
    "window_size": 16,
    "image_resize_algo": "bilinear",
    "epsilon": 1e-6,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "depths": [1, 1],
    "hidden_sizes": [ANY, ANY],
}


def blank(name: str, *shape: int) -> Tensor:
    return Tensor(name, F32, shape, Hole(4 * int(np.prod(shape))))


def errors_in(ggufkit: Program, path: Path, *options: object) -> list[dict[str, Any]]:
    findings = ggufkit.json("check", path, *options, status=None)["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]


def set_key(model: Gguf, name: str, kind: str, values: Mapping[str, Any]) -> None:
    value = next((value for end, value in values.items() if name.endswith("." + end)), None)
    if kind.startswith("an array"):
        model.set(name, Kind.ARRAY, Array(Kind.F32 if kind.endswith("f32") else Kind.I32, value or [1, 1]))
    else:
        model.set(name, KINDS[kind], 2 if value is None else value)


def grow(ggufkit: Program, path: Path, modality: str, name: str, hints: Mapping[str, Any] | None = None) -> Gguf:
    """The least projector of a type that `check` passes, made by mending what it finds.

    A hint is a key's value by the end of its name, or a tuple with the shape of the tensors that a pattern matches. A
    hint without a "*" that is no part of the least projector is added to it.
    """
    hints = hints or {}
    shapes = {pattern: shape for pattern, shape in hints.items() if isinstance(shape, tuple)}
    values = {**hints, **{end: value for end, value in VALUES.items() if end not in hints}}
    model = Gguf().set("general.architecture", Kind.STRING, "clip")
    model.set(f"clip.has_{modality.replace('.', '_')}_encoder", Kind.BOOL, True)
    model.set(f"clip.{modality}.projector_type", Kind.STRING, name)
    for key, value in hints.items():
        if key.startswith("clip."):
            set_key(model, key, "an array of i32" if isinstance(value, list) else "u32", {key[5:]: value})
    tensors = {pattern: blank(pattern, *shape) for pattern, shape in shapes.items() if not {"*", "?"} & set(pattern)}
    for _ in range(40):
        model.tensors = list(tensors.values())
        errors = errors_in(ggufkit, model.write(path))
        if not errors:
            return model
        for error in errors:
            rule, tensor, message = error["rule"], error["tensor"], error["message"]
            if rule == "missing-key":
                set_key(model, error["key"], message.split(", as ")[1], values)
            elif rule == "missing-tensor":
                shape = next((shape for pattern, shape in shapes.items() if fnmatch(tensor, pattern)), (ANY,) * 4)
                tensors[tensor] = blank(tensor, *shape)
            else:
                assert rule == "tensor-shape", error
                lengths = re.findall(r"\w+", message.split("[")[2])
                old = (*tensors[tensor].shape, 1, 1, 1)
                tensors[tensor] = blank(tensor, *(old[i] if n == "any" else int(n) for i, n in enumerate(lengths)))
    raise AssertionError(f"{name} still has {errors}")


@dataclass
class Mtmd:
    """A running run_projectors.c. Each method gives llama.cpp's errors, or None."""

    process: subprocess.Popen[str]

    def ask(self, job: str, projector: Path, model: Path | None = None, *more: object) -> str | None:
        assert self.process.stdin
        assert self.process.stdout
        print(job, projector, model or "-", *more, sep="\t", file=self.process.stdin, flush=True)
        verdict, errors = self.process.stdout.readline().split(" ", 1)
        return None if verdict == "ok" else errors

    def encode(self, projector: Path, model: Path, media: NDArray[Any]) -> NDArray[np.float32] | str:
        """The embeddings of an image's bytes or of a sound's samples, one after another, or else the errors."""
        source, result = projector.with_suffix(".in"), projector.with_suffix(".out")
        media.tofile(source)
        job, sizes = ("image", media.shape[1::-1]) if media.ndim == 3 else ("sound", ())
        errors = self.ask(job, projector, model, source, result, *sizes)
        return np.fromfile(result, np.float32) if errors is None else errors


@contextmanager
def running_mtmd(current: Peer, folder: Path) -> Iterator[Mtmd]:
    program, library = folder / "run_projectors", current.prefix / "lib"
    paths = [f"-I{current.prefix}/include", f"-I{current.source}/tools/mtmd", f"-L{library}", f"-Wl,-rpath,{library}"]
    Program(Path("cc"))(Path(__file__).with_name("run_projectors.c"), "-o", program, *paths, "-lmtmd", "-lllama")
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], text=True, env={**os.environ, "GGML_NO_BACKTRACE": "1"}, **pipes) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        yield Mtmd(process)


# ---- The peers' results for checkpoints ----

# It is loud at every pitch, since the peers put different floors under the logarithm of a quiet one.
SOUND = np.random.default_rng(0).uniform(-1, 1, 7680).astype(np.float32)


def noise(height: int, width: int) -> NDArray[np.uint8]:
    """A picture in which any mistake of order shows."""
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def peers_results(
    jobs: Mapping[str, tuple[Path, NDArray[np.uint8]]], torch_python: Program, current: Peer, question: str = ""
) -> dict[str, Path]:
    """For each checkpoint and picture, a folder in the cache with what projector_peers.py makes of them."""
    root, here = Path(os.environ["GGUFKIT_CACHE"], "projectors"), Path(__file__).parent
    root.mkdir(exist_ok=True)
    script, folders, waiting = (here / "projector_peers.py").read_bytes(), {}, []
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, (checkpoint, picture) in jobs.items():
            facts = script + picture.tobytes() + SOUND.tobytes() + f"{checkpoint} {picture.shape} {question}".encode()
            folder = folders[name] = root / f"{name}-{hashlib.sha256(facts).hexdigest()[:12]}"
            if not (folder / "done").is_file():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                np.save(folder / "picture.npy", picture)
                np.save(folder / "sound.npy", SOUND)
                waiting.append({"checkpoint": str(checkpoint), "folder": str(folder), "question": question})
        run_peers("projector_peers", root, waiting, folders.values(), torch_python, current)
    return folders
