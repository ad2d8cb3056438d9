"""Input past each limit of docs/reference/limits.md is refused clearly, and in little memory."""

import gzip
import json
import os
import resource
import struct
from pathlib import Path

import pytest

from support.checkpoints import INDEX, make_checkpoint
from support.container import F32, Array, Gguf, Hole, Kind, Tensor
from support.models import Llama, make_model
from support.tokenizer_files import write_json

MIB = 1 << 20
ITEMS = 1 << 21
MODEL = make_model(Llama(width=32, ffn=32, head_size=16, layers=1))
CONVERT = ["convert", "in", "out.gguf"]


def saved(name, raw, size=0):
    """With a size, the rest of the file is a hole."""
    Path(name).write_bytes(raw)
    os.truncate(name, size or len(raw))
    return name


def header(raw, n_tensors=0, n_keys=1):
    return ["inspect", saved("in.gguf", b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys) + raw, 1 << 30)]


# Nothing tells how long this is: a hole reads as empty strings, and the first string pushes the last past the limit.
LONG_ARRAY = struct.pack("<QcIIQQ", 1, b"k", Kind.ARRAY, Kind.STRING, (16 << 20) - 8, 100)


def nested(depth):
    return Array(Kind.U8, []) if depth == 1 else Array(Kind.ARRAY, [nested(depth - 1)])


def inspecting(model):
    return ["inspect", saved("in.gguf", model.pack())]


def bomb(start):
    return saved("in.gz", gzip.compress(start) + gzip.compress(bytes(MIB)) * 8192)


def checkpoint(name, raw, size=0, **config):
    model = make_checkpoint(num_hidden_layers=1)
    model.config |= config
    model.write(Path("in"))
    if name in (INDEX, "merges.txt", "tokenizer.model"):  # which are otherwise not read
        Path("in", "model.safetensors" if name == INDEX else "tokenizer.json").unlink()
        write_json(Path("in/vocab.json"), {"a": 0})
    if name:
        saved(f"in/{name}", raw, size)
    return CONVERT


def listed(item, count):
    return b"[" + (item + b",") * (count - 1) + item + b"]"


def numbered(form, count):
    return b"{" + b",".join(form % number for number in range(count)) + b"}"


def many_tensors():
    table = numbered(b'"%d":{"dtype":"F16","shape":[0],"data_offsets":[0,0]}', (1 << 18) + 1)
    return checkpoint("model.safetensors", struct.pack("<Q", len(table)) + table)


def many_files():
    return checkpoint(INDEX, json.dumps({"weight_map": {n: str(n) for n in range(4097)}}).encode())


def many_tokens():
    tokens = b",".join(b'"%d":%d' % (number, number) for number in range((1 << 20) + 1))
    return checkpoint("tokenizer.json", b'{"model":{"vocab":{' + tokens + b"}}}")


def about_a_model(command, *args):
    return [command, saved("in.gguf", MODEL.pack()), *args]


def editing(option, value):
    return about_a_model("edit", "out.gguf", option, value)


BIG = Gguf([], [Tensor("t", F32, (1 << 31,), Hole(8 << 30))])
# fmt: off
CASES = {
    "header": (lambda: header(struct.pack("<QcIQ", 1, b"k", Kind.STRING, 128 * MIB)), "limit of 128 MiB"),
    "header-of-strings": (lambda: header(LONG_ARRAY), "limit of 128 MiB"),
    "keys": (lambda: header(b"", n_keys=65537), "65537 keys is past the limit of 65536"),
    "tensors": (lambda: header(b"", n_tensors=262145), "262145 tensors is past the limit of 262144"),
    "key-name": (lambda: header(struct.pack("<Q", 127 * MIB)), "name is damaged, or past the limit of 65535 bytes"),
    "tensor-name": (lambda: inspecting(Gguf([], [Tensor("t" * 65536, F32, (1,), Hole(4))])), "limit of 65535 bytes"),
    "new-name": (lambda: editing("--set", "k" * 65536 + "=u8:1"), "limit of 65535 bytes"),
    "arrays": (lambda: inspecting(Gguf().set("k", Kind.ARRAY, nested(17))), "nested past the limit of 16"),
    "dimensions": (lambda: inspecting(Gguf([], [Tensor("t", F32, (1,) * 9, Hole(4))])), "the most is 8"),
    "shards": (lambda: inspecting(Gguf().set("split.count", Kind.U32, 65536)), "65535"),
    "gzip-model": (lambda: ["hash", bomb(BIG.header())], "expands past the limit of 100 times"),
    "gzip-imatrix": (lambda: about_a_model("quantize", "o", "Q8_0", "--imatrix", bomb(b"")), "limit of 100 times"),
    "gzip-surplus": (lambda: ["hash", bomb(MODEL.pack())], "more than 64 MiB past the model's end"),
    "gzip-header": (lambda: ["inspect", bomb(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + LONG_ARRAY)], "limit of 128 MiB"),
    "config": (lambda: checkpoint("config.json", b"{", 32 * MIB + 1), "config.json: the file is past the limit of 32"),
    "json-nesting": (lambda: checkpoint("config.json", b'{"a":' + b"[" * 64), "nested past the limit of 64"),
    "json-items": (lambda: checkpoint("config.json", b'{"a":' + listed(b"0", ITEMS + 1) + b"}"), "limit of 2097152"),
    "json-values": (lambda: checkpoint("config.json", b'{"a":' + listed(b"[{},{}]", ITEMS // 2) + b"}"), "values"),
    "table": (lambda: checkpoint("model.safetensors", struct.pack("<Qc", 32 * MIB + 1, b"{"), 1 << 30), "of 32 MiB"),
    "stored-tensors": (many_tensors, "limit of 262144 tensors"),
    "files": (many_files, "limit of 4096 files"),
    "layers": (lambda: checkpoint("", b"", num_hidden_layers=513), "513 layers, and llama.cpp loads at most 512"),
    "tokenizer": (lambda: checkpoint("tokenizer.json", b"{", 96 * MIB + 1), "limit of 96 MiB"),
    "tokenizer-values": (lambda: checkpoint("tokenizer.json", b'{"a":' + listed(b"[0,0,0,0]", ITEMS)), "8388608"),
    "tokenizer-string": (lambda: checkpoint("tokenizer.json", b'{"a":"' + b"a" * 33 * MIB + b'"}'), "of 32 MiB"),
    "tokens": (many_tokens, "limit of 1048576 tokens"),
    "pieces": (lambda: checkpoint("tokenizer.model", b"\n\3\n\1a" * (MIB + 1)), "limit of 1048576 tokens"),
    "merges": (lambda: checkpoint("merges.txt", b"a a\n" * (ITEMS + 1)), "limit of 2097152 merges"),
    "templates": (
        lambda: checkpoint("tokenizer_config.json", b'{"chat_template":%b}' % numbered(b'"%d":"a"', 65)),
        "limit of 64 chat templates",
    ),
    "recipe": (lambda: about_a_model("quantize", "o", "Q8_0", "--recipe", saved("r", b"#", 1 << 30)), "of 16 MiB"),
    "policy": (lambda: about_a_model("check", "--policy", saved("p", b"#", 1 << 30)), "limit of 16 MiB"),
    "policy-keys": (
        lambda: about_a_model("check", "--policy", saved("p", b"version = 1\nrequired-keys =" + b" k" * 65537)),
        "limit of 65536 keys",
    ),
    "manifest": (lambda: about_a_model("hash", "--verify", saved("m", b"#", 1 << 30)), "limit of 120 MiB"),
    "value": (lambda: editing("--set-file", "k=" + saved("v", b"#", 1 << 30)), "limit of 64 MiB"),
    "value-items": (
        lambda: editing("--set-file", "tokenizer.ggml.tokens=" + saved("v", listed(b'""', ITEMS + 1))),
        "limit of 2097152",
    ),
    "view-dimensions": (lambda: ["layout", "--shape", "1", "--view", "reshape(1,1,1,1,1,1,1,1,1)"], "limit of 8"),
    "view-elements": (lambda: ["layout", "--shape", f"{1 << 27},{1 << 27}"], "limit of 2^53"),
}
# fmt: on


def cap_memory():
    if not os.environ.get("GGUFKIT_SANITIZED"):  # AddressSanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB))


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit(ggufkit, tmp_path, monkeypatch, name):
    """With -s, this shows the CPU time that each refusal takes."""
    monkeypatch.chdir(tmp_path)
    make, words = CASES[name]
    args, before, start = make(), sorted(tmp_path.rglob("*")), os.times()
    assert words in ggufkit(*args, status=2, preexec_fn=cap_memory).stderr.splitlines()[-1]
    print(f"{name}: {sum(os.times()[2:4]) - sum(start[2:4]):.2f} s")
    assert sorted(tmp_path.rglob("*")) == before


def test_what_is_at_a_limit_is_taken(ggufkit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "n" * 65535
    model = Gguf([], [Tensor(name, F32, (1,), Hole(4))]).set(name, Kind.ARRAY, nested(16))
    assert ggufkit.json(*inspecting(model))["tensors"][0]["name"] == name
    ggufkit(*checkpoint("generation_config.json", b'{"a":' + b"[" * 63 + b"]" * 63 + b"}"))
