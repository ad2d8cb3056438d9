"""Fixtures for the command tests. `./dev test` sets the variables that they read."""

import os
from collections import defaultdict
from pathlib import Path

import pytest

from support.devices import REAL_GPUS, Device, double_folder, hide_gpus, lavapipe_env, real_devices
from support.interruptions import Interrupter
from support.programs import Peer, Program
from upstream.judges import Upstream, judges_of
from upstream.tiny import our_models, their_models


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that are slow or need trained models")


def pytest_sessionstart(session):
    if not session.config.pluginmanager.has_plugin("dsession"):  # xdist's workers must first see the real setting
        hide_gpus()


def pytest_collection_modifyitems(config, items):
    """Long grids against llama.cpp take the same paths again and again, so the sanitizers see a third of each."""
    if not os.environ.get("GGUFKIT_SANITIZED") or config.getoption("--full"):
        return
    grids = defaultdict(list)
    for item in items:
        if "peer" in item.fixturenames and not item.get_closest_marker("full"):
            grids[item.path, item.originalname].append(item)
    for grid in grids.values():
        for item in (item for number, item in enumerate(grid) if len(grid) > 8 and number % 3):
            item.add_marker(pytest.mark.skip(reason="under the sanitizers only a third of this grid runs; add --full"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("slow, or needs trained models: run ./dev test --full")


def lacking(reason):
    """Skips a test for want of something that CI must have."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def ggufkit():
    """The command under test."""
    path = Path(os.environ.get("GGUFKIT", ""))
    if not path.is_file():
        pytest.fail("GGUFKIT does not name the built command: run ./dev test", pytrace=False)
    return Program(path.resolve())


@pytest.fixture(scope="session")
def drop_in(ggufkit, tmp_path_factory):
    """The command, called by the name llama-quantize."""
    link = tmp_path_factory.mktemp("bin") / "llama-quantize"
    link.symlink_to(ggufkit.path)
    return Program(link)


def peer_at(prefix, remedy):
    if not (prefix / "bin" / "llama-quantize").is_file():
        lacking(f"llama.cpp is not in {prefix}: {remedy}")
    return Peer(prefix.resolve())


@pytest.fixture(scope="session")
def peer():
    """llama.cpp, the oracle: the current one under --full, and otherwise conda-forge's build 9222. CI must have it."""
    return peer_at(Path(os.environ.get("GGUFKIT_PEER", "")), "install micromamba and run ./dev setup")


@pytest.fixture(scope="session")
def current():
    """Current llama.cpp, with its source tree, for tests marked `full`."""
    return peer_at(Path(os.environ.get("GGUFKIT_CACHE", "")) / "current", "run ./dev setup --full")


@pytest.fixture(scope="session")
def upstream(current):
    return Upstream(current.source, current.prefix / "build", current.prefix.parent)


@pytest.fixture(scope="session")
def judges(ggufkit, upstream):
    """Current llama.cpp's loader and `check`, side by side."""
    with judges_of(ggufkit, upstream) as both:
        yield both


@pytest.fixture(scope="session")
def tiny_models(upstream, judges):
    """The header of a model of each architecture, by its name."""
    return their_models(upstream) | our_models(judges)


@pytest.fixture(scope="session")
def packaged():
    """conda-forge's build 9222, which unlike our build of the current one has a Vulkan backend."""
    return peer_at(Path(os.environ.get("GGUFKIT_CACHE", "")) / "peer", "install micromamba and run ./dev setup")


@pytest.fixture(scope="session")
def interrupter(ggufkit, tmp_path_factory):
    return Interrupter.build(ggufkit, tmp_path_factory.mktemp("shim"))


@pytest.fixture(scope="session")
def torch_python():
    """A Python with PyTorch and transformers, for tests marked `full`."""
    path = Path(os.environ.get("GGUFKIT_CACHE", "")) / "torch" / "bin" / "python"
    if not path.is_file():
        pytest.skip("PyTorch is not in the cache: install micromamba and run ./dev test --full")
    return Program(path)


@pytest.fixture(scope="session")
def fake_cuda(ggufkit):
    """The CUDA backend, on the double of its driver."""
    folder = double_folder(ggufkit, "cuda") or lacking("this build has no CUDA backend: run ./dev setup")
    return Device(ggufkit, "cuda", {"LD_LIBRARY_PATH": str(folder)})


@pytest.fixture(scope="session")
def lavapipe(ggufkit):
    """The Vulkan backend, on Mesa's software device, under the validation layers."""
    if not double_folder(ggufkit, "vulkan"):
        lacking("this build has no Vulkan backend: run ./dev setup")
    return Device(ggufkit, "vulkan", lavapipe_env() or lacking("no lavapipe or validation layers: run ./dev setup"))


@pytest.fixture(scope="session", params=["fake_cuda", "lavapipe", "cuda", "vulkan"])
def device(request, ggufkit):
    """Each of those, and each backend on real hardware."""
    if request.param not in ("cuda", "vulkan"):
        return request.getfixturevalue(request.param)
    if not real_devices(ggufkit, request.param):
        pytest.skip(f"this machine has no GPU for {request.param}")
    return Device(ggufkit, request.param, REAL_GPUS)
