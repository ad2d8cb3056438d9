"""Each way to get ggufkit, from the source to a quantized model and a C program that reads it.

Every test compiles the library again, so they leave out the GPU backends, and use ccache if it is there.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support.installed import ROOT, Installation, assert_reads, meson
from support.models import Llama, make_model
from support.programs import Program
from support.server import serve

pytestmark = pytest.mark.full
LONG = 3600  # seconds, for a build
NO_GPUS = {"cuda": "disabled", "vulkan": "disabled"}


def tool(name):
    path = shutil.which(name) or pytest.skip(f"{name} is not installed: run ./dev setup --full")
    return Program(Path(path))


@pytest.fixture(autouse=True)
def ccache(tmp_path, monkeypatch):
    """Lets one run's objects serve the next, which has another folder."""
    if shutil.which("ccache"):
        monkeypatch.setenv("CCACHE_DIR", tool("ccache")("--get-config", "cache_dir").stdout.strip())
        monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
        monkeypatch.setenv("CCACHE_NOHASHDIR", "1")


@pytest.fixture
def git():
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    return tool("git")


@pytest.fixture
def source(git, tmp_path):
    """A copy of the working tree, without what git ignores."""
    names = git("-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").stdout.split("\0")
    for name in (name for name in names if (ROOT / name).is_file()):
        (tmp_path / "ggufkit" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, tmp_path / "ggufkit" / name)
    return tmp_path / "ggufkit"


@pytest.fixture
def model(tmp_path):
    return make_model(Llama()).write(tmp_path / "in.gguf")


@pytest.fixture
def quantize(ggufkit, model, tmp_path):
    """Quantizes with a command, which must give the bytes of the build under test."""

    def run(command):
        command("quantize", model, tmp_path / "out.gguf", "Q4_K_M", cwd=tmp_path)
        ggufkit("quantize", model, tmp_path / "expected.gguf", "Q4_K_M")
        assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "expected.gguf").read_bytes()
        return tmp_path / "out.gguf"

    return run


def assert_whole(installed, output):
    for name in ("man1/ggufkit.1*", "man1/ggufkit-quantize.1*", "completions/ggufkit", "_ggufkit", "ggufkit.fish"):
        assert installed.only(name).stat().st_size > 0
    assert {path.name for path in installed.find("examples/*")} == set(os.listdir(ROOT / "docs/examples")) - {
        "meson.build"
    }
    with serve(output.parent) as server:  # libcurl is loaded at run time
        assert installed.command.json("inspect", f"{server.url}/{output.name}", env=server.env())["tensors"]
    for static in (False, True):
        assert_reads(installed.build(installed.only("examples/weight_range.c"), output.parent, static), output)


def assert_runs_models(command, model):
    """Through the module and libllama."""
    text = model.with_name("text.txt")
    text.write_text("The quick brown fox jumps over the lazy dog. " * 8)
    assert 0 < command.json("eval", model, model.with_name("out.gguf"), text, "--context", 64)["kld"] < 1


def test_from_a_clone(git, quantize, model, peer, tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "a prefix"
    git("clone", "--quiet", "--depth=1", ROOT.as_uri(), clone)
    options = {**NO_GPUS, "tests": "disabled", "werror": "true", "llama_prefix": peer.prefix, "prefix": prefix}
    meson("setup", "build", *(f"-D{name}={value}" for name, value in options.items()), cwd=clone)
    meson("install", "-C", "build", cwd=clone, timeout=LONG)
    assert git("-C", clone, "status", "--porcelain").stdout == ""
    shutil.rmtree(clone)

    installed = Installation.of(prefix.rglob("*"))
    assert_whole(installed, quantize(installed.command))
    assert_runs_models(installed.command, model)


@pytest.fixture
def debs(source, git):
    env = {
        "GGUFKIT_BUILD": str(source / "build"),
        "DEB_BUILD_OPTIONS": "nocheck noopt noautodbgsym",
        "PATH": os.defpath,
    }
    profiles = "--build-profiles=nocheck,pkg.ggufkit.novulkan"
    tool("dh")
    git("init", "--quiet", cwd=source)
    Program(source / "dev")("deb", profiles, env=env, timeout=LONG)
    return {path.name.split("_")[0]: path for path in source.glob("build/deb/*.deb")}


@pytest.fixture
def from_debs(debs, tmp_path):
    """Installed for real by root, unless that would replace a ggufkit; otherwise unpacked."""
    dpkg = tool("dpkg")
    if os.geteuid() != 0 or any(dpkg("--listfiles", name, status=None).stdout.startswith("/") for name in debs):
        for deb in debs.values():
            tool("dpkg-deb")("--extract", deb, tmp_path / "root")
        yield Installation.of((tmp_path / "root").rglob("*"), tmp_path / "root")
        return
    try:
        dpkg("--install", *debs.values())
        installed = Installation.of(Path(line) for line in dpkg("--listfiles", *debs).stdout.splitlines() if line)
        yield installed
    finally:
        dpkg("--purge", *debs)
    assert [path for path in installed.files if os.path.lexists(path)] == []


def test_from_the_debian_packages(source, git, debs, from_debs, quantize):
    assert_whole(from_debs, quantize(from_debs.command))
    assert sorted(debs) == ["ggufkit", "libggufkit-dev", "libggufkit0"]

    def needs(name):
        return re.findall(r"[\w.+-]+", tool("dpkg-deb")("--field", debs[name], "Depends", "Recommends").stdout)

    assert {"libcurl4", "libopenblas0"} <= set(needs("ggufkit"))
    assert "libopenblas0" in needs("libggufkit0")
    binaries = [path for path in from_debs.files if path.read_bytes().startswith(b"\x7fELF")]
    assert {path.resolve().name.split(".")[0] for path in binaries} == {"ggufkit", "libggufkit"}
    assert not re.search(r"\((RPATH|RUNPATH)\)", tool("readelf")("--dynamic", *binaries).stdout)

    (changes,) = source.glob("build/deb/*.changes")
    assert tool("lintian")("--allow-root", "--fail-on", "none", changes, timeout=LONG).stdout == ""
    unignored = git("ls-files", "--others", "--exclude-standard", cwd=source).stdout.splitlines()
    assert [name for name in unignored if not (ROOT / name).exists()] == []


def test_from_the_conda_package(source, quantize, model, tmp_path):
    rattler = tool(os.path.join(os.environ.get("GGUFKIT_CACHE", ""), "rattler", "bin", "rattler-build"))
    micromamba, channel, prefix = tool("micromamba"), tmp_path / "channel", tmp_path / "env"
    options = ["--variant", "vulkan=disabled", "--package-format", "conda:1", "--output-dir", channel]
    rattler("build", "--recipe", source / "packaging/conda", "--channel", "conda-forge", *options, timeout=LONG)
    shutil.rmtree(source)
    channels = ["--override-channels", "--channel", channel.as_uri(), "--channel", "conda-forge"]
    micromamba("create", "--yes", "--prefix", prefix, *channels, "ggufkit", "llama.cpp=*=cpu_*", timeout=LONG)

    (record,) = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/ggufkit-*.json"))
    assert {"libcurl", "libiconv", "libopenblas", "llama.cpp"} <= {need.split()[0] for need in record["depends"]}
    installed = Installation.of(prefix / name for name in record["files"])
    for binary in (installed.command.path, installed.only("libggufkit.so")):
        run_path = re.search(r"\(RPATH\).*\[(.*)\]", tool("readelf")("--dynamic", binary).stdout)[1]
        folders = [Path(folder) for folder in run_path.replace("$ORIGIN", str(binary.parent)).split(":")]
        for name in "libopenblas.so.0", "libcurl.so.4", "llama-module.so":
            assert any((folder / name).exists() for folder in folders)
    assert_whole(installed, quantize(installed.command))
    assert_runs_models(installed.command, model)


PARENT = """
project('parent', 'c', default_options: ['c_std=c99', 'buildtype=plain'])
ggufkit = dependency('ggufkit', version: '>= 0.1')
executable('weight_range', 'weight_range.c', dependencies: ggufkit)
run_target('version', command: [find_program('ggufkit'), '--version'])
"""


def test_as_a_subproject(source, quantize, tmp_path):
    parent, build = tmp_path / "parent", tmp_path / "parent" / "build"
    (parent / "subprojects").mkdir(parents=True)
    source.rename(parent / "subprojects" / "ggufkit")
    shutil.copy(ROOT / "docs/examples" / "weight_range.c", parent)
    (parent / "meson.build").write_text(PARENT)
    options = [f"-Dggufkit:{name}={value}" for name, value in {**NO_GPUS, "werror": "true"}.items()]
    meson("setup", build, parent, "--force-fallback-for=ggufkit", *options)
    meson("compile", "-C", build, timeout=LONG)
    command = build / "subprojects" / "ggufkit" / "tools" / "ggufkit"
    assert not command.exists()
    assert json.loads(meson("introspect", build, "--tests").stdout) == []
    assert not [
        path for path in json.loads(meson("introspect", build, "--installed").stdout).values() if "/share/" in path
    ]

    entries = json.loads((build / "compile_commands.json").read_text())
    (words,) = (entry["command"].split() for entry in entries if entry["file"] == "../weight_range.c")
    assert [word for word in words if re.match("-(D|f|m|std)", word) and not re.match("-D_FILE|-fdiag", word)] == [
        "-std=c99"
    ]
    assert all(word.endswith("/include") for word in words if word.startswith("-I") and "ggufkit" in word)

    assert "ggufkit 0." in meson("compile", "-C", build, "version", timeout=LONG).stdout
    output = quantize(Program(command))
    for kind in ("shared", "static"):
        meson("configure", build, f"-Dggufkit:default_library={kind}")
        meson("compile", "-C", build, timeout=LONG)
        assert ("libggufkit" in tool("readelf")("--dynamic", build / "weight_range").stdout) == (kind == "shared")
        assert_reads(Program(build / "weight_range"), output)
