"""Finding the libllama module, and doing without it."""

import os
import shutil
from pathlib import Path

import pytest

from support.container import Kind
from support.measuring import random_text
from support.models import Llama, make_model
from support.outputs import refuses
from support.programs import Program

cc, meson, readelf = (Program(Path(name)) for name in ("cc", "meson", "readelf"))
SANITIZERS = ["-fsanitize=address,undefined"] if os.environ.get("GGUFKIT_SANITIZED") else []
NO_VULKAN = {"VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}  # drivers leak at exit
CALLER = r"""
#include <ggufkit/measure.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const gk_runner *runner;
    gk_model *model = NULL;
    gk_evaluation result = {.size = sizeof result};
    gk_error err;
    const int failed = argc != 4 || gk_runner_load(&runner, &err) || gk_model_open(argv[1], &model, &err) ||
                       gk_calibrate(runner, model, argv[2], argv[3], NULL, NULL, &err) ||
                       gk_evaluate(runner, model, model, argv[2], NULL, &result, &err);
    gk_model_close(model);
    return failed ? fputs(err.message, stderr), 1 : printf("%d %g", (int)result.n_scored, result.kld) < 0;
}
"""


def libraries(command, **env):
    return {entry["name"]: entry for entry in command.json("backends", env=env | NO_VULKAN)["libraries"]}


def test_the_command_links_neither_library(ggufkit):
    needed = [line for line in readelf("--dynamic", ggufkit.path).stdout.splitlines() if "NEEDED" in line]
    assert needed
    assert [line for line in needed if any(name in line for name in ("llama", "ggml", "blas"))] == []


def test_what_is_missing_says_why(ggufkit, tmp_path):
    env = {"GGUFKIT_LLAMA_MODULE": str(tmp_path / "no-module.so"), "GGUFKIT_BLAS": str(tmp_path / "no-blas.so")}
    listed, text = libraries(ggufkit, **env), ggufkit("backends", env=env | NO_VULKAN).stdout
    for name, file in ("llama", "no-module.so"), ("openblas", "no-blas.so"):
        assert (listed[name]["available"], file in listed[name]["reason"]) == (False, True)
        assert listed[name]["reason"] in text

    model, text = make_model(Llama(width=64)).write(tmp_path / "in.gguf"), random_text(tmp_path / "text.txt", 600)
    for command, args in ("calibrate", [model, text, tmp_path / "out.gguf"]), ("eval", [model, model, text]):
        refuses(ggufkit, tmp_path, args, listed["llama"]["reason"], command=command, env=env)


@pytest.mark.parametrize(("config", "is_refused"), [("0.3.21 USE64BITINT DYNAMIC_ARCH", True), ("0.3.21 Zen", False)])
def test_openblas_with_wide_integers_is_refused(ggufkit, tmp_path, config, is_refused):
    calls = ["cblas_sgemm", "cblas_ssyrk", "cblas_strsm", "spotrf_", "strtri_", "openblas_set_num_threads"]
    source = "".join(f"void {name}(void) {{}}" for name in calls)
    source += f'const char *openblas_get_config(void) {{ return "OpenBLAS {config}"; }}'
    cc("-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "blas.so", input=source, stdin=None)
    entry = libraries(ggufkit, GGUFKIT_BLAS=str(tmp_path / "blas.so"))["openblas"]
    assert (entry["available"], "blas.so has 64-bit ones" in str(entry["reason"])) == (not is_refused, is_refused)


@pytest.mark.parametrize("source", ["const unsigned gk_llama_runner = 0;", "const int something_else = 1;"])
def test_another_releases_module_is_refused(ggufkit, tmp_path, source):
    cc("-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "other.so", input=source, stdin=None)
    assert "this release" in libraries(ggufkit, GGUFKIT_LLAMA_MODULE=str(tmp_path / "other.so"))["llama"]["reason"]


@pytest.mark.usefixtures("peer")
def test_an_installation_finds_its_module_wherever_it_is_moved(ggufkit, tmp_path):
    meson("install", "-C", ggufkit.path.parent.parent, "--no-rebuild", "--destdir", tmp_path / "stage")
    (installed,) = (tmp_path / "stage").rglob("bin/ggufkit")
    prefix = Path(shutil.move(installed.parent.parent, tmp_path / "moved"))
    (tmp_path / "link").symlink_to(prefix / "bin" / "ggufkit")
    command = Program(tmp_path / "link")
    assert libraries(command) == {
        name: {"name": name, "available": True, "reason": None} for name in ("llama", "openblas")
    }

    caller, folder = Program(tmp_path / "caller"), next(prefix.rglob("libggufkit.so")).parent
    flags = [*SANITIZERS, f"-I{prefix}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lggufkit"]
    cc("-x", "c", "-", "-o", caller.path, *flags, input=CALLER, stdin=None)
    model = make_model(Llama(width=64, ffn=32)).set("llama.context_length", Kind.U32, 32).write(tmp_path / "in.gguf")
    text = random_text(tmp_path / "text.txt", 70)
    assert caller(model, text, tmp_path / "out.gguf", env={"GGML_DISABLE_VULKAN": "1"}).stdout == "30 0"
    assert ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]["imatrix.chunk_count"] == 2

    (module,) = prefix.rglob("ggufkit/llama-module.so")
    shutil.copy(module, tmp_path / "copy.so")
    module.write_text("damaged")
    assert str(prefix) in libraries(command)["llama"]["reason"]
    assert libraries(command, GGUFKIT_LLAMA_MODULE=str(tmp_path / "copy.so"))["llama"]["available"]
