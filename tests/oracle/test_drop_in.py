"""Called by the name llama-quantize, the command takes that tool's arguments and gives its files."""

import shlex
import shutil

import gguf
import pytest

from support.container import write_shards
from support.models import Llama, make_imatrix, make_model
from support.outputs import ALL_MIXES, contents, keys_in, types_in

# Every command line of tools/quantize/README.md in llama.cpp 9222.
README = r"""
./models/mymodel/ggml-model-f16.gguf ./models/mymodel/ggml-model-Q4_K_M.gguf Q4_K_M
./models/mymodel/ggml-model-Q4_K_M.gguf ./models/mymodel/ggml-model-Q4_K_M-v2.gguf COPY
input-model-f32.gguf q4_k_m 8
--allow-requantize --leave-output-tensor --pure input-model-f32.gguf q4_k_m 8
--imatrix imatrix.gguf --include-weights attn_v --include-weights ffn_down input-model-f32.gguf q4_k_m 8
--imatrix imatrix.gguf --output-tensor-type q5_k --token-embedding-type q3_k --keep-split input-model-f32.gguf q4_k_m 8
--imatrix imatrix.gguf --tensor-type "\.(\d*[13579])\.attn_k=q5_k" --tensor-type "\.(\d*[02468])\.attn_q=q3_k" \
    input-model-f32.gguf q4_k_m 8
--imatrix imatrix.gguf --tensor-type attn_v=q5_k --tensor-type ffn_down=q5_k --prune-layers 20,21,22 \
    input-model-f32.gguf q4_k_m 8
--imatrix imatrix.gguf --override-kv qwen3moe.expert_used_count=int:16 --prune-layers 20,21,22 \
    input-model-f32.gguf pruned-model-f32.gguf copy 8
"""
OTHERS = r"""
small.gguf 15
./small.gguf q3_k -1
--output-tensor-type q4_0 --output-tensor-type q8_0 small.gguf 0 0
--keep-split --prune-layers 20 shards-00001-of-00003.gguf out.gguf Q4_K_M
shards-00001-of-00003.gguf merged 7
--tensor-type attn_q=q8_0 --tensor-type-file types.txt --tensor-type attn=q4_1 --tensor-type none=f16 small.gguf 2
--tensor-type attn_q=q8_0 --output-tensor-type q8_0 small.gguf BF16
--tensor-type attn_q=q8_0 --output-tensor-type q8_0 small.gguf COPY
--imatrix imatrix.gguf --exclude-weights blk small.gguf Q4_0
--imatrix imatrix.gguf --exclude-weights ffn --exclude-weights none --prune-layers 99 small.gguf Q5_0
--override-kv a=int:-3 --override-kv b=float:0.1 --override-kv c=bool:true --override-kv general.name=str:x small.gguf 7
"""


def lines(text):
    return text.replace("\\\n", "").strip().splitlines()


@pytest.fixture(scope="module")
def inputs(ggufkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    source = make_model(Llama(ffn=256, layers=24, dtype="F32"))
    for tensor in source.tensors:  # stunted, since the peer takes long over rows and does not count them
        if len(tensor.shape) == 2:
            tensor.shape, tensor.data.nbytes = (256, 4), 256 * 4 * 4
    source.write(folder / "input-model-f32.gguf")
    write_shards(source.split(3), folder / "shards")
    make_imatrix(source).write(folder / "imatrix.gguf")
    make_model(Llama(ffn=256, layers=1)).write(folder / "small.gguf")
    (folder / "types.txt").write_text("attn_[qk]=q5_0 ffn_up=q5_1\nffn=q8_0\n")
    (folder / "models/mymodel").mkdir(parents=True)
    shutil.copy(folder / "small.gguf", folder / "models/mymodel/ggml-model-f16.gguf")
    ggufkit("quantize", folder / "small.gguf", folder / "models/mymodel/ggml-model-Q4_K_M.gguf", "Q4_K_S")
    return folder


@pytest.fixture
def here(inputs, tmp_path):
    return shutil.copytree(inputs, tmp_path / "ours")


def describe(folder, inputs):
    """Each new or changed file's tensors, in order, and its keys, in any order."""
    before = {path.relative_to(inputs): raw for path, raw in contents(inputs).items()}
    changed = [path for path, raw in contents(folder).items() if raw != before.get(path.relative_to(folder))]
    return {path.relative_to(folder): (list(types_in(path).items()), dict(keys_in(path))) for path in changed}


@pytest.mark.parametrize("line", lines(README) + lines(OTHERS), ids=range(len(lines(README) + lines(OTHERS))))
def test_same_files_as_the_peer(drop_in, peer, inputs, here, tmp_path, line):
    there = shutil.copytree(inputs, tmp_path / "theirs")
    stunted = "input-model" in line or "shards" in line
    drop_in(*shlex.split(line), *["--no-check"] * stunted, cwd=here)
    peer("llama-quantize", *shlex.split(line), cwd=there)
    assert describe(here, inputs) == describe(there, inputs) != {}


def test_documented_exceptions(drop_in, here):
    drop_in("--pure", "--tensor-type", "attn_v=q8_0", "--imatrix", here / "imatrix.gguf", "small.gguf", 2, cwd=here)
    output = here / "ggml-model-Q4_0.gguf"
    assert types_in(output)["blk.0.attn_v.weight"] == "Q8_0"
    assert gguf.GGUFReader(output).fields["quantize.imatrix.file"].contents() == "imatrix.gguf"


def test_a_limit_on_memory_changes_nothing(drop_in, here):
    drop_in("small.gguf", "plain.gguf", "Q8_0", cwd=here)
    assert drop_in("--max-buffer-size", 64, "small.gguf", "limited.gguf", "Q8_0", cwd=here).stderr == ""
    assert (here / "limited.gguf").read_bytes() == (here / "plain.gguf").read_bytes()


def test_what_the_peer_passes_over_is_a_warning(drop_in, here):
    options = ["--tensor-type", "nothing=q8_0", "--prune-layers", 99, "--include-weights", "attn"]
    warnings = drop_in(*options, "--dry-run", "small.gguf", "IQ2_M", cwd=here).stderr
    assert all(words in warnings for words in ("nothing=q8_0", "layer 99", "--include-weights", "needs an importance"))
    assert "no effect with F16" in drop_in("--tensor-type", "attn=q8_0", "small.gguf", "F16", cwd=here).stderr


def test_dry_run_writes_nothing_and_needs_no_folder(drop_in, here):
    before = contents(here)
    assert "Would write" in drop_in("--dry-run", "small.gguf", "absent/out.gguf", "Q4_K", cwd=here).stdout
    assert contents(here) == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "too few arguments"),
        ("absent.gguf Q4_0", "absent.gguf"),
        ("small.gguf out.gguf", "not a type"),
        ("small.gguf out.gguf 4", "'4' is not a type"),
        ("small.gguf Q4_0 many", "threads"),
        ("small.gguf Q4_0 1 2", "unexpected argument"),
        ("small.gguf small.gguf Q4_0", "same file"),
        ("small.gguf IQ2_M", "--imatrix"),
        ("--max-buffer-size 0 small.gguf Q4_0", "--max-buffer-size"),
        ("--force small.gguf Q4_0", "see 'llama-quantize --help'"),
    ],
)
def test_failure_exits_1(drop_in, here, line, words):
    before = contents(here)
    assert words in drop_in(*line.split(), cwd=here, status=1).stderr
    assert contents(here) == before


def test_help_has_the_peers_types_and_numbers(drop_in, peer):
    def numbered(text):
        return {tuple(line.split()[:3]) for line in text.splitlines() if line.split()[1:2] == ["or"]}

    text = drop_in("--help").stdout
    assert text.startswith("Usage: llama-quantize ")
    added = numbered(text) ^ numbered(peer("llama-quantize", "--help", status=1).stdout)
    assert added - {("41", "or", "Q2_0")} == {("39", "or", "NVFP4"), ("42", "or", "F8_E4M3")}  # build 9222 lacks Q2_0
    assert set(ALL_MIXES) <= set(text.split())


@pytest.mark.parametrize("target_exists", [False, True])
def test_a_link_is_written_through(drop_in, here, target_exists):
    link, target = here / "models/link.gguf", here / "models/mymodel/target.gguf"
    link.symlink_to("mymodel/target.gguf")
    if target_exists:
        target.write_text("an earlier output")
    drop_in("small.gguf", "models/link.gguf", "Q8_0", cwd=here)
    assert (link.is_symlink(), types_in(target)["output.weight"]) == (True, "Q8_0")


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_replaced_files_keep_their_permissions(drop_in, here, mode):
    shards = [here / f"out-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    for path in shards:
        path.touch()
        path.chmod(mode)
    drop_in("--no-check", "--keep-split", "shards-00001-of-00003.gguf", "out.gguf", "Q8_0", cwd=here)
    assert [(path.read_bytes()[:4], path.stat().st_mode & 0o777) for path in shards] == [(b"GGUF", mode)] * 3
