"""The targets in tests/fuzz/: briefly under their own driver, and at length under libFuzzer."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest

from support.programs import Program
from support.seeds import ROOT, TARGETS, words_of, write_seeds


@pytest.fixture(scope="module")
def build(ggufkit):
    return ggufkit.path.parents[1]


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_are_sound_and_mutations_do_no_harm(build, tmp_path, target):
    """After a failure, the input is in the file `last`."""
    seeds, env = write_seeds(target, tmp_path)
    (tmp_path / "words").write_bytes(b"\n".join(words_of(target)))
    runs = (200 if target in ("gzip", "journal", "ledger", "receipt") else 3000) // (
        3 if os.environ.get("GGUFKIT_SANITIZED") else 1
    )
    result = Program(build / "tests/fuzz/fuzz")(runs, tmp_path / "words", tmp_path / "last", *seeds, env=env)
    *unsound_seeds, n_sound = result.stdout.splitlines()
    assert unsound_seeds == []
    assert 0 < int(n_sound) < runs


@pytest.fixture(scope="module")
def libfuzzer(build):
    if not shutil.which("clang"):
        pytest.skip("libFuzzer needs Clang: run ./dev test --full")
    folder = build / "fuzz"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against pytest's other workers
        if not (folder / "build.ninja").exists():
            # The fuzzed code sets its own optimization, and the encoders compile fastest with none.
            options = ["-Dfuzz=true", "-Doptimization=0", "-Dcuda=disabled", "-Dvulkan=disabled", "-Dllama=disabled"]
            Program(Path("meson"))("setup", folder, ROOT, *options, env={"CC": "clang"})
        Program(Path("ninja"))("-C", folder, "tests/fuzz/fuzz", timeout=None)
    return Program(folder / "tests/fuzz/fuzz")


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_libfuzzer_finds_nothing(libfuzzer, tmp_path, target):
    """The corpus stays in the build folder for the next run, and so does any input that fails."""
    seconds = int(os.environ.get("GGUFKIT_FUZZ_SECONDS", "600"))
    _, env = write_seeds(target, tmp_path)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in words_of(target))
    (tmp_path / "words").write_text("".join(f'"{word}"\n' for word in words))
    corpus = libfuzzer.path.parent / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={seconds}", f"-dict={tmp_path}/words", f"-artifact_prefix={corpus}-"]
    flags += ["-timeout=25", "-malloc_limit_mb=256"]
    log = libfuzzer(*flags, corpus, tmp_path / "seeds", env=env, timeout=seconds + 300, errors="replace").stderr
    assert "DONE" in log
    print(log.splitlines()[-1])
