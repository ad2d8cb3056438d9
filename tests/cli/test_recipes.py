"""Recipes: files of REGEX=TYPE rules as people publish them, other models, and those that a dry run writes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from support.container import F16, Tensor, write_shards
from support.models import Llama, make_imatrix, make_model
from support.outputs import refuses, types_in

SMALL = Llama(ffn=256)
PLAIN = "attn_k=q8_0\nblk\\.\\d{1,2}\\.ffn_(?=gate)=q5_K\n"
FIRST, SECOND = PLAIN.split()
WANTED = {f"blk.{n}.{part}.weight": kind for n in (0, 1) for part, kind in (("attn_k", "Q8_0"), ("ffn_gate", "Q5_K"))}


class Job:
    def __init__(self, ggufkit, folder):
        self.ggufkit, self.folder, self.recipe = ggufkit, folder, folder / "recipe.txt"
        self.args = [make_model(SMALL).write(folder / "model.gguf"), folder / "out.gguf", "COPY", "--dry-run"]

    def plan(self, text, *options):
        """Returns the types that change, and the warnings."""
        self.recipe.write_bytes(text.encode() if isinstance(text, str) else text)
        report = self.ggufkit.json("quantize", *self.args, "--recipe", self.recipe, *options)
        return {t["name"]: t["type"] for t in report["tensors"] if t["type"] != t["source_type"]}, report["warnings"]

    def refuses(self, raw, *words):
        self.recipe.write_bytes(raw)
        refuses(self.ggufkit, self.folder, [*self.args, "--recipe", self.recipe], self.recipe, *words)


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path)


FORMS = {
    "plain": PLAIN,
    "bom-crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr-and-no-last-newline": f"{FIRST}\r{SECOND}",
    "utf-16": f"# é😀\r\n{PLAIN}".encode("utf-16"),
    "utf-16-be-bom": f"\ufeff{PLAIN}".encode("utf-16-be"),
    "comments": f"# a=q2_k\n\n  // b=q2_k\n{FIRST} # keys, attn_v=q2_k\n{SECOND}# gates\n",
    "semicolon-comments": f";attn_v=q2_k\n  ; attn_q=q2_k\n{PLAIN}",
    "shell-variable": f'custom="\n{PLAIN}"\n',
    "letter-case": f"ATTN_K=Q8_0\n{SECOND}",
    "commas": f"{FIRST},{SECOND},",
    "spaces": f"\t{FIRST} {SECOND} ",
    "spaces-around-equals": f"attn_k = q8_0;\n{SECOND}",
    "quotes": f"\"{FIRST}\", '{SECOND}'",
    "quoted-halves": f'"attn_k"="q8_0"\n{SECOND}',
    "from-a-web-page": f"\u201c{FIRST}\u201d\u00a0\u200b{SECOND}\u00a0",
    "from-a-command": f'  --tensor-type "{FIRST}" \\\n  --tensor-type={SECOND}\\\n',
    "norms-as-they-are": PLAIN + "_norm=f32\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ways_to_write_one_recipe(job, form):
    assert job.plan(FORMS[form]) == (WANTED, [])


def test_recipe_from_a_pipe(ggufkit, job):
    report = ggufkit.json("quantize", *job.args, "--recipe", "/dev/stdin", stdin=None, input=PLAIN)
    assert WANTED.items() <= {tensor["name"]: tensor["type"] for tensor in report["tensors"]}.items()


def test_rules_that_do_nothing_warn_with_their_line(job):
    types, warnings = job.plan(PLAIN.replace("\n", "\r\n") + "shexp=q8_0\nattn_k=q2_k\nnorm=f16\n")
    assert types == WANTED
    for warning, words in zip(warnings, ["line 3: 'shexp", "line 4: 'attn_k", "line 5: 'norm"], strict=True):
        assert f"{job.recipe}: {words}" in warning


def test_command_line_beats_the_recipe(job):
    types, _ = job.plan(PLAIN, "--tensor-type", "0.attn_k=q4_0")
    assert types == WANTED | {"blk.0.attn_k.weight": "Q4_0"}


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b"attn_k=q8_0\nattn_v\n", ["line 2", "attn_v", "REGEX=TYPE"]),
        (b"attn_q attn_k=q8_0", ["line 1", "REGEX=TYPE"]),
        (b"attn_k=q8_0 for the keys", ["for the keys", "#"]),
        (b"", ["no rules"]),
        (b"attn_k=", ["REGEX=TYPE"]),
        (b"=q8_0", ["REGEX=TYPE"]),
        (b"\n\nattn_k=iq5_ks", ["line 3", "iq5_ks"]),
        (b"attn_(=q8_0", ["parenthesis"]),
        (b"# ggufkit recipe 2\nattn_k=q8_0", ["later release"]),
        (b"<!DOCTYPE html>\n", ["line 1", "DOCTYPE"]),
        (b"\x1b[2J\n", [r"\x1b[2J"]),
        (b"\x89PNG\r\n\x1a\n\0\0", ["not text"]),
        (b"GGUF\3\0\0\0", ["truncated"]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_recipes(job, raw, words):
    job.refuses(raw, *words)


def test_recipe_is_an_input(ggufkit, job, tmp_path):
    refuses(ggufkit, tmp_path, [*job.args, "--recipe", job.recipe], job.recipe, "No such file")
    job.recipe.write_text(PLAIN)
    refuses(ggufkit, tmp_path, [job.args[0], job.recipe, "Q4_0", "--recipe", job.recipe, "--force"], "same file")


def test_another_model_gives_its_types(ggufkit, job, tmp_path):
    donor = tmp_path / "donor.gguf"
    ggufkit("quantize", job.args[0], donor, "Q3_K_M", "--tensor-type", "1.attn_q=bf16")
    result = ggufkit("quantize", *job.args[:2], "Q8_0", "--recipe", donor)
    assert (types_in(job.args[1]), result.stderr) == (types_in(donor), "")


def test_model_that_fits_only_in_part_or_not_at_all(job):
    types, (warning,) = job.plan(make_model(replace(SMALL, layers=1, dtype="BF16")).pack())
    assert (types["blk.0.attn_q.weight"], "blk.1.attn_q.weight" in types) == ("BF16", False)
    assert "7, starting with 'blk.1." in warning
    assert "lacks: 9" in job.plan(make_model(replace(SMALL, layers=3)).pack())[1][0]

    donor = make_model(SMALL)
    job.refuses(make_imatrix(donor).pack(), "in common")
    donor.tensor("blk.0.attn_q.weight").type_id = 140
    job.refuses(donor.pack(), "blk.0.attn_q.weight", "140")
    assert job.plan(donor.pack(), "--tensor-type", "0.attn_q=q8_0") == ({"blk.0.attn_q.weight": "Q8_0"}, [])


def test_saved_recipe_reproduces_the_types(ggufkit, tmp_path):
    source = make_model(Llama(ffn=288, layers=9))
    for name in "a b,c=q8_0 #'\"\\\n\x1b(é.weight", "xattn_v.weight", "attn_v.weight":
        source.tensors.append(Tensor.of(name, np.ones((2, 256)), F16))
    args = ["quantize", source.write(tmp_path / "model.gguf"), tmp_path / "{type}.gguf", "--dry-run", "--no-check"]
    saving = [*args, "Q4_K_M,Q3_K_L", "--tensor-type", "^attn_v=q4_1", "--save-recipe", tmp_path / "{type}.txt"]
    for output in ggufkit.json(*saving)["outputs"]:
        recipe = tmp_path / f"{output['type']}.txt"
        assert recipe.read_text("ascii").startswith("# ggufkit recipe 1\n")
        assert "\x1b" not in recipe.read_text()
        again = ggufkit.json(*args, "Q8_0", "--recipe", recipe)
        assert [tensor["type"] for tensor in again["tensors"]] == [tensor["type"] for tensor in output["tensors"]]
        assert (again["warnings"], again["fallbacks"]) == ([], 0)

    (tmp_path / "Q4_K_M.txt").unlink()
    refuses(ggufkit, tmp_path, saving[1:], "Q3_K_L.txt", "--force")


def test_every_shard_of_a_recipe_is_an_input(ggufkit, job, tmp_path):
    first, second = write_shards(make_model(SMALL).split(2), tmp_path / "donor")
    options = ["--recipe", first, "--force"]
    refuses(ggufkit, tmp_path, [job.args[0], second, "Q4_0", *options], second, "same file")
    for path in first, second, job.args[0]:
        refuses(ggufkit, tmp_path, [*job.args, *options, "--save-recipe", path], path, "same file")


def test_saved_recipe_is_never_the_output(ggufkit, job, tmp_path):
    args = [*job.args, "--force", "--save-recipe", "./out.gguf"]
    refuses(ggufkit, tmp_path, args, "same file as the output", cwd=tmp_path)
    job.args[1].write_text("an earlier output")
    refuses(ggufkit, tmp_path, args, "same file as the output", cwd=tmp_path)


def test_a_long_list_of_patterns_matches_as_a_short_one_does(ggufkit, tmp_path):
    """In a long list, a pattern is tried only on the names that hold its literal text."""
    source = make_model(Llama(width=32, ffn=32, layers=12))
    source.tensors += [Tensor.of(f"{name}.weight", np.ones((2, 32)), F16) for name in ("A+b|c", "x" * 55, "X" * 54)]
    model = source.write(tmp_path / "model.gguf")
    names = [tensor.name for tensor in source.tensors if len(tensor.shape) > 1]
    patterns = r"""
        ^blk\.1\.attn_q\.weight$ blk.1.attn_k BLK\.10\. blk\.11?\.ffn_up blk\.1*0\.attn blk\.1{0,2}\.attn_v
        ffn_upx{0}\.w blk\.2\.ffn_(up|gate) blk\.2\.attn_q|output token|blk\.3\.(attn_q) blk\.4\.(attn_q)|token
        blk\.5\.[(]|token blk\.6\.(\(|a)ttn blk\.7x(?#c)?\. blk\.\d\.ffn_down (?i)TOKEN .*\.8\..*_v
        \x41\+b\|c ^xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\. ^outputs*\. t$ 9\.attn_+q
    """
    idle = [f"--tensor-type=^{number}$=f16" for number in range(60)]
    (tmp_path / "idle.txt").write_text("\n".join(idle))
    for pattern in patterns.split():
        (tmp_path / "last.txt").write_text(f"{pattern}=q8_0")
        options = ["--recipe", tmp_path / "idle.txt", "--recipe", tmp_path / "last.txt", "--dry-run", "--no-check"]
        report = ggufkit.json("quantize", model, tmp_path / "out.gguf", "COPY", *options)
        found = {tensor["name"] for tensor in report["tensors"] if tensor["type"] == "Q8_0"}
        assert found == {name for name in names if re.search(pattern, name, re.IGNORECASE)} != set(), pattern
