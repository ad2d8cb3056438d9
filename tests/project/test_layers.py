"""The #include lines follow docs/internals/architecture.md: down the layers, and never round in a circle."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["libgguf", "quant", "backends", "tools"]


@pytest.fixture(scope="module")
def includes():
    """The project's headers that each file includes, all as paths from the root."""
    paths = [path for top in (*LAYERS, "docs/examples") for path in (ROOT / top).rglob("*")]
    texts = {
        path.relative_to(ROOT).as_posix(): path.read_text()
        for path in paths
        if path.suffix in (".c", ".h", ".cu", ".comp", ".glsl")
    }
    public = {name.partition("/include/")[2]: name for name in texts if "/include/" in name}
    pattern = re.compile(r'^\s*#\s*include\s*(?:"(.+?)"|<(ggufkit/.+?)>)', re.M)
    return {
        name: {quoted or public[angled] for quoted, angled in pattern.findall(text)} for name, text in texts.items()
    }


def folder_of(name):
    """A folder of a layer is one module, with all the folders that it holds."""
    return "/".join(PurePosixPath(name).parent.parts[:2])


def fault_of(name, header):
    layer, its_layer = name.split("/")[0], header.split("/")[0]
    if its_layer not in LAYERS or ".." in header:
        return "is not named from the root"
    if (layer == "docs" or "/include/" in name) and "/include/" not in header:
        return "is not public"
    if layer == "tools" != its_layer and "/include/" not in header and not header.startswith("libgguf/base/"):
        return "is private to the library"
    return "is in a higher layer" if layer in LAYERS and LAYERS.index(its_layer) > LAYERS.index(layer) else None


def cycle_in(includes, group):
    """The includes that make one cycle between groups of files, if there is any."""
    edges = defaultdict(dict)
    for name, headers in includes.items():
        for header in headers:
            if group(name) != group(header):
                edges[group(name)][group(header)] = f"{name} includes {header}"
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return [edges[user][used] for used, user in zip(error.args[1], error.args[1][1:], strict=False)]
    return []


def faults_in(includes):
    pairs = [(name, header) for name, headers in includes.items() for header in headers]
    faults = [f"{name}: {header} {fault}" for name, header in pairs if (fault := fault_of(name, header))]
    return faults + cycle_in(includes, folder_of) + cycle_in(includes, str)


def test_includes_point_one_way(includes):
    assert faults_in(includes) == []


@pytest.mark.parametrize(
    ("name", "header", "words"),
    [
        ("libgguf/container/open.c", "quant/include/ggufkit/quantize.h", "higher layer"),
        ("quant/plan/plan.c", "backends/cpu/cpu.h", "higher layer"),
        ("quant/plan/plan.c", "../tools/cli/print.h", "not named from the root"),
        ("quant/include/ggufkit/quantize.h", "libgguf/base/error.h", "not public"),
        ("docs/examples/set_name.c", "libgguf/base/error.h", "not public"),
        ("tools/main.c", "libgguf/container/sink.h", "private to the library"),
        ("libgguf/base/error.c", "libgguf/container/sink.h", "libgguf/base/error.c includes libgguf/container/sink.h"),
        (
            "quant/kernels/search/block.h",
            "quant/kernels/formats/pack.h",
            "quant/kernels/search/block.h includes quant/kernels/formats/pack.h",
        ),
    ],
)
def test_a_wrong_include_is_found(includes, name, header, words):
    assert words in "\n".join(faults_in(includes | {name: includes[name] | {header}}))


@pytest.mark.parametrize("folder", [*LAYERS, "tests"])
def test_few_source_files_lie_outside_a_module(folder):
    assert len([path for path in (ROOT / folder).iterdir() if path.suffix in (".c", ".h", ".py")]) <= 8


def test_the_manual_names_every_folder_of_the_libraries_and_only_files_that_exist(includes):
    named = set(re.findall(r"`([\w./]+)`", (ROOT / "docs/internals/architecture.md").read_text()))
    folders = {"/".join(name.split("/")[:-1][:2]) + "/" for name in includes if name.split("/")[0] in LAYERS[:3]}
    assert {folder for folder in folders if "include" not in folder} <= named
    assert [name for name in named if name.split("/")[0] in (*LAYERS, "tests") and not (ROOT / name).exists()] == []
