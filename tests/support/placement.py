"""What llama.cpp allocates on each device, to the byte, and the same from `ggufkit place`.

The GPUs are Mesa's lavapipe, listed several times, so no real one is needed.
"""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .programs import Peer, Result

# With these, each device's weights are one list, in its plain type of buffer.
LOAD = ["-fit", "off", "--no-mmap", "--no-repack", "--no-host", "-fa", "on", "-t", "1"]


@dataclass
class Device:
    buffers: list[int] = field(default_factory=list)
    kv_buffers: list[int] = field(default_factory=list)
    parts: set[tuple[str, int, int, int]] = field(default_factory=set)  # a weight's name, buffer, offset and bytes

    @property
    def total(self) -> int:
        return sum(self.buffers) + sum(self.kv_buffers)


def gpus(*sizes: object, prefix: str = "Vulkan") -> list[str]:
    """The options that give ggufkit these devices."""
    return [f"--device={prefix}{number}={size}" for number, size in enumerate(sizes)]


def predicted(report: dict[str, Any]) -> dict[str, Device]:
    """The devices of a JSON report that hold anything."""
    devices = {}
    for row in report["devices"]:
        assert (row["weight_bytes"], row["kv_bytes"]) == (sum(row["buffers"]), sum(row["kv_buffers"]))
        devices[row["name"]] = Device(row["buffers"], row["kv_buffers"])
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
            if word == "buffer":
                sizes.append(int(rest[0]))
            elif not is_cache:
                device.parts.add((rest[2], len(sizes) - 1, int(rest[0]), int(rest[1])))
    return {name: device for name, device in devices.items() if device.total}


def find_lavapipe() -> Path | None:
    drivers = (Path("/usr/share/vulkan/icd.d", f"lvp_icd{middle}.json") for middle in (f".{os.uname().machine}", ""))
    return next(filter(Path.is_file, drivers), None)


@dataclass(frozen=True)
class Oracle:
    peer: Peer
    driver: Path
    wrapper: Path

    @classmethod
    def build(cls, peer: Peer, driver: Path, folder: Path) -> Self:
        wrapper = folder / "allocations.so"
        source = Path(__file__).with_name("allocations.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", wrapper, source, "-ldl"], check=True)
        return cls(peer, driver, wrapper)

    def run(
        self, model: Path, flags: Sequence[object], n_gpus: int, max_buffer: int = 0, status: int | None = 0
    ) -> Result:
        """Loads a model on Vulkan0, Vulkan1 and so on, and makes its context."""
        env = {
            "VK_DRIVER_FILES": str(self.driver),
            "GGML_VK_VISIBLE_DEVICES": ",".join("0" * n_gpus),
            "LD_PRELOAD": str(self.wrapper),
            "GGUFKIT_ALLOCATIONS": str(self.wrapper.with_suffix(".txt")),
        }
        if max_buffer:
            env["GGML_VK_SUBALLOCATION_BLOCK_SIZE"] = str(max_buffer)
        tool = ["llama-completion", "--no-warmup", "-no-cnv", *([] if "-p" in flags else ["-n", "0", "-p", "a"])]
        if "-kvu" in flags:  # which llama-completion lacks
            tool = ["llama-batched-bench", "-npl", str(flags[flags.index("-np") + 1])]
        return self.peer(*tool, "-m", model, *LOAD, *flags, env=env, status=status)

    def allocations(self, model: Path, flags: Sequence[object], n_gpus: int, max_buffer: int = 0) -> dict[str, Device]:
        self.run(model, flags, n_gpus, max_buffer)
        return _read_record(self.wrapper.with_suffix(".txt").read_text())
