"""`release` makes a folder that the hub can take, of the files that the other commands would make."""

import re
import shutil
from pathlib import Path

import gguf
import pytest
from huggingface_hub import ModelCard

from support.checkpoints import make_checkpoint
from support.container import Array, Kind
from support.family_cases import record_of
from support.family_checks import write_recorded
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model, pack_dat
from support.outputs import LARGE_ENDS, bytes_in, contents, refuses, types_in
from support.programs import Program
from support.releases import WORK, assert_whole, card_rows, uploaded
from support.seeds import with_covariance
from support.server import Reply, serve

SOURCE = make_model(Llama(ffn=256))
IMATRIX = ["--imatrix", "imatrix.gguf"]
RUN = ["--context", 32, "--chunks", 2, "--threads", 1]
COMMIT = "c0ffee" + "0" * 34
OUT = Path("out")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.write(Path("Tiny-F16.gguf"))
    make_imatrix(SOURCE).write(Path("imatrix.gguf"))
    random_text(Path("text.txt"), 700)


@pytest.fixture
def release(ggufkit):
    """Returns the models by their types."""

    def run(types, *options, source="Tiny-F16.gguf", folder=OUT, **more):
        report = ggufkit.json("release", source, folder, *(["--types", types] if types else []), *options, **more)
        assert report["finished"]
        assert_whole(Path(folder))
        return {file["type"]: file for file in report["files"]}

    return run


def column(models, name):
    return [model[name] for model in models.values()]


def assert_as_new(release, types, *options, **more):
    release(types, *options, folder="fresh", **more)
    assert uploaded(OUT) == uploaded(Path("fresh"))
    shutil.rmtree("fresh")


def test_the_usual_mixes_have_the_bytes_that_quantize_gives(ggufkit, release):
    models = release(None, *IMATRIX)
    assert (len(models), {"IQ2_M", "Q4_K_M", "Q4_K_L", "Q8_0"} <= models.keys()) == (25, True)
    ggufkit("quantize", "Tiny-F16.gguf", "{type}.gguf", ",".join(models), "--imatrix", OUT / "Tiny-imatrix.gguf")
    for kind, model in models.items():
        assert (model["file"], model["kld"], model["reused"]) == (f"Tiny-{kind}.gguf", None, False)
        assert (OUT / model["file"]).read_bytes() == Path(f"{kind}.gguf").read_bytes()
        assert model["bytes"] == Path(f"{kind}.gguf").stat().st_size
    ggufkit("check", *OUT.glob("*.gguf"), "--deep", "--strict")
    Program(Path("sha256sum"))("--check", "--strict", "SHA256SUMS", cwd=OUT)


@pytest.mark.parametrize("tied", [False, True])
def test_a_large_form_is_its_mix_with_the_ends_that_llama_quantize_is_told_to_give(ggufkit, peer, tied):
    make_model(Llama(ffn=256, layers=8, tied=tied)).write(Path("in.gguf"))
    ggufkit("quantize", "in.gguf", "{type}.gguf", ",".join(LARGE_ENDS))
    for name, base in LARGE_ENDS.items():
        peer("llama-quantize", "--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0", "in.gguf", "p", base)
        assert types_in(Path(f"{name}.gguf")) == types_in(Path("p"))
        assert len({gguf.GGUFReader(f).fields["general.file_type"].contents() for f in (f"{name}.gguf", "p")}) == 1


def test_sizes_and_bit_rates_are_the_targets_of_quantize(ggufkit, release):
    models = release("q4_k, 600 kb,3.5BPW", *IMATRIX)
    assert list(models) == ["Q4_K_M", "600KB", "3.5bpw"]
    for kind, *target in ("600KB", "--target-size", "600KB"), ("3.5bpw", "--target-bpw", 3.5):
        ggufkit("quantize", "Tiny-F16.gguf", kind, *target, "--imatrix", OUT / "Tiny-imatrix.gguf")
        assert (OUT / models[kind]["file"]).read_bytes() == Path(kind).read_bytes()


def test_only_a_model_past_the_limit_is_split_and_gets_a_folder(ggufkit, peer, release):
    models = release("Q2_K,Q8_0,7bpw", *IMATRIX, "--split-max-size", "700K")
    assert column(models, "file") == [
        "Tiny-Q2_K.gguf",
        "Tiny-Q8_0/Tiny-Q8_0-00001-of-00002.gguf",
        "Tiny-7bpw/Tiny-7bpw-00001-of-00002.gguf",
    ]
    assert max(path.stat().st_size for path in OUT.rglob("Tiny-*.gguf")) <= 700_000
    peer.load(OUT / models["Q8_0"]["file"])
    assert column(release("Q2_K,Q8_0", *IMATRIX, "--force"), "shards") == [1, 1, 1]
    assert not (OUT / "Tiny-Q8_0").exists()


# ---- Doing only what is missing ----


def test_a_second_run_writes_nothing(release):
    release("Q4_K_M,5bpw", *IMATRIX)
    times = {path: path.stat().st_ctime_ns for path in OUT.rglob("*") if path.is_file()}
    assert column(release("Q4_K_M,5bpw", *IMATRIX), "reused") == [True, True]
    assert {path: path.stat().st_ctime_ns for path in OUT.rglob("*") if path.is_file()} == times


def test_a_copied_folder_and_a_touched_source_are_kept(release):
    release("Q4_K_M", *IMATRIX)
    shutil.copytree(OUT, "copy")
    Path("Tiny-F16.gguf").touch()
    Path("imatrix.gguf").touch()
    assert column(release("Q4_K_M", *IMATRIX, folder="copy"), "reused") == [True]


def test_one_more_type_encodes_only_the_tensors_that_no_file_has(release):
    release("Q4_K_M", *IMATRIX)
    models = release("Q4_K_L", *IMATRIX)
    assert [(kind, m["reused"], m["encoded_tensors"]) for kind, m in models.items()] == [
        ("Q4_K_L", False, 2),
        ("Q4_K_M", True, 0),
    ]
    assert_as_new(release, "Q4_K_M,Q4_K_L", *IMATRIX)
    (OUT / "Tiny-Q4_K_M.gguf").unlink()
    assert list(release("Q4_K_L", *IMATRIX)) == ["Q4_K_L"]


def test_a_target_does_not_copy_the_logits_matrix_of_a_mix(release):
    release("Q6_K,6.7bpw", *IMATRIX, "--tensor-type", "^output=q4_k")
    assert bytes_in(OUT / "Tiny-6.7bpw.gguf")["output.weight"] != bytes_in(OUT / "Tiny-Q6_K.gguf")["output.weight"]


def test_a_change_of_recipe_encodes_only_what_it_changes(release):
    release("Q4_0,Q5_K_S", *IMATRIX)
    Path("recipe.txt").write_text("blk.1.ffn_up=q4_0\n")
    models = release("Q4_0,Q5_K_S", *IMATRIX, "--recipe", "recipe.txt", "--tensor-type", "blk.0.attn_q=q4_0")
    assert (column(models, "reused"), column(models, "encoded_tensors")) == ([True, False], [0, 0])
    Path("recipe.txt").write_text("attn_k=q5_1\n")
    assert column(release("Q4_0,Q5_K_S", *IMATRIX, "--recipe", "recipe.txt"), "encoded_tensors") == [2, 4]
    assert_as_new(release, "Q4_0,Q5_K_S", *IMATRIX, "--recipe", "recipe.txt")


def test_a_change_of_keys_encodes_nothing_and_measures_only_if_it_computes(ggufkit, peer, release):
    request = ["Q4_0", "--eval", "text.txt", *RUN]
    first = release(*request)["Q4_0"]
    calibration = (OUT / WORK / "calibration.gguf").stat().st_ctime_ns
    ggufkit("edit", "Tiny-F16.gguf", "edited.gguf", "--set", "tokenizer.chat_template={{ messages }}")
    second = release(*request, "--override-kv", "general.name=str:New", source="edited.gguf")["Q4_0"]
    assert second == first | {"encoded_tensors": 0, "bytes": second["bytes"]}
    assert gguf.GGUFReader(OUT / first["file"]).fields["tokenizer.chat_template"].contents() == "{{ messages }}"
    third = release(*request, "--override-kv", "llama.rope.freq_base=float:50")["Q4_0"]
    assert (third["encoded_tensors"], third["kld"] > first["kld"]) == (0, True)
    assert (OUT / WORK / "calibration.gguf").stat().st_ctime_ns == calibration


def test_a_source_that_computes_differently_is_calibrated_again(ggufkit, peer, release):
    release("Q4_0", *RUN)
    ggufkit("edit", "Tiny-F16.gguf", "--in-place", "--set", "llama.context_length=256")
    assert column(release("Q4_0", *RUN), "encoded_tensors") == [0]
    ggufkit("edit", "Tiny-F16.gguf", "--in-place", "--set", "llama.attention.layer_norm_rms_epsilon=0.01")
    assert column(release("Q4_0", *RUN), "encoded_tensors") == [16]
    assert_as_new(release, "Q4_0", *RUN)


@pytest.mark.parametrize("change", ["weights", "imatrix", "effort"])
def test_whatever_changes_the_bytes_is_noticed(release, change):
    first = release("Q4_0", *IMATRIX)["Q4_0"]
    if change == "weights":
        raw = bytearray(SOURCE.pack())
        raw[-4001] ^= 0x80
        Path("Tiny-F16.gguf").write_bytes(raw)
    make_imatrix(SOURCE, seed=change == "imatrix").write(Path("imatrix.gguf"))
    options = [*IMATRIX, "--effort", "fast" if change == "effort" else "default"]
    assert release("Q4_0", *options)["Q4_0"] == first
    assert_as_new(release, "Q4_0", *options)


@pytest.mark.parametrize("name", ["Tiny-Q4_0.gguf", "Tiny-imatrix.gguf", "SHA256SUMS"])
def test_a_damaged_file_is_made_again_and_lends_no_tensor(release, name):
    release("Q4_0", *IMATRIX)
    raw = bytearray((OUT / name).read_bytes())
    raw[-40] ^= 1
    (OUT / name).write_bytes(raw)
    options = [*IMATRIX, "--override-kv", "a=int:1"]
    release("Q4_0", *options)
    assert_as_new(release, "Q4_0", *options)


# ---- Running the model ----


def test_the_card_has_the_divergence_that_llama_perplexity_finds(ggufkit, peer, release):
    models = release("Q2_K,Q4_0", *IMATRIX, "--eval", "text.txt", "--context", 128)
    options = ["-c", 128, "-b", 128, "-t", 1, "--kl-divergence-base", "logits"]
    peer("llama-perplexity", "-m", "Tiny-F16.gguf", "-f", "text.txt", *options)
    for kind, row in card_rows(OUT).items():
        wanted = float(re.search(r"Mean +KLD: +(\S+)", peer.comparison(OUT / models[kind]["file"], *options))[1])
        assert float(row["KL divergence"].split()[0]) == pytest.approx(wanted, rel=0.02)
        assert models[kind]["kld"] == pytest.approx(wanted, rel=0.02)
    assert "Q2_K" in (OUT / "divergence.svg").read_text()
    (warning,) = ggufkit.json("release", "Tiny-F16.gguf", OUT, "--types", "Q2_K", *IMATRIX)["warnings"]
    assert ("--eval" in warning, (OUT / "divergence.svg").exists()) == (True, False)


def test_the_source_is_calibrated_and_measured_once(ggufkit, peer, release):
    options = ["--calibration", "text.txt", "--eval", "text.txt", "--context", 64, "--threads", 1]
    release("Q4_0", *options)
    kept = {path: path.stat().st_mtime_ns for path in (OUT / WORK).glob("[cp][ar][le]*[!n]")}
    assert len(kept) == 2
    models = release("Q4_0,Q4_1,5bpw", *options)
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert_as_new(release, "Q4_0,Q4_1,5bpw", *options)
    ggufkit(
        "quantize", "Tiny-F16.gguf", "fed.gguf", "Q4_1", "--calibration", OUT / WORK / "calibration.gguf", *RUN[-2:]
    )
    assert bytes_in(OUT / "Tiny-Q4_1.gguf") == bytes_in(Path("fed.gguf"))
    assert models["Q4_1"]["kld"] == ggufkit.json("eval", "Tiny-F16.gguf", "fed.gguf", *options[3:])["kld"]
    assert not any(name.endswith(".in_cov") for name in types_in(OUT / "Tiny-imatrix.gguf"))
    (OUT / WORK / "calibration.gguf").unlink()
    assert all(column(release("Q4_0", *options), "reused"))
    assert not (OUT / WORK / "calibration.gguf").exists()


def test_by_default_the_model_is_calibrated_if_a_type_gains(peer, release):
    release("Q8_0")
    assert not (OUT / "Tiny-imatrix.gguf").exists()
    assert column(release("Q8_0,IQ2_M", *RUN), "reused") == [True, False]
    peer("llama-quantize", "--imatrix", OUT / "Tiny-imatrix.gguf", "Tiny-F16.gguf", "peer.gguf", "Q4_0")
    assert "IQ2_M" not in release(None, "--no-imatrix", folder="plain")


def test_without_libllama_it_says_what_else_would_do(ggufkit, tmp_path, release):
    env = {"GGUFKIT_LLAMA_MODULE": "absent.so"}
    refuses(
        ggufkit, tmp_path, ["Tiny-F16.gguf", OUT], "--imatrix", "--no-imatrix", "absent", command="release", env=env
    )
    release("Q4_0", *IMATRIX, env=env)


def test_a_text_that_is_too_short_is_refused_before_any_model_is_made(ggufkit, peer):
    Path("short.txt").write_text("abc")
    assert "too short" in ggufkit("release", "Tiny-F16.gguf", OUT, *IMATRIX, "--eval", "short.txt", status=2).stderr
    assert uploaded(OUT) == {}


# ---- Sources, and the card ----


def test_a_checkpoint_on_the_hub_gets_its_licence_and_commit_and_a_command_that_reproduces_it(ggufkit, release):
    folder = make_checkpoint(hidden_size=256, intermediate_size=256).write(Path("checkpoint").resolve())
    (folder / "README.md").write_text("---\nlicense: Apache-2.0\nlicense_link: LICENSE\nlanguage: [en, 'no']\n---\n")
    options = ["--no-imatrix", "--repository", "me/Small-GGUF", "--override-kv", "general.url=str:it's $HOME"]
    with serve(folder) as server:
        headers = {"X-Repo-Commit": COMMIT, "ETag": None}
        server.script = lambda asked: Reply(file=folder / asked.path.rpartition("/")[2], headers=headers)
        release("Q4_K_M,Q8_0", *options, source="hf://owner/Small-bf16", env=server.env())
        server.log.clear()
        assert all(column(release("Q8_0", *options, source="hf://owner/Small-bf16", env=server.env()), "reused"))
        assert server.sent < (folder / "model.safetensors").stat().st_size / 2

        card = ModelCard.load(OUT / "README.md")
        (command,) = re.findall(r"(?s)ggufkit release .*?(?=```)", card.text)
        assert f"hf://owner/Small-bf16@{COMMIT} " in command
        Program(Path("sh"))("-c", f"{ggufkit.path.parent}/{command}", env=server.env())
        ggufkit("convert", "hf://owner/Small-bf16", "direct.gguf", "Q4_K_M", *options[3:], env=server.env())
    assert uploaded(Path("Small-GGUF")) == uploaded(OUT)
    assert bytes_in(OUT / "Small-Q4_K_M.gguf") == bytes_in(Path("direct.gguf"))
    data = card.data
    assert (data.license, data.base_model, data.language) == ("apache-2.0", "owner/Small-bf16", ["en", "no"])
    assert data.license_link.endswith(f"/owner/Small-bf16/blob/{COMMIT}/LICENSE")
    assert "llama-server -hf me/Small-GGUF:Q4_K_M" in card.text


def test_the_card_knows_a_snapshot_of_the_hub_an_overridden_licence_and_an_embedder(release):
    folder = make_checkpoint().write(Path("hub/models--owner--Small/snapshots", COMMIT))
    overrides = ["--override-kv", "general.license=str:mit", "--override-kv", "llama.pooling_type=int:1"]
    release("Q8_0", *overrides, source=f"{folder}/")
    card = ModelCard.load(OUT / "README.md")
    assert (card.data.license, card.data.base_model) == ("mit", "owner/Small")
    assert f"release hf://owner/Small@{COMMIT} " in card.text
    assert (":Q8_0 --embeddings" in card.text, "ollama run" in card.text) == (True, False)


def test_a_new_template_in_a_checkpoint_encodes_nothing(release):
    folder = make_checkpoint(hidden_size=256, intermediate_size=256).write(Path("Small"))
    release("Q4_0", "--no-imatrix", source=folder)
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    model = release("Q4_0", "--no-imatrix", source=folder)["Q4_0"]
    assert (model["reused"], model["encoded_tensors"]) == (False, 0)
    assert_as_new(release, "Q4_0", "--no-imatrix", source=folder)
    (OUT / WORK / "source.gguf").unlink()
    assert column(release("Q4_0", "--no-imatrix", source=folder), "reused") == [True]
    assert column(release("Q4_0,Q5_0", "--no-imatrix", source=folder), "reused") == [True, False]


def test_the_projector_is_that_of_convert_and_must_fit(ggufkit, release):
    folder = write_recorded("idefics3", record_of("idefics3"), Path("Eyes"))
    report = ggufkit.json("release", folder, OUT, "--types", "Q8_0")
    ggufkit("convert", folder, "projector.gguf", "--mmproj")
    assert (report["projector"], "alone" in str(report["warnings"])) == ("mmproj-Eyes-BF16.gguf", False)
    assert (OUT / report["projector"]).read_bytes() == Path("projector.gguf").read_bytes()
    assert_whole(OUT)
    misfit = ["Tiny-F16.gguf", "other", "--types", "Q8_0", "--mmproj", "projector.gguf"]
    assert "fails its check" in ggufkit("release", *misfit, status=2).stderr
    assert uploaded(Path("other")) == {}


@pytest.mark.parametrize("form", ["dat", "covariance"])
def test_the_published_imatrix_gives_the_same_models(ggufkit, release, form):
    imatrix = make_imatrix(SOURCE)
    Path("given").write_bytes(pack_dat(imatrix) if form == "dat" else with_covariance(imatrix).pack())
    release("Q4_0", "--imatrix", "given")
    ggufkit("quantize", "Tiny-F16.gguf", "direct.gguf", "Q4_0", "--imatrix", "given")
    assert bytes_in(OUT / "Tiny-Q4_0.gguf") == bytes_in(Path("direct.gguf"))
    assert column(release("Q4_0", "--imatrix", OUT / "Tiny-imatrix.gguf"), "reused") == [True]


def test_no_path_and_no_markup_reaches_an_upload(peer, release, tmp_path):
    attack = "<script>x</script> | [a](b)\n# c\n```\x1b[0m: d"
    source = make_model(Llama(ffn=256)).set("general.license", Kind.STRING, attack)
    source.set("general.languages", Kind.ARRAY, Array(Kind.STRING, [attack, "en"])).write(tmp_path / "<b>a.gguf")
    datasets = Array(Kind.STRING, [str(tmp_path / "text.txt")])
    make_imatrix(source).set("imatrix.datasets", Kind.ARRAY, datasets).write(Path("imatrix.gguf"))
    Path("recipe.txt").write_text("attn_k=q5_1\n")
    options = [tmp_path / "imatrix.gguf", "--eval", tmp_path / "text.txt", "--recipe", tmp_path / "recipe.txt", *RUN]
    release("Q4_0", "--imatrix", *options, "--override-kv", "a=str:\n```\n<i>", source=tmp_path / "<b>a.gguf")
    assert [name for name in uploaded(OUT) if tmp_path.name.encode() in (OUT / name).read_bytes()] == []
    card = ModelCard.load(OUT / "README.md")
    assert card.data.to_dict() == {"license": "other", "language": ["en"], "tags": ["gguf"]}
    prose = re.sub(r"(?ms)^```.*?^```", "", card.text)
    assert re.findall(r"<|\x1b|\[a\]|\n# c|```", prose) == []


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("Llama-3.2-1B.Q8_0.gguf", "Llama-3.2-1B"),
        ("a-q4_0-unquantized-fp16.gguf", "a-unquantized"),
        ("my imatrix  mtp.gguf", "my-Imatrix-Mtp"),
        ("..f16.gguf", "model"),
    ],
)
def test_a_name_holds_nothing_that_llama_cpp_would_misread(ggufkit, file, name):
    (planned,) = ggufkit.json("release", SOURCE.write(Path(file)), OUT, "--types", "Q8_0", "--dry-run")["files"]
    assert (planned["file"], OUT.exists()) == (f"{name}-Q8_0.gguf", False)


@pytest.mark.full
def test_llama_cpp_finds_each_type_by_its_tag(current, release, tmp_path):
    repository = tmp_path / "hub/models--me--model"
    folder = repository / "snapshots" / COMMIT
    models = release("Q6_K_L,Q6_K,Q4_K_M,Q8_0,3.5bpw", *IMATRIX, "--split-max-size", "1M", folder=folder)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    for kind, model in models.items():
        options = ["-hf", f"me/model:{kind}", "--offline", "-n", 1, "-p", "a", "-no-cnv", "-v"]
        log = current("llama-completion", *options, env={"HF_HUB_CACHE": str(tmp_path / "hub")}).stderr
        assert f"tensors from {folder / model['file']}" in log


def test_it_says_first_what_it_needs(ggufkit):
    forecast = ggufkit.json("release", "Tiny-F16.gguf", OUT, *IMATRIX, "--dry-run")
    said = ggufkit("release", "Tiny-F16.gguf", OUT, *IMATRIX).stderr
    assert re.match(r"This needs about [\d.]+ MiB of disk, and about \d+ seconds?\.", said)
    assert forecast["estimated_bytes"] == pytest.approx(sum(map(len, contents(OUT).values())), rel=0.05)
    assert ggufkit.json("release", "Tiny-F16.gguf", OUT, *IMATRIX, "--dry-run")["estimated_bytes"] == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--types Q4_K_X", "'Q4_K_X' is not a mix"),
        ("--types Q4_0,", "'' is not a mix"),
        ("--types 0bpw", "is not a mix"),
        ("--types Q4_0,12KB", "no target can be"),
        ("--types ../5G", "is not a mix"),
        ("--types Q4_K,q4_k_m", "twice"),
        (f"--types {','.join(f'{n}G' for n in range(1, 130))}", "at most 128"),
        ("--no-imatrix --imatrix imatrix.gguf", "cannot go with"),
        ("--no-imatrix --types IQ2_M", "IQ2_M needs"),
        ("--imatrix text.txt", "text.txt"),
        ("--eval absent.txt", "absent.txt"),
        ("--tensor-type nothing=q8_0", "matches no tensor"),
        ("--model-name a/b", "'a-b' would do"),
        ("--repository a;b", "OWNER/NAME"),
        ("--set-config a=1", "no checkpoint"),
        ("--memory 1G", "no effect"),
        ("--part 3/2", "K/N"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_request_is_refused_at_once(ggufkit, tmp_path, options, words):
    refuses(ggufkit, tmp_path, ["Tiny-F16.gguf", OUT, *options.split(), "--json"], words, command="release")
    assert not OUT.exists()
