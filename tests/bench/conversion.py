"""The time and memory of `convert`, against a copy of the checkpoint's weights."""

import shutil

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
