"""What `meson install` installs, used as a C programmer or a reader of man pages would use it."""

import json
import os
import re
from pathlib import Path

import pytest

from support.container import Array, Kind, write_shards
from support.installed import ROOT, STRICT, Installation, assert_reads, cc, cxx, meson
from support.models import Llama, make_model
from support.programs import Program

SYMBOLS = ROOT / "packaging/debian" / "libggufkit0.symbols"
PICKY = [*STRICT, "-Wcast-qual", "-Wconversion", "-Wredundant-decls", "-Wshadow", "-Wundef"]
man, nm, readelf = (Program(Path(name)) for name in ("man", "nm", "readelf"))


@pytest.fixture(scope="module")
def stage(ggufkit, tmp_path_factory):
    return Installation.staged(ggufkit, tmp_path_factory.mktemp("stage"))


@pytest.fixture(scope="module")
def exported(stage):
    return set(nm("--dynamic", "--defined-only", "--format=just-symbols", stage.only("libggufkit.so")).stdout.split())


@pytest.fixture(scope="module")
def version(ggufkit):
    return ggufkit("--version").stdout.split()[1]


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_the_example_copies_a_model_byte_for_byte(stage, tmp_path, linkage):
    example = stage.build(stage.only("examples/set_name.c"), tmp_path, static=linkage == "static")
    model = make_model(Llama(ffn=33)).set("general.alignment", Kind.U32, 128).set(b"odd\0\xff", Kind.STRING, b"\0\xfe")
    model.set("nested", Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.I16, [-1, 2]), Array(Kind.STRING, ["x"])]))
    shards = write_shards(model.split(3), tmp_path / "in")
    example(shards[1], tmp_path / "out.gguf", "Renamed")
    assert (tmp_path / "out.gguf").read_bytes() == model.set("general.name", Kind.STRING, "Renamed").pack()
    assert "same file as the input" in example(shards[0], shards[2], "Renamed", status=1).stderr


def test_the_example_reads_what_the_command_quantized(stage, tmp_path):
    stage.command("quantize", make_model(Llama(layers=1)).write(tmp_path / "in.gguf"), tmp_path / "out.gguf", "Q4_K_M")
    assert_reads(stage.build(stage.only("examples/weight_range.c"), tmp_path), tmp_path / "out.gguf")


def test_every_public_header_compiles_alone(stage):
    headers = stage.find("include/ggufkit/*")
    assert [path.name for path in headers] == sorted(path.name for path in ROOT.glob("*/include/ggufkit/*.h"))
    flags = ["-fsyntax-only", *PICKY, *stage.flags("--cflags")]
    cc("-std=c11", "-x", "c", "-Wstrict-prototypes", *flags, *headers)
    for standard in ("c++11", "c++20"):
        cxx(f"-std={standard}", "-x", "c++", "-Wold-style-cast", "-Wzero-as-null-pointer-constant", *flags, *headers)


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_cpp_links_to_every_function(stage, exported, version, tmp_path, linkage):
    lines = [f"#include <ggufkit/{path.name}>" for path in stage.find("include/ggufkit/*")] * 2
    lines += [f"auto address_of_{name} = &{name};" for name in exported]
    lines += ["#include <cstdio>", "int main() { std::puts(gk_version()); }", ""]
    (tmp_path / "all.cpp").write_text("\n".join(lines))
    assert stage.build(tmp_path / "all.cpp", tmp_path, static=linkage == "static")().stdout.strip() == version


def test_a_static_link_is_not_asked_for_what_is_loaded_at_run_time(stage):
    linked = stage.flags("--libs", "--static") + readelf("--dynamic", stage.only("libggufkit.so")).stdout.split()
    assert "-ljansson" in linked
    assert [word for word in linked if re.match(r"(-l|\[lib)(cuda|curl|ggml|llama|openblas|vulkan)", word)] == []


def test_the_library_exports_what_its_headers_declare_and_no_more(stage, exported):
    text = "".join(path.read_text() for path in stage.find("include/ggufkit/*"))
    assert exported == set(re.findall(r"^GK_API [^(;]*?(\w+)\(", text, re.MULTILINE))
    assert all(name.startswith("gk_") for name in exported)


def test_the_static_library_has_no_name_outside_its_prefix(stage):
    table = nm("--extern-only", "--defined-only", "--format=just-symbols", stage.only("libggufkit.a")).stdout.split()
    assert [name for name in table if not name.startswith(("gk_", "__"))] == []  # those are the compiler's


def test_the_exported_symbols_are_the_listed_ones(exported, version):
    head = re.findall(r"^\S.*\n", SYMBOLS.read_text(), re.MULTILINE)
    listed = dict(re.findall(r"^ (\w+)@Base (\S+)$", SYMBOLS.read_text(), re.MULTILINE))
    assert set(listed) <= exported, "programs that use these would break: a symbol stays for as long as the soname"
    if os.environ.get("GGUFKIT_WRITE_SYMBOLS"):
        listed = {name: listed.get(name, version) for name in sorted(exported)}
        SYMBOLS.write_text("".join([*head, *(f" {name}@Base {since}\n" for name, since in listed.items())]))
    assert exported == set(listed), "to add them: GGUFKIT_WRITE_SYMBOLS=1 ./dev test -k exported_symbols"


def test_the_packages_have_the_version_of_the_command(stage, version):
    assert stage.flags("--modversion") == [version]
    assert (ROOT / "packaging/debian" / "changelog").read_text().startswith(f"ggufkit ({version}) ")
    assert f'\n  version: "{version}"\n' in (ROOT / "packaging/conda" / "recipe.yaml").read_text()


def test_the_llama_quantize_link_is_installed_only_on_request(stage, ggufkit):
    options = json.loads(meson("introspect", "--buildoptions", ggufkit.path.parent.parent).stdout)
    (asked,) = (option["value"] for option in options if option["name"] == "llama_quantize_link")
    assert [path.resolve().name for path in stage.find("llama-quantize")] == (["ggufkit"] if asked else [])


def shown(page):
    """As man shows it in 80 columns, which it must do with no warning."""
    result = man("--warnings=w", "--local-file", page, env={"MANWIDTH": "80", "LC_ALL": "C.UTF-8"})
    assert result.stderr == ""
    assert [line for line in result.stdout.splitlines() if len(line) > 80] == []
    return " ".join(result.stdout.replace("\\\n", "").split())


def test_each_command_has_a_man_page_that_says_all_that_its_help_does(stage, ggufkit):
    commands = re.findall(r"^  (\w+) +(.*)", ggufkit("--help").stdout, re.MULTILINE)
    assert len(stage.find("man1/*")) == len(commands) + 1
    overview = shown(stage.only("man1/ggufkit.1"))
    for name, summary in commands:
        assert f"ggufkit-{name}(1) {summary}." in overview
        page = shown(stage.only(f"man1/ggufkit-{name}.1"))
        for line in ggufkit(name, "--help").stdout.splitlines():
            if line not in ("Options:", "Example:", "Examples:"):
                assert " ".join(line.removeprefix("Usage:").removesuffix("\\").split()) in page


def test_the_man_page_names_every_variable_and_working_file(stage):
    layers = ("libgguf", "quant", "backends", "tools")
    code = "".join(path.read_text() for layer in layers for path in (ROOT / layer).rglob("*.[ch]"))
    names = set(re.findall(r'(?:getenv|variable)\("(\w+)"', code) + re.findall(r'"(?:%s)?(\.ggufkit-[a-z]+)', code))
    assert {"GGUFKIT_CPU", "HF_TOKEN", ".ggufkit-journal"} <= names
    page = shown(stage.only("man1/ggufkit.1"))
    assert [name for name in names - {"HOME"} if name not in page] == []
