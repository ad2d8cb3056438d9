"""Importance matrices: both forms, experts, and the ways in which one can be wrong."""

import struct
from dataclasses import replace

import gguf
import numpy as np
import pytest

from support.container import F16, Array, Gguf, Kind, Tensor
from support.models import Llama, make_imatrix, make_model, pack_dat
from support.outputs import assert_close, bytes_in, refuses, weights_in

EXPERTS = Llama(ffn=256, experts=4)
UP = "blk.1.ffn_up_exps.weight"
both_forms = pytest.mark.parametrize("pack", [Gguf.pack, pack_dat], ids=["gguf", "dat"])


class Job:
    def __init__(self, ggufkit, folder, source):
        self.ggufkit, self.folder, self.source = ggufkit, folder, source
        self.imatrix = make_imatrix(source)
        self.out, self.path = folder / "out.gguf", folder / "calibration.imatrix"
        self.args = [source.write(folder / "model.gguf"), self.out, "Q4_K_S", "--force"]

    def run(self, raw, *options):
        """Returns the JSON report. With None, runs without an importance matrix."""
        if raw is None:
            return self.ggufkit.json("quantize", *self.args)
        self.path.write_bytes(raw)
        return self.ggufkit.json("quantize", *self.args, "--imatrix", self.path, *options)

    def encode(self, raw):
        self.run(raw)
        return bytes_in(self.out)

    def refuses(self, raw, *words):
        """A dry run finds it, so planning does."""
        self.path.write_bytes(raw)
        refuses(self.ggufkit, self.folder, [*self.args, "--imatrix", self.path, "--dry-run"], self.path, *words)

    def keys(self):
        fields = gguf.GGUFReader(self.out).fields
        return {name.split(".")[-1]: f.contents() for name, f in fields.items() if name.startswith("quantize.")}


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path, make_model(EXPERTS))


def test_both_forms_give_the_same_file(job):
    plain = job.encode(None)
    report = job.run(job.imatrix.pack())
    expected = job.out.read_bytes()
    assert report["warnings"] == []
    assert job.keys() == {"file": job.path.name, "dataset": "random.txt", "entries_count": 16, "chunks_count": 1}
    changed = {name for name, raw in bytes_in(job.out).items() if raw != plain[name]}
    assert changed == {tensor["name"] for tensor in report["tensors"] if tensor["weighted"]}
    assert len(changed) == 14
    for calls in 0, 1, 8:
        job.run(pack_dat(job.imatrix, calls))
        assert job.out.read_bytes() == expected


def test_oldest_form_has_no_dataset(job):
    job.run(pack_dat(job.imatrix, tail=False))
    assert job.keys() == {"file": job.path.name, "entries_count": 16}


@both_forms
def test_long_dataset_name_is_cut_between_characters(job, pack):
    job.run(pack(job.imatrix.set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, ["é" * 200]))))
    assert job.keys()["dataset"] == "é" * 63


@both_forms
@pytest.mark.parametrize("row_length", [512, 16384 + 512], ids=["whole-rows", "cut-rows"])
def test_importance_reaches_its_own_expert_and_columns(ggufkit, tmp_path, pack, row_length):
    """The experts are equal, so only their importance can set them apart."""
    rng = np.random.default_rng(0)
    source = Gguf([], [Tensor.of(UP, np.stack([rng.normal(0, 0.02, (19, row_length))] * 4), F16)])
    job = Job(ggufkit, tmp_path, source)
    owner = rng.integers(16, size=row_length)
    for expert in range(4):
        job.imatrix.tensor(f"{UP}.in_sum2").put(expert, np.where(owner == expert, 1e5, 1))
    job.run(pack(job.imatrix))
    squares = (weights_in(job.out, UP) - source.tensors[0].floats()) ** 2
    for columns in slice(None), slice(-512, None):
        best = [squares[..., columns][..., owner[columns] == expert].mean(axis=(1, 2)).argmin() for expert in range(4)]
        assert best == [0, 1, 2, 3]


def test_one_count_may_serve_a_stack_of_matrices(job):
    """As llama-imatrix writes it for the per-head matrices of latent attention."""
    job.imatrix.tensor(f"{UP}.counts").put(..., 4)
    expected = job.encode(job.imatrix.pack())
    job.imatrix.tensor(f"{UP}.in_sum2").shape = (4 * 256, 1)
    counts = job.imatrix.tensor(f"{UP}.counts")
    counts.shape, counts.data = (1, 1), counts.data[:1]
    assert job.encode(job.imatrix.pack()) == expected


@pytest.mark.parametrize("zeroed", [["in_sum2", "counts"], ["in_sum2"], ["counts"]], ids=str)
def test_unreached_expert_goes_unweighted(job, zeroed):
    plain, weighted = (np.frombuffer(job.encode(raw)[UP], "u1").reshape(4, -1) for raw in (None, job.imatrix.pack()))
    for part in zeroed:
        job.imatrix.tensor(f"{UP}.{part}").put(2, 0)
    (warning,) = job.run(job.imatrix.pack())["warnings"]
    assert UP in warning
    assert "expert 2" in warning
    assert bytes_in(job.out)[UP] == b"".join(row.tobytes() for row in (*weighted[:2], plain[2], weighted[3]))


@both_forms
def test_zero_entry_goes_unweighted(job, pack):
    name = "blk.0.attn_q.weight"
    plain = job.encode(None)
    job.imatrix.tensor(f"{name}.in_sum2").put(..., 0)
    (warning,) = job.run(pack(job.imatrix))["warnings"]
    assert name in warning
    assert bytes_in(job.out)[name] == plain[name]


@pytest.mark.parametrize("scale", [0, 1e-38, 1e38])
def test_extreme_importance_in_part_of_a_row_erases_nothing(job, scale):
    job.imatrix.tensor(f"{UP}.in_sum2").put((..., slice(64, 192)), scale)
    job.run(job.imatrix.pack())
    assert_close(job.out, job.source)


def test_missing_and_extra_entries_are_reported(job):
    for tensor in job.imatrix.tensors:
        tensor.name = tensor.name.replace("blk.1.attn_k.", "blk.1.attn_kv_b.")
    extra, missing = job.run(job.imatrix.pack())["warnings"]
    assert "blk.1.attn_kv_b.weight" in extra
    assert "blk.1.attn_k.weight" in missing


def test_imatrix_that_no_type_uses_is_reported(job):
    job.args[2] = "Q8_0"
    assert "no effect" in job.run(job.imatrix.pack())["warnings"][0]


@pytest.mark.parametrize("mix", ["Q2_K_S", "IQ2_XS"])
@pytest.mark.parametrize("fault", ["missing", "zero", "excluded"])
def test_tensor_that_needs_importance_and_has_none_gets_q4_k(job, mix, fault):
    job.args[2] = mix
    options = ["--exclude-weights", UP] if fault == "excluded" else []
    if fault == "missing":
        job.imatrix.tensors = [tensor for tensor in job.imatrix.tensors if UP not in tensor.name]
    elif fault == "zero":
        job.imatrix.tensor(f"{UP}.in_sum2").put(..., 0)
    report = job.run(job.imatrix.pack(), *options)
    fallbacks = [(t["name"], t["type"], t["fallback_from"]) for t in report["tensors"] if t["fallback_from"]]
    assert fallbacks == [(UP, "Q4_K", mix.replace("K_S", "K"))]
    assert_close(job.out, job.source)

    args = [*job.args, "--imatrix", job.path, *options]
    assert f"to Q4_K for '{UP}': it needs importance" in job.ggufkit("quantize", *args, "--dry-run").stderr
    refuses(job.ggufkit, job.folder, [*args, "--no-fallback"], UP, "importance", "--no-fallback")


def test_override_that_needs_importance_fails_without_any(job):
    refuses(job.ggufkit, job.folder, [*job.args, "--tensor-type", "1.ffn_up=iq3_xxs"], UP, "IQ3_XXS", "--imatrix")


def test_including_and_excluding_weights(job):
    def weighted(*options):
        report = job.run(job.imatrix.pack(), *options)
        assert report["warnings"] == []
        return {tensor["name"] for tensor in report["tensors"] if tensor["weighted"]}

    every = weighted()
    included = weighted("--include-weights", "attn_v", "--include-weights", "blk.1.ffn_up")
    assert included == {"blk.0.attn_v.weight", "blk.1.attn_v.weight", UP}
    assert job.keys()["entries_count"] == 3
    assert weighted("--exclude-weights", "attn_v", "--exclude-weights", "blk.1.ffn_up") == every - included

    for options, words in [
        (["--imatrix", job.path, "--include-weights", "atn_v"], ["atn_v", job.path]),
        (["--imatrix", job.path, "--exclude-weights", "blk"], ["leaves nothing"]),
        (["--imatrix", job.path, "--include-weights", "q", "--exclude-weights", "k"], ["together"]),
        (["--include-weights", "attn_v"], ["without --imatrix"]),
    ]:
        refuses(job.ggufkit, job.folder, [*job.args, *options], *words)


def test_embedding_entry_of_the_wrong_length_is_passed_over(job):
    job.imatrix.tensors += [Tensor.of(f"token_embd.weight.{part}", np.ones((1, 1))) for part in ("in_sum2", "counts")]
    assert "token_embd.weight" in job.run(job.imatrix.pack())["warnings"][0]


@both_forms
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-1, "negative")])
def test_bad_value(job, pack, value, word):
    job.imatrix.tensor(f"{UP}.in_sum2").put((3, 255), value)
    job.refuses(pack(job.imatrix), UP, "1023", word)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_bad_count(job, value):
    job.imatrix.tensor(f"{UP}.counts").put(1, value)
    job.refuses(job.imatrix.pack(), UP, "count 1")


@both_forms
@pytest.mark.parametrize("change", [{"width": 512}, {"experts": 8}, {"ffn": 512}, {"layers": 3}], ids=str)
def test_imatrix_of_another_model(job, pack, change):
    job.refuses(pack(make_imatrix(make_model(replace(EXPERTS, **change)))), "blk.", "another model")


def test_imatrix_of_a_deeper_model_can_be_forced(job):
    deeper = make_imatrix(make_model(replace(EXPERTS, layers=3))).pack()
    job.refuses(deeper, "--no-check")
    assert "blk.2." in job.run(deeper, "--no-check")["warnings"][0]


@both_forms
def test_imatrix_that_matches_no_tensor(job, pack):
    for tensor in job.imatrix.tensors:
        tensor.name = f"enc.{tensor.name}"
    job.refuses(pack(job.imatrix), "another model")


@both_forms
def test_truncated(job, pack):
    raw = pack(job.imatrix)
    for size in 10, 33, 50, len(raw) // 2, len(raw) - 20:
        job.refuses(raw[:size], "truncated")


def test_damaged_structure(job):
    dat = pack_dat(job.imatrix, tail=False)
    job.refuses(struct.pack("<i", 32) + dat[4:] * 2, "two entries")
    job.refuses(struct.pack("<i", 17) + dat[4:] + struct.pack("<i", -5), "entry 17", "damaged")
    job.refuses(struct.pack("<ii1sii", 1, 1, b"x", 1, -1), "'x'", "damaged")
    job.imatrix.tensors.remove(job.imatrix.tensor(f"{UP}.counts"))
    job.refuses(job.imatrix.pack(), UP, "no counts")
    job.imatrix.tensors.append(Tensor.of(f"{UP}.counts", np.ones((4, 1)), F16))
    job.refuses(job.imatrix.pack(), UP, "F32")
    job.imatrix.tensors[-1] = Tensor.of(f"{UP}.counts", np.ones((3, 1)))
    job.refuses(job.imatrix.pack(), UP, "evenly")
    job.imatrix.tensors.clear()
    job.refuses(job.imatrix.pack(), "no entries")


def test_files_that_are_no_imatrix(ggufkit, tmp_path, job):
    job.refuses(job.source.pack(), "a model, not an importance matrix")
    job.refuses(b"", "empty")
    job.refuses(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")
    job.refuses(b"Once upon a time there was a calibration text.\n", "importance matrix")
    refuses(ggufkit, tmp_path, [*job.args, "--imatrix", tmp_path / "absent"], "absent", "No such file")
    swapped = job.imatrix.write(job.path)
    refuses(ggufkit, tmp_path, [swapped, job.out, "Q4_0", "--imatrix", job.args[0]], swapped, "not a model")


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_reads_what_llama_imatrix_writes(peer, tmp_path, job, form):
    (tmp_path / "text.txt").write_text("The quick brown fox jumps over the lazy dog. " * 8)
    flags = ["-c", 64, "--chunks", 2, "-t", 1, "-ngl", 0, "--no-ppl", "--process-output", "--output-format", form]
    peer("llama-imatrix", "-m", job.args[0], "-f", "text.txt", "-o", "made", *flags, cwd=tmp_path)
    report = job.run((tmp_path / "made").read_bytes())
    weighted = {tensor["name"] for tensor in report["tensors"] if tensor["weighted"]}
    assert {"output.weight", "blk.0.attn_q.weight", UP} <= weighted
    assert (job.keys()["dataset"], job.keys()["chunks_count"]) == ("text.txt", 2)
    assert_close(job.out, job.source)


@pytest.mark.parametrize("option", ["--include-weights", "--exclude-weights"])
def test_a_long_list_of_weights(ggufkit, tmp_path, option):
    source = make_model(Llama(width=32, ffn=32, layers=40))
    model, imatrix = source.write(tmp_path / "deep.gguf"), make_imatrix(source).write(tmp_path / "deep-imatrix.gguf")
    parts = [f".{layer}.{stem}" for layer in range(1, 40) for stem in ("attn_q", "ffn")]
    options = ["--dry-run", "--imatrix", imatrix, *(f"{option}={part}" for part in parts)]
    tensors = ggufkit.json("quantize", model, tmp_path / "out.gguf", "Q4_0", *options)["tensors"]
    matrices = {t["name"]: t["weighted"] for t in tensors if t["name"].startswith("blk") and t["type"] != "F32"}
    assert matrices == {name: any(part in name for part in parts) == ("include" in option) for name in matrices}
