"""`edit`: each result is compared, byte for byte, with what the independent packer makes of the same change."""

import gzip
import random
import struct
from dataclasses import replace

import gguf
import numpy as np
import pytest

from support.container import NUMBER_CODES, Array, Gguf, Key, Kind, Tensor, write_shards
from support.models import Llama, make_model
from support.outputs import contents, refuses

SMALL = Llama(width=64, ffn=33, vocab=300)
TOKENS = "tokenizer.ggml.tokens"
TEMPLATE = "{% for m in messages %}\n  {{ m.content }} “é” 模 🙂\u00a0\\n\t{% endfor %}"


def small():
    return make_model(SMALL)


def without(model, *names):
    return Gguf([k for k in model.keys if k.name not in names], [t for t in model.tensors if t.name not in names])


@pytest.fixture
def model(tmp_path):
    return small().write(tmp_path / "in.gguf")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture
def edit(ggufkit, model, out):
    def run(*changes):
        ggufkit("edit", model, out, "--force", *changes)
        return out.read_bytes()

    return run


def odd():
    model = small().set(b"odd\0\xff", Kind.STRING, b"\0\xfe").set("nan", Kind.F32, float("nan"))
    model.set("nested", Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.I16, [-1, 2]), Array(Kind.STRING, [])]))
    model.tensors = [Tensor("x" * 70, 0, (), np.ones(1, "<f4")), Tensor("none", 0, (0, 1), np.ones(0, "<f4"))]
    return without(model, "general.architecture")


def merged_by_llama_cpp():
    model = small().set("split.no", Kind.U16, 0).set("split.tensors.count", Kind.I32, len(small().tensors))
    return model.set("split.count", Kind.U16, 0)


UNCHANGED = {
    "plain": lambda: small().pack(),
    "version-2": lambda: replace(small(), version=2).pack(),
    "align-8": lambda: small().set("general.alignment", Kind.U32, 8).pack(),
    "align-24": lambda: small().set("general.alignment", Kind.U32, 24).pack(),
    "align-4096": lambda: small().set("general.alignment", Kind.U32, 4096).pack(),
    "unloadable": lambda: odd().pack(),
    "stale-split-keys": lambda: merged_by_llama_cpp().pack(),
    "unpadded-vocabulary": lambda: Gguf(small().keys).header(),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_edit_that_changes_nothing_gives_the_same_bytes(edit, model, name):
    model.write_bytes(UNCHANGED[name]())
    assert edit() == model.read_bytes()
    same = ["--set", "general.name=Random Llama", "--set", "llama.attention.layer_norm_rms_epsilon=1e-5"]
    assert edit(*same, "--set", "tmp=u8:1", "--rename-key", "tmp=t", "--delete", "t") == model.read_bytes()


def test_gaps_and_trailing_bytes_are_mended(ggufkit, model, out):
    source = small()
    source.tensors[-1].shift = 64
    raw, size = source.pack(), source.tensors[-1].data.nbytes
    model.write_bytes(raw[:-size] + b"?" * 64 + raw[-size:] + b"junk")
    assert "the 4 bytes after its last tensor are left out" in ggufkit("edit", model, out).stderr
    assert out.read_bytes() == small().pack()


def test_keys_change_where_they_stand_and_the_model_loads(edit, peer, out):
    raw = edit(
        *("--set", "general.name=a=b: c", "--set", "llama.context_length=1024", "--set", "general.author=string:7"),
        *("--delete", "general.file_type", "--set", 'general.tags=STR[]:["a", "\\u00e9\\u0000"]', "--align", 64),
        *("--set", f"{TOKENS}[299]=<|end|>", "--set", "tokenizer.ggml.token_type[299]=3"),
    )
    wanted = without(small(), "general.file_type").set("general.name", Kind.STRING, "a=b: c")
    wanted.set("llama.context_length", Kind.U32, 1024).set("general.author", Kind.STRING, "7")
    wanted.set("general.tags", Kind.ARRAY, Array(Kind.STRING, ["a", "é\0"])).set("general.alignment", Kind.U32, 64)
    wanted.get(TOKENS).items[299] = "<|end|>"
    wanted.get("tokenizer.ggml.token_type").items[299] = 3
    assert raw == wanted.pack()
    assert gguf.GGUFReader(out).fields["general.name"].contents() == "a=b: c"
    peer.load(out)


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind.name[0] in "UI"], ids=lambda kind: kind.name)
def test_integers_take_their_whole_range_and_no_more(ggufkit, edit, tmp_path, model, kind):
    limits, name = np.iinfo(NUMBER_CODES[kind]), kind.name.lower()
    low, high = int(limits.min), int(limits.max)
    raw = edit("--set", f"a={name}:{low}", "--set", f"b={name}[]:[{high}, 0,{low}]", "--set", "b[1]=+7")
    assert raw == small().set("a", kind, low).set("b", Kind.ARRAY, Array(kind, [high, 7, low])).pack()
    for value in f"{name}:{low - 1}", f"{name}:{high + 1}", f"{name}:[1,{high + 1}]":
        args = [model, tmp_path / "x.gguf", "--set", f"a={value}"]
        refuses(ggufkit, tmp_path, args, f"from {low} to {high}", command="edit")


def test_random_values_are_stored_exactly(edit):
    rng, wanted, changes = random.Random(5), small(), []
    for i in range(200):
        kind = rng.choice([kind for kind in Kind if kind not in (Kind.STRING, Kind.ARRAY)])
        code = NUMBER_CODES[kind]
        items = [struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0] for _ in range(rng.randrange(4))]
        items = [item for item in items if np.isfinite(float(item))]
        if len(items) == 1:
            wanted.set(f"k{i}", kind, items[0])
            changes += ["--set", f"k{i}={kind.name}:{items[0]!r}"]
        else:
            wanted.set(f"k{i}", Kind.ARRAY, Array(kind, items))
            changes += ["--set", f"k{i}={kind.name}[]:[]", "--set", f"k{i}={items!r}"]
    assert edit(*changes) == wanted.pack()


SLIPS = [
    (["--set", "general.name"], "expected KEY=[TYPE:]VALUE"),
    (["--set", "=u8:1"], "empty name"),
    (["--set", "llama.context_length=-1"], "u32 holds a whole number"),
    (["--set", "llama.context_length=1.5"], "not '1.5'"),
    (["--set", "llama.context_length="], "whole number"),
    (["--set", "llama.contxt_length=4096"], "no such key"),
    (["--set", "a=u33:5"], "start the value with a type"),
    (["--set", "general.name =x"], "no space"),
    (["--set", "a=f32:1e39"], "out of the range of f32"),
    (["--set", "a=f32:1e-60"], "out of the range of f32"),
    (["--set", "a=f64:nan"], "finite"),
    (["--set", "a=bool:1"], "true or false"),
    (["--set", "a=u8:[1,,2]"], "item 1"),
    (["--set", "a=u8:[1,2"], "does not end with ]"),
    (["--set", "a=string[]:[1]"], "JSON"),
    (["--set", "a=string[]:a,b"], "JSON"),
    (["--set", "general.name=\udcff"], "not UTF-8"),
    (["--set", f"{TOKENS}[300]=x"], "has 300 items"),
    (["--set", f"{TOKENS}[3]=u8:1"], "of the type string"),
    (["--set", "general.name[0]=x"], "not an array"),
    (["--set", "absent[0]=x"], "no such key"),
    (["--set", "split.count=u16:2"], "split keys"),
    (["--set", "general.alignment=u32:24"], "power of two"),
    (["--set", "general.alignment=u64:64"], "general.alignment"),
    (["--set-file", "a=absent.jinja"], "No such file"),
    (["--set-file", "a=/dev/null"], "the file is empty"),
    (["--align", "48"], "power of two"),
    (["--align", "4K"], "4KiB"),
    (["--align", "4GiB"], "power of two"),
    (["--align", "0"], "power of two"),
    (["--delete", "general.nmae"], "matches no key"),
    (["--delete", "general.name", "--delete", "general.name"], "matches no key"),
    (["--rename-key", "absent=x"], "matches no key"),
    (["--rename-key", "general.name=general.file_type"], "already exists"),
    (["--rename-key", "general.name=general.alignment"], "u32"),
    (["--rename-key", "general.*=x"], "a * for each"),
    (["--rename-tensor", "output=x"], "matches no tensor"),
    (["--rename-tensor", "output.weight="], "empty"),
    (["--rename-tensor", "blk.0.*=blk.1.*"], "already exists"),
    (["--rename-tensor", "output.weight=" + "x" * 64], "63 bytes"),
    (["--drop-tensor", "blk.2.*"], "matches no tensor"),
    (["--in-place"], "either an OUT or --in-place"),
]


@pytest.mark.parametrize(("changes", "words"), SLIPS, ids=[ascii(changes[-1]) for changes, _ in SLIPS])
def test_slips_are_refused(ggufkit, tmp_path, model, out, changes, words):
    refuses(ggufkit, tmp_path, [model, out, "--no-check", *changes], words, command="edit")


def test_a_new_key_with_no_type_is_text(ggufkit, model, out):
    assert "added as a string" in ggufkit("edit", model, out, "--set", "general.url=https://a.example/b").stderr
    assert out.read_bytes() == small().set("general.url", Kind.STRING, "https://a.example/b").pack()


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_template_from_a_file(edit, tmp_path, encoding, newline, ending):
    (tmp_path / "chat.jinja").write_text(TEMPLATE + ending, encoding=encoding, newline=newline)
    raw = edit("--set-file", f"tokenizer.chat_template={tmp_path / 'chat.jinja'}")
    assert raw == small().set("tokenizer.chat_template", Kind.STRING, TEMPLATE + ending).pack()


def test_a_files_text_is_otherwise_kept_or_refused(ggufkit, edit, tmp_path, model, out):
    path, text = tmp_path / "chat.jinja", "a\ufeffb\x1ac\u00a0\u201c\U0001f600"
    change = ["--set-file", f"tokenizer.chat_template={path}"]
    path.write_bytes(b"caf\xe9 au lait")
    refuses(ggufkit, tmp_path, [model, out, *change], "not text in UTF-8", command="edit")
    path.write_text(text, encoding="utf-16")
    assert edit(*change) == small().set("tokenizer.chat_template", Kind.STRING, text).pack()


@pytest.mark.parametrize("key", ["tokenizer.chat_template", "tokenizer.chat_template.tool_use"])
def test_what_is_no_template(ggufkit, tmp_path, model, out, key):
    path = tmp_path / "chat.jinja"
    for text, words in [
        ("\n<!DOCTYPE html><p>{{ x }}", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ('{\n  "chat_template": "{{ x }}"\n}', "jq -j .chat_template"),
    ]:
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        refuses(ggufkit, tmp_path, [model, out, "--set-file", f"{key}={path}"], words, command="edit")
        ggufkit("edit", model, out, "--dry-run", "--set-file", f"general.description={path}")
    for text, warns in (
        ("<s>{{ x }}", False),
        ("{# a #}{% set x = 1 %}", False),
        ("chatml", False),
        ("chat.jinja", True),
    ):
        path.write_text(text)
        for option, value in ("--set", text), ("--set", f"str:{text}"), ("--set-file", path):
            stderr = ggufkit("edit", model, out, "--dry-run", option, f"{key}={value}").stderr
            assert ("has no {{" in stderr) == warns
            assert ("--set-file" in stderr) == (warns and option == "--set")


def test_a_file_gives_a_key_its_own_type_and_is_never_the_output(ggufkit, edit, tmp_path, model):
    path = tmp_path / "scores.json"
    path.write_text(f"{[0.5] * 300}\n")
    change = ["--set-file", f"tokenizer.ggml.scores={path}"]
    assert edit(*change) == small().set("tokenizer.ggml.scores", Kind.ARRAY, Array(Kind.F32, [0.5] * 300)).pack()
    refuses(ggufkit, tmp_path, [model, path, "--force", *change], "same file", command="edit")


def test_renaming_mends_a_model(ggufkit, peer, edit, model, out):
    source = small()
    source.keys = [Key(key.name.replace("llama.", "old."), key.kind, key.value) for key in source.keys]
    source.tensors = [
        replace(t, name=t.name.replace("blk.", "model.h.").replace("ffn_", "mlp.")) for t in source.tensors
    ]
    source.tensors.insert(3, Tensor("rotary.inv_freq", 137, (8,), np.ones(8, "<f4")))  # of a type that nobody knows
    source.write(model)
    raw = edit(
        *("--rename-key", "old.*=llama.*", "--rename-tensor", "model.h.*.mlp.*=blk.*.ffn_*"),
        *("--rename-tensor", "model.h.*=blk.*", "--drop-tensor", "*inv_freq"),
    )
    assert raw == small().pack()
    peer.load(out)


def test_a_name_matches_whole(edit, peer, out):
    assert edit("--drop-tensor", "output.weight") == without(small(), "output.weight").pack()
    peer.load(out)


HARMFUL = [
    (["--delete", "llama.block_count"], "llama.block_count"),
    (["--set", "llama.context_length=i32:512"], "llama.context_length"),
    (["--set", "llama.block_count=3"], "blk.2."),
    (["--drop-tensor", "blk.1.ffn_up.weight"], "blk.1.ffn_up.weight"),
    (["--drop-tensor", "*.weight"], "no tensors"),
    (["--set", "general.name=Not Phi-3"], "general.name"),
    (["--rename-tensor", "output_norm.weight=norm.weight"], "output_norm.weight"),
]


@pytest.mark.parametrize(("changes", "name"), HARMFUL, ids=[changes[1] for changes, _ in HARMFUL])
def test_an_edit_that_breaks_a_model_needs_no_check(ggufkit, peer, tmp_path, model, out, changes, name):
    refuses(ggufkit, tmp_path, [model, out, *changes], "after the edit", name, "--no-check", command="edit")
    ggufkit("edit", model, out, *changes, "--no-check")
    assert not peer.runs(out)


def test_an_old_fault_is_no_licence_for_a_new_one(ggufkit, tmp_path, model, out):
    without(small(), "blk.0.ffn_up.weight").write(model)
    refuses(ggufkit, tmp_path, [model, out, *HARMFUL[3][0]], "blk.1.ffn_up.weight", command="edit")
    refuses(ggufkit, tmp_path, [model, out, "--set", "tokenizer.ggml.eos_token_id=300"], "eos", command="edit")
    assert "blk.0.ffn_up.weight" in ggufkit("edit", model, out, "--set", "general.name=x").stderr


def test_an_architecture_that_becomes_unknown_warns(ggufkit, tmp_path, model):
    for name in "novel", "newer":
        words = [model, "--in-place", "--set", f"general.architecture={name}"]
        refuses(ggufkit, tmp_path, words, "keys are those of 'llama'", command="edit")
        (warning,) = ggufkit.json("edit", *words, "--set", f"{name}.block_count=u32:1")["warnings"]
        assert f"after the edit: key 'general.architecture': the tensors of '{name}'" in warning
    assert ggufkit("edit", model, "--in-place", "--set", "general.name=x").stderr == ""
    refuses(ggufkit, tmp_path, [model, "--in-place", "--drop-tensor", "*"], "no tensors", command="edit")


def test_alignment_there_and_back(edit, model):
    assert edit("--align", 32) == small().pack()
    model.write_bytes(edit("--align", 4096))
    assert model.read_bytes() == small().set("general.alignment", Kind.U32, 4096).pack()
    assert edit("--align", "4KiB") == model.read_bytes()
    assert edit("--align", 32) == small().set("general.alignment", Kind.U32, 32).pack()
    assert edit("--delete", "general.alignment") == small().pack()


def test_an_override_is_typed_as_an_edit_is(ggufkit, tmp_path, model, out):
    args, key = [model, out, "--dry-run", "--no-check"], "tokenizer.ggml.scores"
    (warning,) = ggufkit.json("edit", *args, "--set", f"{key}=U32:1")["warnings"]
    assert "changes from f32[] to u32" in warning
    assert ggufkit.json("quantize", *args, "COPY", "--override-kv", f"{key}=U32:1")["warnings"] == [warning]
    for value in "u8:1", "int:[1]":
        refuses(ggufkit, tmp_path, [*args, "COPY", "--override-kv", f"a={value}"], "ggufkit edit")


def test_shards_are_joined_or_kept(ggufkit, peer, tmp_path, out):
    shards = write_shards(small().split(3), tmp_path / "set")
    ggufkit("edit", shards[1], out)
    assert out.read_bytes() == small().pack()
    refuses(ggufkit, tmp_path, [shards[0], "--in-place", "--delete", "split.*"], "describes the shards", command="edit")

    changes = ["--drop-tensor", "output.weight", "--align", 256]
    files = ggufkit.json("edit", shards[1], tmp_path / "new", "--keep-split", *changes)["files"]
    for path, shard in zip(files, small().split(3), strict=True):
        shard.set("split.tensors.count", Kind.I32, 20).set("general.alignment", Kind.U32, 256)
        assert contents(tmp_path)[tmp_path / path] == without(shard, "output.weight").pack()
    peer.load(files[0])


def test_a_dry_run_is_exact_and_names_stay_text(ggufkit, tmp_path, model, out):
    changes = ["--set", "\x1b=u8[]:1", "--rename-key", "general.name=n", "--drop-tensor", "output.weight"]
    report = ggufkit.json("edit", model, out, "--dry-run", *changes)
    assert list(tmp_path.iterdir()) == [model]
    assert [tuple(change.values()) for change in report["changes"]] == [
        ("add", "\x1b", None, "u8[]"),
        ("rename-key", "general.name", "n", None),
        ("drop-tensor", "output.weight", None, None),
    ]
    assert "add           \\x1b (u8[])\n" in ggufkit("edit", model, out, *changes).stdout
    assert (report["bytes"], report["output"], report["dry_run"]) == (out.stat().st_size, str(out), True)


def test_compressed_input_is_copied_but_never_changed(ggufkit, tmp_path, out):
    packed = tmp_path / "in.gguf.gz"
    packed.write_bytes(gzip.compress(small().pack(), 1))
    assert ggufkit("edit", packed, out).stderr == ""
    assert out.read_bytes() == small().pack()
    refuses(ggufkit, tmp_path, [packed, "--in-place", "--set", "general.name=x"], "compressed", command="edit")
    raw = bytearray(gzip.compress(small().pack(), 0))
    raw[-3000] ^= 1  # only the checksum tells
    packed.write_bytes(raw)
    refuses(ggufkit, tmp_path, [packed, out, "--force"], packed, command="edit")
    shards = write_shards(small().split(2), tmp_path / "set")
    shards[1].write_bytes(gzip.compress(shards[1].read_bytes(), 1))
    refuses(ggufkit, tmp_path, [shards[0], out, "--force", "--delete-shards"], "compressed", command="merge")


def test_later_changes_see_the_names_that_earlier_ones_left(ggufkit, edit, model, out, tmp_path):
    q, k, v = (f"blk.0.attn_{part}.weight" for part in "qkv")
    tensors = [f"--drop-tensor={q}", f"--rename-tensor={k}={q}", "--rename-tensor=*0.attn_v*=*0.attn_k*"]
    keys = [
        "--set=a=u32:1",
        "--rename-key=a=b",
        "--set=a=u32:2",
        "--delete=b",
        "--rename-key=*name=b*",
        "--set=b=u32:3",
    ]
    expected = without(small(), q).set("a", Kind.U32, 2).set("b", Kind.U32, 3)
    expected.tensor(k).name, expected.tensor(v).name = q, k
    next(key for key in expected.keys if key.name == "general.name").name = "bgeneral."
    assert edit(*tensors, *keys, "--no-check") == expected.pack()
    for last, words in (f"--drop-tensor={v}", "matches no tensor"), (f"--rename-tensor={k}={q}", "already exists"):
        refuses(ggufkit, tmp_path, [model, out, "--force", "--no-check", *tensors, last], words, command="edit")
