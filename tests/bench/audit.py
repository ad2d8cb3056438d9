"""How long the audits take: those that read headers on a large vocabulary, and `check --deep` on each core count."""

import itertools
import math
import os
import statistics
import string
from pathlib import Path

from support.container import F16, F32, Array, Hole, Kind, Tensor
from support.models import Llama, make_model, random_tensors

from .common import Bench, print_table, run
from .files import MODEL, seconds_of

# Tokens and tensors. Each pair has ten times the tensors in its second; in the last, no vocabulary hides their cost.
HEADERS = [(150_000, 2_000), (150_000, 20_000), (320, 460), (320, 4_600)]
HEADER_LIMIT = 0.05  # seconds
GROWTH_LIMIT = 12  # about ten times the time, for ten times the tensors
SORTING_LIMIT = 20  # the same for plans, which sort: n log n gives 13, and a square would give 100
LEAST_SPEEDUP = 1.3  # of two threads over one; with more, the memory's bandwidth decides


def write_header(path: Path, n_tokens: int, n_tensors: int) -> Path:
    """A Llama with a BPE vocabulary and a merge for nearly every token. Its weights are a hole in the file."""
    llama = Llama(width=64, ffn=64, layers=math.ceil(n_tensors / 9), vocab=n_tokens)
    model = make_model(Llama(width=64, ffn=64, layers=1))
    model.tensors = []
    for name, shape in llama.shapes():
        type_id, size = (F32, 4) if len(shape) == 1 else (F16, 2)
        model.tensors.append(Tensor(name, type_id, shape, Hole(size * math.prod(shape))))

    # Pairs and triples of syllables have the length of real tokens, and as there, some letters are not ASCII.
    syllables = [first + second for first in string.ascii_lowercase + "\u0120\u00e4" for second in ("a", "er", "ion")]
    pieces = itertools.chain.from_iterable(itertools.product(syllables, repeat=n) for n in (1, 2, 3))
    words = list(itertools.islice(pieces, n_tokens))
    merges = [f"{''.join(word[:-1])} {word[-1]}" for word in words if len(word) > 1]
    model.keys = [key for key in model.keys if key.name != "tokenizer.ggml.scores"]
    model.set("llama.block_count", Kind.U32, llama.layers)
    model.set("tokenizer.ggml.model", Kind.STRING, "gpt2").set("tokenizer.ggml.pre", Kind.STRING, "qwen2")
    model.set("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, ["".join(word) for word in words]))
    model.set("tokenizer.ggml.token_type", Kind.ARRAY, Array(Kind.I32, [1] * n_tokens))
    return model.set("tokenizer.ggml.merges", Kind.ARRAY, Array(Kind.STRING, merges)).write(path)


def median_seconds(*command: object) -> float:
    run(*command)  # brings the file into the page cache
    return statistics.median(seconds_of(*command) for _ in range(11))


def measure_headers(bench: Bench) -> None:
    paths = [write_header(bench.scratch / f"header-{n}.gguf", *sizes) for n, sizes in enumerate(HEADERS)]
    policy = bench.scratch / "policy"  # 20,000 tensors take more than llama.cpp's 512 layers
    policy.write_text("version = 1\nrule.bad-hyperparameter = note\n")
    devices = ["--device", "GPU0=24GiB", "--device", "GPU1=24GiB"]
    commands = {"check": ["--policy", str(policy)], "layout": [], "place": devices}
    times = {
        name: [median_seconds(bench.ggufkit, name, path, *options) for path in paths]
        for name, options in commands.items()
    }
    print_table(
        "Audits of headers",
        ["Command", *(f"{tokens:,} tokens, {tensors:,} tensors" for tokens, tensors in HEADERS)],
        ([f"`{name}`", *(f"{1000 * seconds:.1f} ms" for seconds in row)] for name, row in times.items()),
    )
    for name, row in times.items():
        bench.expect(row[0] < HEADER_LIMIT, f"{name} takes under {1000 * HEADER_LIMIT:.0f} ms")
        growth = max(row[1] / row[0], row[3] / row[2])
        bench.expect(growth <= GROWTH_LIMIT, f"{name} takes at most {GROWTH_LIMIT}x as long on ten times the tensors")
    for path in paths:
        path.unlink()


def measure_growth(bench: Bench) -> None:
    """Requests that name each tensor, and a model with a finding for each."""
    times: dict[str, list[float]] = {}
    for n_tensors in 1_500, 15_000:
        source = make_model(Llama(width=32, ffn=32, layers=1))
        names = [f"blk.0.extra_{number}.weight" for number in range(n_tensors)]
        source.tensors += random_tensors([(name, (32, 2)) for name in names], "F16", 0)
        model, recipe = source.write(bench.scratch / "many.gguf"), bench.scratch / "recipe.txt"
        plan = [model, bench.scratch / "unwritten.gguf", "--dry-run"]
        run(bench.ggufkit, "quantize", *plan, "Q8_0", "--no-check", "--save-recipe", recipe, "--force")
        requests = {
            "`quantize --recipe`": ["quantize", *plan, "Q8_0", "--no-check", "--recipe", recipe],
            "`edit --set`": ["edit", *plan, "--set", "general.name=Many"],
            "`edit --rename-tensor`": ["edit", *plan, "--no-check", *(f"--rename-tensor={n}=x{n}" for n in names)],
        }
        for label, request in requests.items():
            times.setdefault(label, []).append(median_seconds(bench.ggufkit, *request))
        model.unlink()
    print_table(
        "Plans with a rule, a finding or a change for each tensor",
        ["Command", "1,500 tensors", "15,000 tensors"],
        ([label, *(f"{1000 * seconds:.0f} ms" for seconds in row)] for label, row in times.items()),
    )
    for label, (few, many) in times.items():
        bench.expect(
            many <= SORTING_LIMIT * few, f"{label} takes at most {SORTING_LIMIT}x as long on ten times the tensors"
        )


def measure_deep(bench: Bench) -> None:
    paths = {"F16": make_model(MODEL).write(bench.scratch / "f16.gguf"), "Q4_K_M": bench.scratch / "q4.gguf"}
    run(bench.ggufkit, "quantize", paths["F16"], paths["Q4_K_M"], "Q4_K_M")
    os.sync()
    threads = sorted({min(2**n, bench.threads) for n in range(9)})
    speeds = {
        name: [
            path.stat().st_size / median_seconds(bench.ggufkit, "check", path, "--deep", "--threads", n)
            for n in threads
        ]
        for name, path in paths.items()
    }
    print_table(
        "`check --deep` on a cached file, by threads",
        ["Model", *map(str, threads)],
        ([name, *(f"{speed / 1e9:.1f} GB/s" for speed in row)] for name, row in speeds.items()),
    )
    for name, row in speeds.items():
        if len(row) > 1:
            bench.expect(row[1] >= LEAST_SPEEDUP * row[0], f"two threads check {name} {LEAST_SPEEDUP}x as fast as one")
        paths[name].unlink()


def measure_audit(bench: Bench) -> None:
    measure_headers(bench)
    measure_growth(bench)
    measure_deep(bench)
