"""The installed library, used as a C programmer would use it."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from support.container import Array, Kind, write_shards
from support.models import Llama, make_model
from support.programs import Program

ROOT = Path(__file__).parent.parent
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined"] if os.environ.get("GGUFKIT_SANITIZED") else []
cc, cxx, meson, nm, pkg_config = (Program(Path(name)) for name in ("cc", "c++", "meson", "nm", "pkg-config"))


@pytest.fixture(scope="module")
def stage(ggufkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage")
    meson("install", "-C", ggufkit.path.parent.parent, "--no-rebuild", "--destdir", folder)
    return folder


def only(stage, pattern):
    (path,) = stage.rglob(pattern)
    return path


def flags(stage, *options):
    env = {"PKG_CONFIG_PATH": str(only(stage, "ggufkit.pc").parent), "PKG_CONFIG_SYSROOT_DIR": str(stage)}
    return shlex.split(pkg_config(*options, "ggufkit", env=env).stdout)


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_the_example_copies_a_model_byte_for_byte(stage, tmp_path, linkage):
    if linkage == "shared":
        libraries = [*flags(stage, "--libs"), f"-Wl,-rpath,{only(stage, 'libggufkit.so').parent}"]
    else:
        libraries = [flag.replace("-lggufkit", "-l:libggufkit.a") for flag in flags(stage, "--libs", "--static")]
    example = Program(tmp_path / "set_name")
    source = ROOT / "examples" / "set_name.c"
    cc("-std=c11", *STRICT, *SANITIZERS, *flags(stage, "--cflags"), source, *libraries, "-o", example.path)

    model = make_model(Llama(ffn=33)).set("general.alignment", Kind.U32, 128).set(b"odd\0\xff", Kind.STRING, b"\0\xfe")
    model.set("nested", Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.I16, [-1, 2]), Array(Kind.STRING, ["x"])]))
    shards = write_shards(model.split(3), tmp_path / "in")
    example(shards[1], tmp_path / "out.gguf", "Renamed")
    assert (tmp_path / "out.gguf").read_bytes() == model.set("general.name", Kind.STRING, "Renamed").pack()
    assert "same file as the input" in example(shards[0], shards[2], "Renamed", status=1).stderr


def test_every_public_header_compiles_alone(stage):
    headers = sorted(only(stage, "gguf.h").parent.iterdir())
    assert [path.name for path in headers] == sorted(path.name for path in ROOT.glob("*/include/ggufkit/*.h"))
    for header in headers:
        cc("-std=c11", "-x", "c", "-fsyntax-only", *STRICT, *flags(stage, "--cflags"), header)
        cxx("-std=c++11", "-x", "c++", "-fsyntax-only", *STRICT, *flags(stage, "--cflags"), header)


def test_the_library_exports_what_its_headers_declare_and_no_more(stage):
    text = "".join(path.read_text() for path in only(stage, "gguf.h").parent.iterdir())
    declared = set(re.findall(r"^GK_API [^(;]*?(\w+)\(", text, re.MULTILINE))
    table = nm("--dynamic", "--defined-only", "--format=just-symbols", only(stage, "libggufkit.so")).stdout
    assert set(table.split()) == declared
    assert all(name.startswith("gk_") for name in declared)


def test_the_llama_quantize_link_is_installed_only_on_request(stage, ggufkit):
    options = json.loads(meson("introspect", "--buildoptions", ggufkit.path.parent.parent).stdout)
    (asked,) = (option["value"] for option in options if option["name"] == "llama_quantize_link")
    assert [path.resolve().name for path in stage.rglob("llama-quantize")] == (["ggufkit"] if asked else [])


def test_the_installed_command_runs(stage, ggufkit):
    assert Program(only(stage, "bin/ggufkit"))("--version").stdout == ggufkit("--version").stdout
