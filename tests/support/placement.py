"""What llama.cpp allocates on each device, to the byte, and the same from `ggufkit place`.

No real GPU is needed. Current llama.cpp gets those of idle_gpus.c, and build 9222 gets Mesa's lavapipe several times.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from .programs import Peer, Program, Result

# With these, each device's weights are one list, in its plain type of buffer.
LOAD = ["-fit", "off", "--no-repack", "--no-host", "-fa", "on", "-t", "1"]


@dataclass
class Device:
    buffers: list[int] = field(default_factory=list)
    kv_buffers: list[int] = field(default_factory=list)
    state_bytes: int = 0
    parts: set[tuple[str, int, int, int]] = field(default_factory=set)  # a weight's name, buffer, offset and bytes

    @property
    def total(self) -> int:
        return sum(self.buffers) + sum(self.kv_buffers) + self.state_bytes


def gpus(*sizes: object, prefix: str = "Vulkan") -> list[str]:
    """The options that give ggufkit these devices."""
    return [f"--device={prefix}{number}={size}" for number, size in enumerate(sizes)]


def predicted(report: dict[str, Any]) -> dict[str, Device]:
    """The devices of a JSON report that hold anything."""
    devices = {}
    for row in report["devices"]:
        assert (row["weight_bytes"], row["kv_bytes"]) == (sum(row["buffers"]), sum(row["kv_buffers"]))
        devices[row["name"]] = Device(row["buffers"], row["kv_buffers"], row["state_bytes"])
    for tensor in report["tensors"]:
        for part in tensor["parts"]:
            devices[part["device"]].parts.add((tensor["name"], part["buffer"], part["offset"], part["bytes"]))
    return {name: device for name, device in devices.items() if device.total}


def _read_record(text: str) -> dict[str, Device]:
    devices: dict[str, Device] = {}
    for section in text.split("list ")[1:]:
        name, *lines = section.splitlines()
        device = devices.setdefault(name, Device())
        is_cache = " cache_" in section
        sizes = device.kv_buffers if is_cache else device.buffers
        for word, *rest in map(str.split, lines):
            if word == "buffer" and re.search(" cache_[rs]_l", section):
                device.state_bytes += int(rest[0])
            elif word == "buffer":
                sizes.append(int(rest[0]))
            elif not is_cache:
                device.parts.add((rest[2], len(sizes) - 1, int(rest[0]), int(rest[1])))
    return {name: device for name, device in devices.items() if device.total}


def find_lavapipe() -> Path | None:
    drivers = (Path("/usr/share/vulkan/icd.d", f"lvp_icd{middle}.json") for middle in (f".{os.uname().machine}", ""))
    return next(filter(Path.is_file, drivers), None)


def _compile(peer: Peer, name: str, out: Path, *flags: str) -> Path:
    compiler = Program(Path("c++" if name.endswith(".cpp") else "cc"))
    includes = [f"-I{peer.source / part}" for part in ("ggml/src", "common", "vendor", "tools/mtmd")]
    lib = peer.prefix / "lib"
    compiler(
        Path(__file__).with_name(name),
        "-o",
        out,
        f"-I{peer.prefix}/include",
        *includes,
        f"-L{lib}",
        f"-Wl,-rpath,{lib}",
        *flags,
    )
    return out


def _build_gpus(peer: Peer, folder: Path) -> Path:
    return _compile(peer, "idle_gpus.c", folder / "idle_gpus.so", "-shared", "-fPIC", "-lggml", "-lggml-base")


class Use(NamedTuple):
    weights: int
    context: int
    compute: int


def uses_in(report: dict[str, Any]) -> dict[str, Use]:
    return {
        d["name"]: Use(d["weight_bytes"], d["kv_bytes"] + d["state_bytes"], d["compute_bytes"])
        for d in report["devices"]
    }


@dataclass(frozen=True)
class Sizer:
    """Has current llama.cpp size a model and its context, without allocating them."""

    program: Program
    gpus: Path

    @classmethod
    def build(cls, current: Peer, folder: Path) -> Self:
        libraries = ["-lllama-common", "-lllama", "-lmtmd", "-lggml-base"]
        program = _compile(current, "measure_memory.cpp", folder / "measure_memory", "-std=c++17", *libraries)
        return cls(Program(program), _build_gpus(current, folder))

    def __call__(self, models: Sequence[Path], flags: Sequence[object], n_gpus: int = 0) -> list[dict[str, Use]]:
        """For each model, its devices, or none if llama.cpp does not start. The flags may start with llama-server."""
        words = list(map(str, flags))
        name = words.pop(0) if words[0] == "llama-server" else "llama-fit-params"
        lines = "".join("\t".join([name, "-m", str(model), *words]) + "\n" for model in models)
        env = {
            "LD_PRELOAD": str(self.gpus),
            "GGML_VK_VISIBLE_DEVICES": ",".join("0" * n_gpus),
            "GGML_NO_BACKTRACE": "1",
        }
        rows = map(str.split, self.program(input=lines, stdin=None, env=env, errors="replace").stdout.splitlines())
        return [{row[i]: Use(*map(int, row[i + 1 : i + 4])) for i in range(0, len(row), 4)} for row in rows]


@dataclass(frozen=True)
class Oracle:
    """Has llama.cpp load a model, and records what it allocates."""

    peer: Peer
    driver: Path  # of the GPUs
    wrapper: Path

    @classmethod
    def build(cls, peer: Peer, folder: Path) -> Self | None:
        driver = _build_gpus(peer, folder) if peer.is_current else find_lavapipe()
        wrapper = _compile(peer, "allocations.c", folder / "allocations.so", "-shared", "-fPIC", "-ldl")
        return cls(peer, driver, wrapper) if driver else None

    def run(
        self, model: Path, flags: Sequence[object], n_gpus: int, max_buffer: int = 0, status: int | None = 0
    ) -> Result:
        """Loads a model on Vulkan0, Vulkan1 and so on, and makes its context."""
        env = {
            "VK_DRIVER_FILES": str(self.driver),
            "GGML_VK_VISIBLE_DEVICES": ",".join("0" * n_gpus),
            "LD_PRELOAD": f"{self.wrapper} {self.driver}" if self.peer.is_current else str(self.wrapper),
            "GGUFKIT_ALLOCATIONS": str(self.wrapper.with_suffix(".txt")),
            "GGML_NO_BACKTRACE": "1",
        }
        if max_buffer:
            env["GGML_VK_SUBALLOCATION_BLOCK_SIZE"] = str(max_buffer)
        tool = ["llama-completion", "--no-warmup", "-no-cnv", *([] if "-p" in flags else ["-n", "0", "-p", "a"])]
        if "-kvu" in flags:  # which llama-completion lacks
            tool = ["llama-batched-bench", "-npl", str(flags[flags.index("-np") + 1])]
        unmapped = ["-lm", "none"] if self.peer.is_current else ["--no-mmap"]
        return self.peer(*tool, "-m", model, *LOAD, *unmapped, *flags, env=env, status=status)

    def allocations(self, model: Path, flags: Sequence[object], n_gpus: int, max_buffer: int = 0) -> dict[str, Device]:
        self.run(model, flags, n_gpus, max_buffer)
        return self.record()

    def record(self) -> dict[str, Device]:
        """What the latest run allocated."""
        return _read_record(self.wrapper.with_suffix(".txt").read_text())
