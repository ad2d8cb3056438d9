"""Fixtures for the command tests. `./dev test` sets the variables that they read."""

import os
from pathlib import Path

import pytest

from support.programs import Peer, Program


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that are slow or need trained models")


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("slow, or needs trained models: run ./dev test --full")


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


@pytest.fixture(scope="session")
def peer():
    """llama.cpp, the oracle. CI must have it."""
    prefix = Path(os.environ.get("GGUFKIT_PEER", ""))
    if not (prefix / "bin" / "llama-quantize").is_file():
        reason = "llama.cpp is not at GGUFKIT_PEER: install micromamba and run ./dev setup"
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return Peer(prefix.resolve())
