"""Devices to run the GPU backends on: the doubles in tests/gpu, Mesa's lavapipe, and real ones."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .programs import Program, Result

VULKAN_FOLDER = Path("/usr/share/vulkan")

# Every check that the layers have, but for those that rewrite shaders. They print to stdout, which must stay JSON.
VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
}


# Drivers and the layers leak at exit. The layers report any Vulkan object that ggufkit leaves.
LEAKS_ALLOWED = {"ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0"}

# CUDA takes the numbers before the first that it lacks.
REAL_GPUS = {
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(16)))),
    **LEAKS_ALLOWED,
}


def hide_gpus() -> None:
    """Keeps `auto` on the CPU in every command that is not given REAL_GPUS. The double is not fooled."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@dataclass(frozen=True)
class Device:
    ggufkit: Program
    backend: str
    env: Mapping[str, str]

    def with_env(self, **env: object) -> "Device":
        return replace(self, env={**self.env, **{name: str(value) for name, value in env.items()}})

    def quantize(self, *args: object, **options: Any) -> Result:
        return self.ggufkit("quantize", *args, "--backend", self.backend, env=self.env, **options)

    def json(self, *args: object) -> Any:
        return self.ggufkit.json("quantize", *args, "--backend", self.backend, env=self.env)


def double_folder(ggufkit: Program, backend: str) -> Path | None:
    """None if the build lacks that backend."""
    folder = ggufkit.path.parents[1] / "tests" / "gpu" / backend
    return folder if (folder / f"lib{backend}.so.1").is_file() else None


def lavapipe_env() -> dict[str, str] | None:
    drivers = sorted((VULKAN_FOLDER / "icd.d").glob(f"lvp_icd*{os.uname().machine}*.json"))
    drivers += (VULKAN_FOLDER / "icd.d").glob("lvp_icd.json")
    if not drivers or not (VULKAN_FOLDER / "explicit_layer.d" / "VkLayer_khronos_validation.json").is_file():
        return None
    return {"VK_DRIVER_FILES": str(drivers[0]), "VK_ICD_FILENAMES": str(drivers[0]), **LEAKS_ALLOWED, **VALIDATION}


def real_devices(ggufkit: Program, backend: str) -> list[str]:
    """The names of that backend's hardware, whether or not it works."""
    (entry,) = (entry for entry in ggufkit.json("backends", env=REAL_GPUS)["backends"] if entry["name"] == backend)
    return [device["name"] for device in entry["devices"] if not device["software"]]


def read_report(path: Path) -> dict[str, str]:
    """What a double wrote to FAKE_REPORT. Removes the file."""
    report = dict(line.split() for line in path.read_text(encoding="ascii").splitlines())
    path.unlink()
    return report
