"""What users stored with ggufkit 0.1.0 still opens. tests/released/0.1.0.tar.xz holds files that this release wrote.

Each folder in it was made from model.gguf, a tiny random Llama, by the command that the folder's test repeats. The
journal's run was killed just before it named its output, and the ledger's after it had deleted one shard.
"""

from pathlib import Path

import pytest

from support.outputs import bytes_in, types_in
from support.programs import Program


@pytest.fixture
def stored(tmp_path, monkeypatch):
    Program(Path("tar"))("-xf", Path(__file__).parents[1] / "released" / "0.1.0.tar.xz", "-C", tmp_path)
    monkeypatch.chdir(tmp_path)


pytestmark = pytest.mark.usefixtures("stored")


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_journal(ggufkit):
    (warning,) = ggufkit.json("quantize", "model.gguf", "journal/out.gguf", "Q8_0", "--resume")["warnings"]
    assert "kept no checksum" in warning
    ggufkit("quantize", "model.gguf", "unbroken.gguf", "Q8_0")
    assert names_in("journal") == ["out.gguf"]
    assert Path("journal/out.gguf").read_bytes() == Path("unbroken.gguf").read_bytes()


def test_journal_of_another_job_stays(ggufkit):
    before = names_in("journal")
    assert "other types" in ggufkit("quantize", "model.gguf", "journal/out.gguf", "Q4_0", "--resume", status=2).stderr
    assert names_in("journal") == before


def test_parts_folder(ggufkit):
    report = ggufkit.json("quantize", "model.gguf", "parts/out.gguf", "Q8_0", "--part", "2/2")
    assert (report["published_here"], "another release" in report["warnings"][0]) == (True, True)
    ggufkit("quantize", "model.gguf", "unbroken.gguf", "Q8_0")
    assert names_in("parts") == ["out.gguf"]
    assert Path("parts/out.gguf").read_bytes() == Path("unbroken.gguf").read_bytes()


def test_merge_ledger(ggufkit):
    report = ggufkit.json("merge", "ledger/s-00001-of-00003.gguf", "ledger/out.gguf", "--delete-shards")
    assert (report["resumed_shards"], names_in("ledger")) == (1, ["out.gguf"])
    assert Path("ledger/out.gguf").read_bytes() == Path("model.gguf").read_bytes()


def test_recipe(ggufkit):
    ggufkit("quantize", "model.gguf", "again.gguf", "Q8_0", "--recipe", "recipe.txt")
    ggufkit("quantize", "model.gguf", "first.gguf", "Q4_0", "--tensor-type", "attn_v=q5_1")
    assert types_in(Path("again.gguf")) == types_in(Path("first.gguf"))


def test_hash_manifest(ggufkit):
    ggufkit("hash", "model.gguf", "--verify", "manifest.txt")
    ggufkit("quantize", "model.gguf", "model-2.gguf", "Q8_0")
    Path("model-2.gguf").replace("model.gguf")
    ggufkit("hash", "model.gguf", "--verify", "manifest.txt", status=1)


def test_calibration_file(ggufkit):
    ggufkit("quantize", "model.gguf", "fed.gguf", "Q4_0", "--calibration", "calibration.gguf")
    ggufkit("quantize", "model.gguf", "weighted.gguf", "Q4_0", "--imatrix", "calibration.gguf")
    name = "blk.0.ffn_up.weight"
    assert bytes_in(Path("fed.gguf"))[name] != bytes_in(Path("weighted.gguf"))[name]
