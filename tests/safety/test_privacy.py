"""No folder, and no URL's credentials or query, gets into a file that is made to be passed on."""

import gguf
import pytest

from support.checkpoints import make_checkpoint
from support.container import Array, Kind, write_shards
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model, pack_dat
from support.server import serve

SECRET = "telltale"
TINY = Llama(width=64, ffn=64, layers=1)


def assert_no_secret(folder, count):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) == count
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == []


def key_of(path, name):
    return gguf.GGUFReader(path).fields[name].contents()


@pytest.fixture
def home(tmp_path):
    """A folder with a tell-tale name, which holds one input of each kind."""
    folder = tmp_path / SECRET
    (folder / "out").mkdir(parents=True)
    source = make_model(TINY)
    source.write(folder / "model.gguf")
    write_shards(source.split(2), folder / "shards")
    imatrix = make_imatrix(source).set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, [str(folder / "text.txt")]))
    imatrix.write(folder / "imatrix.gguf")
    (folder / "imatrix.dat").write_bytes(pack_dat(imatrix))
    random_text(folder / "text.txt", 200)
    (folder / "template.jinja").write_text("{{ messages }}")
    make_checkpoint(_name_or_path=str(folder / "checkpoint")).write(folder / "checkpoint")
    return folder


@pytest.mark.usefixtures("peer")
def test_every_writing_command(ggufkit, drop_in, home):
    lines = """
        calibrate @model.gguf @text.txt @out/imatrix.gguf --context 64
        calibrate @model.gguf @text.txt @out/calibration.gguf --context 64 --covariance
        quantize @model.gguf @out/a.gguf Q4_0 --imatrix @imatrix.gguf
        quantize @model.gguf @out/b.gguf --target-bpw 9 --imatrix @imatrix.dat
        quantize @model.gguf @out/c.gguf Q4_0 --calibration @text.txt --context 64
        quantize @model.gguf @out/d.gguf Q4_0 --calibration @out/calibration.gguf
        quantize @model.gguf @out/e.gguf Q4_0 --recipe @out/a.gguf --dry-run --save-recipe @out/recipe.txt
        quantize @shards-00001-of-00002.gguf @out/f.gguf Q4_0 --recipe @out/recipe.txt --keep-split
        convert @checkpoint @out/g.gguf Q8_0
        edit @model.gguf @out/h.gguf --set-file tokenizer.chat_template=@template.jinja
        split @out/a.gguf @out/i --max-tensors 7
        merge @shards-00001-of-00002.gguf @out/j.gguf
        report @out/a.gguf @out/a.html --base @model.gguf --deep
        report @imatrix.gguf @out/imatrix.html
    """
    for line in lines.strip().splitlines():
        ggufkit(*(word.replace("@", f"{home}/") for word in line.split()), cwd=home)
    drop_in("--imatrix", home / "imatrix.dat", home / "model.gguf", home / "out/k.gguf", "Q4_0")
    assert_no_secret(home / "out", 17)
    assert {key_of(home / f"out/{name}.gguf", "quantize.imatrix.dataset") for name in "abcdk"} == {"text.txt"}


def test_inputs_at_urls(ggufkit, home):
    with serve(home.parent) as server:
        root = server.url.replace("//", f"//{SECRET}:{SECRET}@") + f"/{SECRET}"
        model, imatrix = (f"{root}/{name}?token={SECRET}/{SECRET}" for name in ("model.gguf", "imatrix.gguf"))
        ggufkit("quantize", model, home / "out/a.gguf", "Q4_0", "--imatrix", imatrix, env=server.env())
        ggufkit("convert", f"{root}/checkpoint?token={SECRET}", home / "out/b.gguf", env=server.env())
        ggufkit("report", model, home / "out/a.html", "--base", model, env=server.env())
    assert_no_secret(home / "out", 3)


@pytest.mark.parametrize("form", ["gguf", "dat"])
@pytest.mark.parametrize(
    "dataset",
    [
        f"{SECRET}/wiki.txt",
        rf"C:\Users\{SECRET}\wiki.txt",
        f"/home/{f'{SECRET}/' * 40}wiki.txt",
        f"https://{SECRET}@example.org/wiki.txt?key=a/{SECRET}",
    ],
    ids=["relative", "windows", "long", "url"],
)
def test_the_dataset_of_an_importance_matrix(ggufkit, home, form, dataset):
    imatrix = make_imatrix(make_model(TINY)).set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, [dataset]))
    (home / "imatrix").write_bytes(pack_dat(imatrix) if form == "dat" else imatrix.pack())
    ggufkit("quantize", home / "model.gguf", home / "out/a.gguf", "Q4_0", "--imatrix", home / "imatrix")
    assert key_of(home / "out/a.gguf", "quantize.imatrix.dataset") == "wiki.txt"


CARRIED = {
    "quantize.imatrix.file": (f"{SECRET}/imatrix.dat", "imatrix.dat"),
    "quantize.imatrix.dataset": (rf"..\{SECRET}\wiki.txt", "wiki.txt"),
    "general.name": (f"/home/{SECRET}/Tiny-1B/", "Tiny-1B"),
    "general.basename": (rf"D:\{SECRET}\Tiny", "Tiny"),
    "general.license": (f"~/{SECRET}/LICENSE", "LICENSE"),
    "general.source.url": (f"https://me:{SECRET}@example.org/tiny?token={SECRET}", "https://example.org/tiny"),
    "general.base_model.0.repo_url": (f"file:///{SECRET}/base", "base"),
    "training.notes": (f"Tuned from (/home/{SECRET}/base), on 1/2 of it", "Tuned from (base), on 1/2 of it"),
    "training.data": (rf"\\server\{SECRET}\data.json", "data.json"),
}
NO_PATHS = {
    "general.source.huggingface.repository": "owner/tiny",
    "general.url": "https://example.org/owner/tiny#card",
    "general.description": "/* A story of 1/2 a model */",
    "general.finetune": "/think",
    "general.usage": "/think turns reasoning on/off",
    "llama.label": "/Arts/Film",
    "tokenizer.ggml.note": "/a/b",
}


@pytest.mark.parametrize("mix", ["Q8_0", "COPY"])
def test_paths_that_a_model_already_holds(ggufkit, home, mix):
    source = make_model(TINY).set("general.datasets", Kind.ARRAY, Array(Kind.STRING, ["a/b", f"./{SECRET}/c.json"]))
    for name, value in ({name: old for name, (old, _) in CARRIED.items()} | NO_PATHS).items():
        source.set(name, Kind.STRING, value)
    model, out = source.write(home / "model.gguf"), home / "out/a.gguf"
    ggufkit("quantize", model, out, mix)
    ggufkit("report", model, home / "out/a.html")
    assert_no_secret(home / "out", 2)
    expected = {name: new for name, (_, new) in CARRIED.items()} | NO_PATHS | {"general.datasets": ["a/b", "c.json"]}
    assert {name: key_of(out, name) for name in expected} == expected


def test_a_name_keeps_what_llama_cpp_tokenizes_by(ggufkit, home):
    model = make_model(TINY).set("general.name", Kind.STRING, f"/{SECRET}/Phi-3/merged").write(home / "model.gguf")
    ggufkit("quantize", model, home / "out/a.gguf", "Q8_0", "--no-check")
    assert key_of(home / "out/a.gguf", "general.name") == "merged phi-3"


@pytest.mark.parametrize("depth", [1, 150])
def test_messages_in_a_report(ggufkit, home, depth):
    folder = home.joinpath(*[SECRET] * depth)
    folder.mkdir(parents=True)
    source = make_model(TINY).set("llama.block_count", Kind.U32, 100_000)
    first, last = write_shards(source.split(2), folder / "model")
    last.write_bytes(last.read_bytes()[:-64])
    ggufkit("report", first, home / "out/a.html")
    assert "cannot be placed" in (home / "out/a.html").read_text()
    assert_no_secret(home / "out", 1)
