"""Writes a C file with a list of gk_image.

embed.py cuda OUT FATBIN
embed.py vulkan OUT KERNELS KERNEL_SHADER PROBE_SHADER GLSLC_COMMAND...
"""

import re
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ESCAPES = [f"\\{byte:o}" for byte in range(256)]


def write(path: str, backend: str, images: dict[str, bytes], compress: bool) -> None:
    lines = ["/* Made by embed.py. */", '#include "backends/gpu/embedded.h"']
    rows = []
    for name, image in images.items():
        data = zlib.compress(image) if compress else image
        lines.append(f"static const _Alignas(16) char image_{name}[] =")
        lines += (f'"{"".join(ESCAPES[byte] for byte in data[at : at + 512])}"' for at in range(0, len(data), 512))
        lines.append(";")
        rows.append(f'{{"{name}", image_{name}, {len(data)}, {len(image) if compress else 0}}},')
    lines += [f"const gk_image gk_{backend}_images[] = {{", *rows, "{0}};", ""]
    Path(path).write_text("\n".join(lines), encoding="ascii")


def compile_shaders(kernels: str, kernel_shader: str, probe_shader: str, *glslc: str) -> dict[str, bytes]:
    def compile_one(arguments: list[str]) -> bytes:
        return subprocess.run([*glslc, *arguments, "-o", "-"], stdout=subprocess.PIPE, check=True).stdout

    names = re.findall(r"^KERNEL\((\w+)\)", Path(kernels).read_text(encoding="ascii"), re.MULTILINE)
    jobs = {"probe": [probe_shader]} | {name: [f"-DONLY_{name}", kernel_shader] for name in names}
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(jobs, pool.map(compile_one, jobs.values()), strict=True))


def main(backend: str, output: str, *inputs: str) -> None:
    if backend == "cuda":
        write(output, backend, {"all": Path(inputs[0]).read_bytes()}, compress=False)  # nvcc has compressed it
    else:
        write(output, backend, compile_shaders(*inputs), compress=True)


main(*sys.argv[1:])
