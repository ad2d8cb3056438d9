"""The speed of each encoder on one thread, against libggml's. encoders.c does the timing."""

import json

from .common import Bench, geometric_mean, print_table, run

PLAIN = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
CODEBOOK = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]

# The least speed-ups: of Q2_K, Q4_K and Q5_K, and of the geometric mean over the plain types.
TARGETS = {"avx2": (20, 12), "avx512": (30, 18), "neon": (20, 12)}
ANY_TYPE, ANY_CODEBOOK, CODEBOOK_MEAN = 3, 4, 12


def measure_encoders(bench: Bench) -> None:
    for device, (k_target, mean_target) in TARGETS.items():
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
        slowest_k = min(ratios[name] for name in ("Q2_K", "Q4_K", "Q5_K"))
        bench.expect(slowest_k >= k_target, f"Q2_K, Q4_K and Q5_K at least {k_target}x")
        bench.expect(plain >= mean_target, f"Q4_0 to IQ4_XS at least {mean_target}x in geometric mean")
        bench.expect(min(ratios.values()) >= ANY_TYPE, f"every type at least {ANY_TYPE}x")
        bench.expect(min(ratios[name] for name in CODEBOOK) >= ANY_CODEBOOK, f"IQ1_S to IQ3_S at least {ANY_CODEBOOK}x")
        bench.expect(codebook >= CODEBOOK_MEAN, f"IQ1_S to IQ3_S at least {CODEBOOK_MEAN}x in geometric mean")
