"""A publisher's whole job against the same with llama.cpp's tools, and opening a model against gguf-py."""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from support.models import Llama, make_model
from support.outputs import LARGE_ENDS
from support.package import assemble_package

from .common import Bench, print_table, run
from .divergence import CONTEXT, cached
from .files import seconds_of

CHECKPOINT = "HuggingFaceTB/SmolVLM-256M-Instruct"
CHUNKS = 2  # of each text
OPENING = """
import time, numpy
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""


def time_peer(
    bench: Bench, checkpoint: str, imatrix: Path, mixes: list[str], has_projector: bool
) -> tuple[float, float]:
    """The times of making the files and of measuring them. Nothing is checked or synced, and there is no card."""
    tools, source, threads = bench.peer / "bin", bench.scratch / "source.gguf", bench.threads
    converter = [bench.cache / "torch/bin/python", bench.peer / "source/convert_hf_to_gguf.py"]
    making = seconds_of(*converter, checkpoint, "--outtype", "bf16", "--outfile", source)
    if has_projector:
        making += seconds_of(*converter, checkpoint, "--mmproj", "--outfile", bench.scratch / "mmproj.gguf")
    perplexity = [tools / "llama-perplexity", *CONTEXT, "-t", threads, "--kl-divergence-base", bench.scratch / "logits"]
    measuring = seconds_of(*perplexity, "-m", source, "-f", bench.texts / "evaluation.txt", "--chunks", CHUNKS)
    out = bench.scratch / "peer.gguf"
    for mix in mixes:
        ends = ["--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"] if mix in LARGE_ENDS else []
        arguments = ["--imatrix", imatrix, *ends, source, out, LARGE_ENDS.get(mix, mix), threads]
        making += seconds_of(tools / "llama-quantize", *arguments) + seconds_of("sha256sum", out)
        measuring += seconds_of(*perplexity, "-m", out, "--kl-divergence")
    return making, measuring


def measure_release(bench: Bench) -> None:
    if not (bench.cache / "torch/bin/python").is_file():
        raise SystemExit("llama.cpp's converter needs PyTorch: run ./dev setup --full")
    name = bench.checkpoint or CHECKPOINT
    checkpoint = snapshot_download(name, allow_patterns=["*.json", "*.md", "*.txt", "model*.safetensors"])

    def calibrate(out: Path) -> None:
        source = bench.scratch / "source.gguf"
        run(bench.ggufkit, "convert", checkpoint, source)
        run(bench.ggufkit, "calibrate", source, bench.texts / "calibration.txt", out, "--chunks", CHUNKS)

    (bench.cache / "quality").mkdir(exist_ok=True)
    imatrix, folder = cached(bench.cache / f"quality/{Path(name).name}.imatrix", calibrate), bench.scratch / "release"
    command = [bench.ggufkit, "release", checkpoint, folder, "--imatrix", imatrix, "--threads", bench.threads]
    plan = json.loads(run(*command, "--dry-run", "--json"))
    mixes = [file["type"] for file in plan["files"]]
    making, again = seconds_of(*command), seconds_of(*command)
    measuring = seconds_of(*command, "--eval", bench.texts / "evaluation.txt", "--chunks", CHUNKS)
    shutil.rmtree(folder)
    peer_making, peer_measuring = time_peer(bench, checkpoint, imatrix, mixes, bool(plan["projector"]))
    jobs = {"Making": (making, peer_making), "Measuring": (measuring, peer_measuring)}
    rows = [[job, f"{ours:.1f} s", f"{peer:.1f} s", f"{peer / ours:.1f}x"] for job, (ours, peer) in jobs.items()]
    title = f"Releasing {name} in {len(mixes)} mixes: {bench.threads} threads"
    print_table(title, ["Job", "ggufkit", "Peer", "Speed-up"], [*rows, ["A second run", f"{again:.1f} s", "", ""]])
    bench.expect(peer_making >= 10 * making, "making at least 10x")
    bench.expect(peer_measuring >= measuring, "measuring no slower")


def measure_python(bench: Bench) -> None:
    """Each time is that of a new process, from before the import, but with NumPy loaded."""
    path = make_model(Llama(width=64, ffn=64, layers=32, vocab=150_000)).write(bench.scratch / "vocabulary.gguf")
    env = {"PYTHONPATH": str(assemble_package(bench.build, bench.scratch / "site"))}
    programs = {
        "gguf-py": f"import gguf; gguf.GGUFReader({str(path)!r})",
        "ggufkit": f"import ggufkit; ggufkit.open({str(path)!r})",
        "ggufkit, decoding every key": f"import ggufkit; dict(ggufkit.open({str(path)!r}).metadata)",
    }
    times = {
        name: min(float(run(sys.executable, "-c", OPENING.format(code), env=env)) for _ in range(3))
        for name, code in programs.items()
    }
    rows = [[name, f"{1000 * seconds:.0f} ms", f"{times['gguf-py'] / seconds:.0f}x"] for name, seconds in times.items()]
    print_table("Opening a model of 150,000 tokens in Python", ["Package", "Time", "Speed-up"], rows)
    bench.expect(times["gguf-py"] >= 20 * times["ggufkit"], "at least 20x")
