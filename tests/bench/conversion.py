"""The time and memory of `convert`, against a copy of the checkpoint's weights."""

import shutil
from pathlib import Path

from support.checkpoints import config_of, shapes_of, write_large

from .common import Bench, print_table
from .files import MEMORY_LIMIT, MIB, cost_of, median

RUNS = 5
DECODER = {"vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32}
EXPERTS = {"num_experts": 32, "moe_intermediate_size": 768, "head_dim": 64}
JOBS = [  # a name, the configuration, the stored type, and the most time as a multiple of cp's
    ("Llama, BF16", config_of("llama", **DECODER, num_hidden_layers=8, num_key_value_heads=8), "BF16", 2),
    ("Qwen3 experts, BF16", config_of("qwen3_moe", **DECODER, **EXPERTS), "BF16", 2),
    ("GPT-2, F32", config_of("gpt2", vocab_size=50257, n_embd=1024, n_layer=16, n_head=16), "F32", 2),
]
MANY_EXPERTS = {"num_experts": 256, "num_experts_per_tok": 8, "num_hidden_layers": 6, "head_dim": 64}
CONVERTER = """
import sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py", sys.argv[2]]
from support.quantized_peers import run_converter
run_converter("convert_hf_to_gguf", *sys.argv[3:])
"""


def measure_convert(bench: Bench) -> None:
    """`convert` syncs its output, and cp does not, so cp is timed both ways. The input is in the page cache."""
    out = bench.scratch / "out.gguf"
    rows, verdicts = [], []
    for name, config, dtype, target in JOBS:
        folder = write_large(bench.scratch / "checkpoint", config, shapes_of(config), dtype)
        weights = folder / "model.safetensors"
        commands = [
            [bench.ggufkit, "convert", folder, out, "F16", "--threads", bench.threads, "--backend", "cpu"],
            ["cp", "--reflink=never", weights, out],
        ]
        turns = [[cost_of(bench, out, *command) for command in commands] for _ in range(RUNS)]
        ours, copy = (median(list(costs)) for costs in zip(*turns, strict=True))
        ratio = ours.synced / copy.synced
        rows.append([name, f"{weights.stat().st_size / 1e6:.0f} MB", f"{ours.synced:.2f} s", f"{copy.synced:.2f} s"])
        rows[-1] += [
            f"{ratio:.2f}",
            f"{copy.seconds:.2f} s",
            f"{ours.seconds / copy.seconds:.2f}",
            f"{ours.memory / MIB:.0f} MiB",
        ]
        verdicts.append((ours.seconds <= target * copy.seconds, f"{name} to F16 in at most {target} times cp's time"))
        verdicts.append((ours.memory <= MEMORY_LIMIT, f"{name} in at most {MEMORY_LIMIT // MIB} MiB"))
        shutil.rmtree(folder)
    header = ["Checkpoint", "Size", "convert", "cp and sync", "Ratio", "cp alone", "Ratio", "Memory"]
    print_table(f"Converting to F16: {bench.threads} threads", header, rows)
    for verdict in verdicts:
        bench.expect(*verdict)


def measure_experts(bench: Bench) -> None:
    """A checkpoint with a tensor for each matrix of each expert, as published ones have. Each time includes a sync."""
    width = max(round(bench.gigabytes * 51.2 / 32), 1) * 32
    config = config_of("qwen3_moe", **DECODER, **MANY_EXPERTS, moe_intermediate_size=width, rms_norm_eps=1e-6)
    config["architectures"] = ["Qwen3MoeForCausalLM"]
    folder = write_large(bench.scratch / "checkpoint", config, shapes_of(config), "BF16")
    weights, out = folder / "model.safetensors", bench.scratch / "out.gguf"
    options = ["--threads", bench.threads, "--backend", "cpu"]
    commands: dict[str, list[object]] = {
        "cp": ["cp", "--reflink=never", weights, out],
        "convert": [bench.ggufkit, "convert", folder, out, *options],
        "convert to F16": [bench.ggufkit, "convert", folder, out, "F16", *options],
    }
    turns = [[cost_of(bench, out, *command) for command in commands.values()] for _ in range(3)]
    costs = {name: median(list(own)) for name, own in zip(commands, zip(*turns, strict=True), strict=True)}
    python, source = bench.cache / "torch/bin/python", bench.cache / "current/source"
    if python.is_file() and source.is_dir():
        script = [python, "-c", CONVERTER, source, Path(__file__).parents[1], folder, "--outtype", "bf16"]
        costs["llama.cpp's converter, once"] = cost_of(bench, out, *script, "--outfile", out)
    else:
        print("llama.cpp's converter is not measured: run ./dev setup --full")
    copy = costs["cp"].synced
    rows = [
        [name, f"{c.synced:.1f} s", f"{c.synced / copy:.2f}", f"{c.memory / MIB:.0f} MiB"] for name, c in costs.items()
    ]
    title = f"Converting {weights.stat().st_size / 1e9:.1f} GB of BF16 with 256 experts: {bench.threads} threads"
    print_table(title, ["Command", "Time", "Ratio", "Memory"], rows)
    for name in "convert", "convert to F16":
        bench.expect(costs[name].synced <= 1.5 * copy, f"{name} in at most 1.5 times the time of cp and a sync")
        bench.expect(costs[name].memory < 128 * MIB, f"{name} in under 128 MiB")
    shutil.rmtree(folder)
