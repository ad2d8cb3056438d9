"""Measures ggufkit and llama.cpp in one run, prints Markdown tables, and exits 1 if a target is missed."""

import argparse
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

from support.devices import hide_gpus

from .common import Bench

# Each part's module. It is imported only when it runs, so `gpu` and `cores` need nothing but NumPy.
SPEED = {
    "encoders": "encoders",
    "start": "files",
    "files": "files",
    "memory": "files",
    "audit": "audit",
    "hash": "hashing",
    "convert": "conversion",
    "python": "release",
    "gpu": "gpu",
    "cores": "gpu",
}
LONG = {
    "many": "files",
    "release": "release",
    "experts": "conversion",
    "layers": "layers",
    "quality": "quality",
    "low-bit": "quality",
    "efforts": "quality",
    "targets": "targets",
    "calibration": "calibration",
}
MODELS = ["smollm2", "granite", "smollm3"]


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", info, re.MULTILINE))
    return f"{fields.get('model name', 'unknown')} (family {fields.get('cpu family')}, model {fields.get('model')})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(SPEED)} (the default), or {', '.join(LONG)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scratch", type=Path, help="where files are written, up to 13 GB (default: the cache)")
    texts = Path(__file__).resolve().parents[3] / "shared" / "text"
    parser.add_argument("--texts", type=Path, default=texts, help="holds calibration.txt and evaluation.txt")
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens, for quality")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="for targets")
    parser.add_argument("--gigabytes", type=float, default=10, help="for experts, which needs twice that on disk")
    parser.add_argument("--checkpoint", help="for release: another name on the hub")
    args = parser.parse_args()
    if unknown := set(args.parts) - {*SPEED, *LONG}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    ggufkit, build, peer, cache = (Path(os.environ[f"GGUFKIT{name}"]) for name in ("", "_BUILD", "_PEER", "_CACHE"))
    hide_gpus()
    print(f"Processor: {processor()}")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch or cache) as scratch:
        bench = Bench(ggufkit, build, peer, cache, Path(scratch), args.threads, args.texts, args.chunks, args.models)
        bench.gigabytes, bench.checkpoint = args.gigabytes, args.checkpoint
        for part in args.parts or SPEED:
            module = importlib.import_module(f".{(SPEED | LONG)[part]}", __package__)
            getattr(module, f"measure_{part.replace('-', '_')}")(bench)
    return 1 if bench.missed else 0


sys.exit(main())
