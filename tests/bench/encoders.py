"""The speed of each encoder on one thread, against libggml's. encoders.c does the timing."""

import json

from .common import Bench, geometric_mean, print_table, run

PLAIN = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
CODEBOOK = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]

UNSEARCHED = ["Q8_0", "Q1_0"]

# The least speed-ups: of both geometric means, of a type that searches, and of any type.
MEANS = {"avx2": 40, "avx512": 50, "neon": 12}
SEARCHED, ANY_TYPE = 20, 8


def measure_encoders(bench: Bench) -> None:
    for device, mean_target in MEANS.items():
        program, cap = bench.build / "tests/bench/bench_encoders", {"GGUFKIT_CPU": device}
        if run(program, "--device", env=cap).strip() != device:
            print(f"This processor has no {device}, so that build is not measured.")
            continue
        results = {result["type"]: result for result in map(json.loads, run(program, env=cap).splitlines())}
        ratios = {name: result["ours"] / result["peer"] for name, result in results.items()}
        plain, codebook = (geometric_mean(ratios[name] for name in names) for names in (PLAIN, CODEBOOK))
        rows = [
            [name, f"{r['ours'] / 1e6:.0f}", f"{r['peer'] / 1e6:.1f}", f"{ratios[name]:.1f}x", f"{r['error']:.3f}"]
            for name in [*PLAIN, *CODEBOOK, *(name for name in results if name not in PLAIN + CODEBOOK)]
            for r in [results[name]]
        ]
        rows.append(["Geometric mean, Q4_0 to IQ4_XS", "", "", f"{plain:.1f}x", ""])
        rows.append(["Geometric mean, IQ1_S to IQ3_S", "", "", f"{codebook:.1f}x", ""])
        header = ["Type", "ggufkit, M weights/s", "libggml, M weights/s", "Speed-up", "Squared error, of libggml's"]
        print_table(f"Encoders: {device}, one thread", header, rows)
        bench.expect(min(plain, codebook) >= mean_target, f"both geometric means at least {mean_target}x")
        slow = [name for name, ratio in ratios.items() if ratio < (ANY_TYPE if name in UNSEARCHED else SEARCHED)]
        bench.expect(
            not slow, f"each type {SEARCHED}x, or {ANY_TYPE}x with no search (short: {' '.join(slow) or 'none'})"
        )
