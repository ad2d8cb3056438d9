"""Every kind of text file is UTF-8, or what its byte order mark says. Python's codecs are the standard."""

import gzip
import lzma

import pytest

from support.checkpoints import make_checkpoint
from support.models import Llama, make_model
from support.outputs import refuses
from support.server import OUTSIDE

TINY = Llama(width=32, ffn=32, head_size=16, layers=1, vocab=260)
RUN = "--context 32 --chunks 1 --threads 1"
READERS = {  # the file, and a command that reads it
    "recipe": ("x.txt", "quantize m.gguf out.gguf Q8_0 --recipe x.txt"),
    "policy": ("x.txt", "check m.gguf --policy x.txt"),
    "manifest": ("x.txt", "hash m.gguf --verify x.txt"),
    "value": ("x.txt", "edit m.gguf out.gguf --set-file general.description=x.txt"),
    "token": ("token", "inspect hf://me/model"),
    "calibration": ("x.txt", f"calibrate m.gguf x.txt out.gguf {RUN}"),
    "evaluation": ("x.txt", f"eval m.gguf m.gguf x.txt {RUN}"),
    "configuration": ("checkpoint/config.json", "convert checkpoint out.gguf"),
    "tokenizer": ("checkpoint/tokenizer.json", "convert checkpoint out.gguf"),
    "template": ("checkpoint/chat_template.jinja", "convert checkpoint out.gguf"),
}
REMEDY = "convert it with 'iconv -f ITS-ENCODING -t UTF-8'"
BAD = {
    "gbk": ("#\r\n#\r\n# 模型量化".encode("gbk"), ["line 3, byte 11 of", "not text in UTF-8", REMEDY]),
    "cp1251": ("#\r# Съешь".encode("cp1251"), ["line 2, byte 5 of", REMEDY]),
    "latin-1": ("# café".encode("latin-1"), ["line 1, byte 6 of", REMEDY]),
    "latin-1-after-a-mark": (b"\xef\xbb\xbf\n\xe9 ", ["line 2, byte 5 of", REMEDY]),
    "cut-character": ("# 世".encode()[:-1], ["line 1, byte 3 of", REMEDY]),
    "surrogate": (b"# \xed\xa0\x80", ["line 1, byte 3 of", REMEDY]),
    "unmarked-utf-16": ("# a\n".encode("utf-16-le"), ["line 1, byte 2 of", "no byte order mark, save it as UTF-8"]),
    "zeros": (b"#\n" + bytes(50), ["line 2, byte 3 of", "unfinished download"]),
    "cut-utf-16": ("\ufeff#\n#".encode("utf-16-le")[:-1], ["line 2, byte 7 of", "not text in UTF-16LE"]),
    "half-a-pair": ("\ufeff\n\ud800a".encode("utf-16-be", "surrogatepass"), ["line 2, byte 5 of", "UTF-16BE"]),
    "zero-in-utf-16": ("\ufeff#\n\0#".encode("utf-16-le"), ["line 2, byte 7 of", "a zero byte"]),
    "gzip": (gzip.compress(b"# a\n"), ["compressed with gzip; unpack it"]),
    "xz": (lzma.compress(b"# a\n"), ["compressed with xz; unpack it"]),
    "parquet": (b"PAR1\x15\x04\x15\xe0\0", ["Parquet"]),
    "docx": (b"PK\3\4\x14\0", ["office document"]),
}


@pytest.mark.parametrize(
    ("reader", "fault"),
    [(reader, fault) for reader in READERS for fault in (BAD if reader == "value" else ["gbk", "unmarked-utf-16"])]
    + [("calibration", "gzip")],
)
def test_anything_else_is_refused_with_its_place_and_remedy(ggufkit, tmp_path, request, reader, fault):
    (name, line), (raw, words) = READERS[reader], BAD[fault]
    if RUN in line:
        request.getfixturevalue("peer")  # without llama.cpp no model can be run
    make_model(TINY).write(tmp_path / "m.gguf")
    if "checkpoint" in line:
        make_checkpoint(hidden_size=32, intermediate_size=32, num_hidden_layers=1).write(tmp_path / "checkpoint")
    (tmp_path / name).write_bytes(raw)
    command, *args = line.split()
    env = dict.fromkeys(OUTSIDE.split(), "") | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    refuses(ggufkit, tmp_path, args, f"{name}: ", *words, command=command, cwd=tmp_path, env=env)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize(
    "text", ["café \u0100 😀\n\nend\n", "世" * 5000, "PAR1 is a gene"], ids=["mixed", "cjk", "PAR1"]
)
def test_a_byte_order_mark_names_the_encoding(ggufkit, tmp_path, encoding, text):
    model, file, out = make_model(TINY).write(tmp_path / "m.gguf"), tmp_path / "x.txt", tmp_path / "out.gguf"
    file.write_text(f"\ufeff{text}", encoding=encoding, newline="\r\n")
    ggufkit("edit", model, out, "--set-file", f"general.description={file}")
    assert ggufkit.json("inspect", out)["metadata"]["general.description"] == text
