"""Where what ggufkit knows differs from a llama.cpp tree and its build. Each difference is a line of text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from support.container import F16, F32, Array, Gguf, Kind, Tensor
from support.programs import Program

from .damage import LAYER
from .headers import architecture_of, with_key, with_tensor, write, zeros
from .judges import ONLY_LOADED, Judges, Upstream
from .ours import UNLOADABLE

OUR_PRE_TOKENIZERS = Path(__file__).parents[2] / "libgguf/check/model_tokenizer.c"
QUANTIZED = re.compile(r"^\[ *\d+/ *\d+\] (\S+) +- .*\(\w+\)$", re.MULTILINE)
ALWAYS_KEPT = "ple_norm_"  # llama-quantize quantizes these, and llama.cpp then aborts
COUNTS = (Kind.U32, Kind.BOOL)
NO_SIZE = re.compile(r"rope\.(scal|freq|section)|pooling|classifier|epsilon|expert_group|decision\.labels")
MAY_BE_NONE = re.compile(r"(?<!dimension_)count|rank|layer|feed_forward|latent|window")
WRONG = Array(Kind.F64, [1.0])  # llama.cpp reads no key as this

# The differences that are meant, as a model's name and the start of a line.
MEANT = (
    # llama.cpp runs these, and computes nonsense.
    "glm-dsa-moe: drop blk.0.indexer.k_norm.",
    "rwkv6: retype blk.0.time_mix_first.weight to F16",
    # The files are sound. llama.cpp's graph reshapes a strided view, and aborts.
    "jina-bert-v2: add blk.0.attn_qkv.weight",
    "mpt-dense: add blk.0.attn_q_norm.weight",
    "sensenova_u1: add blk.0.attn_qkv.weight",
)

# ---- The tree's tables ----


def only_in_one(kind: str, theirs: Iterable[str], ours: Iterable[str]) -> Iterator[str]:
    their_names, our_names = set(theirs), set(ours)
    assert their_names, f"no {kind} was found in llama.cpp's source: has it moved?"
    for name in sorted(their_names ^ our_names):
        yield f"{kind} {name}: only {'llama.cpp' if name in their_names else 'ggufkit'} has it"


def architectures(upstream: Upstream, ours: Iterable[str], models: Iterable[Gguf]) -> Iterator[str]:
    theirs = re.findall(r'\{ *LLM_ARCH_\w+, *"([\w.-]+)"', upstream.text("src/llama-arch.cpp"))
    yield from only_in_one("architecture", theirs, ours)
    for name in sorted(set(theirs) - set(map(architecture_of, models)) - set(UNLOADABLE)):
        yield f"architecture {name}: it has no tiny model, so add its keys to tests/upstream/ours.py"


def tokenizers(upstream: Upstream, judges: Judges, model: Gguf) -> Iterator[str]:
    def is_known(key: str, name: str) -> bool:
        changed = with_key(with_key(model, "tokenizer.ggml.model", Kind.STRING, "gpt2"), key, Kind.STRING, name)
        return all(finding["rule"] != "unknown-tokenizer" for finding in judges.findings(changed, "warning"))

    source = upstream.text("src/llama-vocab.cpp")
    our_words = set(re.findall(r'"([\w.-]+)"', OUR_PRE_TOKENIZERS.read_text(encoding="utf-8")))
    for kind, key in ("tokenizer", "model"), ("pre-tokenizer", "pre"):
        theirs = set(re.findall(rf'tokenizer_{key} *== *"([^"]+)"', source))
        ours = [name for name in theirs | our_words if is_known(f"tokenizer.ggml.{key}", name)]
        yield from only_in_one(kind, theirs, ours)


def tensor_uses(upstream: Upstream) -> dict[str, set[tuple[str, str]]]:
    """Each tensor's class and operation. A few names have two, of which an architecture chooses one."""
    source = upstream.text("src/llama-arch.cpp")
    stems = dict(re.findall(r'\{ *LLM_TENSOR_(\w+), *"([^"]+)"', source))
    uses: dict[str, set[tuple[str, str]]] = {}
    for name, tensor_class, op in re.findall(
        r"\{ *LLM_TENSOR_(\w+), *\{ *LLM_TENSOR_LAYER_(\w+), *GGML_OP_(\w+)", source
    ):
        uses.setdefault(stems[name].replace("%d", "1") + ".weight", set()).add((tensor_class.lower(), op.lower()))
    assert uses, "LLM_TENSOR_INFOS was not found in llama.cpp's source: has it moved?"
    return uses


def classes(upstream: Upstream, judges: Judges, model: Gguf) -> Iterator[str]:
    """Each tensor is tried as a vector and as a matrix, since ggufkit guesses by the shape if it lacks the name."""
    uses = tensor_uses(upstream)
    found: dict[str, set[tuple[str, str]]] = {name: set() for name in uses}
    for shape in (32,), (32, 2):
        path = write(Gguf(model.keys, [zeros(name, shape) for name in uses]), judges.path)
        for tensor in judges.ggufkit.json("place", path, status=None)["tensors"]:
            if not tensor["copy"]:
                found[tensor["name"]].add((tensor["class"], tensor["op"]))
    for name, ours in found.items():
        if not ours or not ours <= uses[name]:
            yield f"tensor {name}: llama.cpp loads it as {sorted(uses[name])}, and ggufkit as {sorted(ours)}"


# ---- One model ----


def kept(upstream: Upstream, judges: Judges, model: Gguf) -> Iterator[str]:
    """Which tensors a quantizer leaves alone, of all that any architecture has."""
    names = {*tensor_uses(upstream), *(str(tensor.name) for tensor in model.tensors)}
    path = write(Gguf(model.keys, [zeros(name, (32, 2)) for name in sorted(names)]), judges.path)
    log = Program(upstream.programs / "llama-quantize")("--dry-run", "--pure", path, "Q8_0", errors="replace").stderr
    theirs = {name for name in QUANTIZED.findall(log) if ALWAYS_KEPT not in name}
    plan = judges.ggufkit.json("quantize", path, path.with_name("out.gguf"), "Q8_0", "--dry-run", "--no-check")
    ours = {tensor["name"] for tensor in plan["tensors"] if tensor["type"] != "F32"}
    for name in sorted(theirs ^ ours):
        yield f"{name}: only {'llama.cpp' if name in ours else 'ggufkit'} keeps its type"


def _compared(judges: Judges, what: str, model: Gguf) -> Iterator[str]:
    if how := judges.disagreement(model):
        yield f"{what}: {how}"


def _keys_read(judges: Judges, model: Gguf) -> list[str]:
    names = dict.fromkeys(judges.recall("load", model, "key")["key"])
    return [name for name in names if name != "general.architecture" and not name.startswith(("split.", "general.al"))]


def keys(judges: Judges, model: Gguf) -> Iterator[str]:
    """Which keys the loader reads, and which of those it needs."""
    read = _keys_read(judges, model)
    present = {str(key.name) for key in model.keys}
    ignored = model
    for name in present - {"general.architecture", *read}:
        ignored = with_key(ignored, name, Kind.ARRAY, WRONG)
    yield from _compared(judges, "retype the keys that are not read", ignored)

    spoilt = model  # one run shows most of the keys that check reads
    for name in read:
        spoilt = with_key(spoilt, name, Kind.ARRAY, WRONG)
    reported = {finding["key"] for finding in judges.findings(spoilt)}
    for name in read:
        if name not in reported:
            yield from _compared(judges, f"retype {name}", with_key(model, name, Kind.ARRAY, WRONG))
        if name in present:
            yield from _compared(judges, f"drop {name}", with_key(model, name))


def _one_of_each(model: Gguf) -> list[Tensor]:
    return list({(LAYER.sub("", str(t.name)), t.shape): t for t in reversed(model.tensors)}.values())[::-1]


def tensors(judges: Judges, model: Gguf) -> Iterator[str]:
    """Which tensors the model needs, which of those must be F32, and which others it may have. `check` judges a type
    by the tensor's operation, even where a graph loads the tensor and never reads it, so those are left out."""
    read = set(judges.recall("views:3", model, "reads")["reads"])
    for tensor in _one_of_each(model):
        name = str(tensor.name)
        yield from _compared(judges, f"drop {name}", with_tensor(model, name, None))
        halved = with_tensor(model, name, zeros(name, tensor.shape, F16))
        if tensor.type_id == F32 and name in read and architecture_of(model) not in ONLY_LOADED:
            yield from _compared(judges, f"retype {name} to F16", halved)
    absent = set(judges.recall("load", model, "asks")["asks"]) - {tensor.name for tensor in model.tensors}
    for name in {LAYER.sub("", name): name for name in sorted(absent, reverse=True)}.values():
        if added := judges.mended(with_tensor(model, name, zeros(name, (1,)))):
            yield from _compared(judges, f"add {name}", added)


def sizes(judges: Judges, model: Gguf) -> Iterator[str]:
    """Changes each count in turn, and has the loader make the tensors for it. In a tiny model many counts are equal,
    which would hide a shape that ggufkit works out from the wrong one."""
    present = {str(key.name): key for key in model.keys}
    usual, is_run = judges.made(model), architecture_of(model) not in ONLY_LOADED
    for name in _keys_read(judges, model):
        key = present.get(name)
        if not name.startswith(architecture_of(model)) or NO_SIZE.search(name) or (key and key.kind not in COUNTS):
            continue
        kind, old = (key.kind, key.value) if key else (Kind.U32, 0)
        values = [2 * old, *[0] * bool(MAY_BE_NONE.search(name))] if old else [96 if "length" in name else 1]
        for value in [not old] if kind == Kind.BOOL else values:
            changed = with_key(model, name, kind, value)
            made = judges.made(changed)
            # check need not foresee every odd size on which a graph aborts, so only its errors are followed up.
            if made and made != usual and judges.findings(Gguf(changed.keys, made)):
                mended = judges.mended(Gguf(changed.keys, made))
                if mended and any(is_run or error["tensor"] for error in judges.findings(mended)):
                    yield from _compared(judges, f"set {name} to {value}", mended)
