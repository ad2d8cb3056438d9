"""The bytes of every encoder and of every family's conversion are pinned in digests.json.

A change that is meant to alter them raises the version, says so in the changelog, and runs
`GGUFKIT_WRITE_DIGESTS=1 ./dev test -n0 -k test_digests`.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.checkpoints import CONFIGS, make_checkpoint, to_fp8
from support.container import BF16, Gguf, Tensor
from support.embedders import write_examples
from support.models import make_imatrix
from support.outputs import TOLERANCE

PINNED = Path(__file__).with_name("digests.json")
TYPES = sorted({*TOLERANCE, "Q2_0", "F8_E4M3"} - {"F32"})
NEED_IMPORTANCE = {"IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ1_M", "IQ2_S", "IQ3_XXS"}
ORIGINAL = {"original_max_position_embeddings": 64}
ROPES = {
    "linear": {"rope_type": "linear", "factor": 4.0},
    "llama3": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"rope_type": "yarn", "factor": 4.0, **ORIGINAL},
}


def assert_pinned(group, outputs):
    digests = {name: hashlib.sha256(raw).hexdigest()[:16] for name, raw in outputs.items()}
    pinned = json.loads(PINNED.read_text())
    if os.environ.get("GGUFKIT_WRITE_DIGESTS"):
        pinned[group] = digests
        PINNED.write_text(json.dumps(pinned, indent=1, sort_keys=True) + "\n")
    assert digests == pinned[group]


@pytest.mark.parametrize("effort", ["fast", "default", "best"])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_encoders(ggufkit, tmp_path, effort, weighted):
    """Each type gets ordinary rows, rows with outliers, constant rows, and rows on a 4-bit grid."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((24, 512), np.float32) / 16
    weights[12:18, ::37] *= 20
    weights[18:20] = [[0.25], [0]]
    weights[20:] = rng.integers(-7, 8, (4, 512)) * np.float32(0.0123)
    types = [name for name in TYPES if weighted or name not in NEED_IMPORTANCE]
    model = Gguf(tensors=[Tensor.of(f"blk.{i}.ffn_up.weight", weights, BF16) for i in range(len(types))])
    options = [f"--tensor-type=^blk\\.{i}\\.={name}" for i, name in enumerate(types)]
    if weighted:
        options += ["--imatrix", make_imatrix(model).write(tmp_path / "imatrix.gguf")]
    out = tmp_path / "out.gguf"
    plan = ggufkit.json("quantize", model.write(tmp_path / "in.gguf"), out, "Q8_0", "--effort", effort, *options)
    blocks = {t["type"]: out.read_bytes()[t["offset"] : t["offset"] + t["bytes"]] for t in plan["tensors"]}
    assert sorted(blocks) == types
    group = f"encoders {effort} {'weighted' if weighted else 'plain'}"
    assert_pinned(group, blocks)


def test_conversions(ggufkit, tmp_path):
    checkpoints = {kind: make_checkpoint(kind) for kind in CONFIGS}
    checkpoints |= {f"llama-{name}": make_checkpoint("llama", "F16", rope_scaling=rope) for name, rope in ROPES.items()}
    factors = {"type": "longrope", "long_factor": [1.5] * 8, "short_factor": [1] * 8}
    checkpoints["phi3-longrope"] = make_checkpoint("phi3", "F32", rope_scaling=factors, **ORIGINAL)
    checkpoints["qwen3_moe-stacked"] = make_checkpoint("qwen3_moe").stack_experts()
    to_fp8(checkpoints.setdefault("llama-fp8", make_checkpoint()), [24, 40])
    for name, checkpoint in checkpoints.items():
        checkpoint.write(tmp_path / name, shards=1 + len(name) % 2)
    write_examples(tmp_path)

    outputs = {}
    for folder in sorted(tmp_path.iterdir()):
        ggufkit("convert", folder, tmp_path / "out.gguf", "--force")
        outputs[folder.name] = (tmp_path / "out.gguf").read_bytes()
    assert_pinned("conversions", outputs)
