"""Measures ggufkit and llama.cpp in one run, prints Markdown tables, and exits 1 if a target is missed."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from support.devices import hide_gpus

from .audit import measure_audit
from .calibration import measure_calibration
from .common import Bench
from .conversion import measure_convert, measure_many_experts
from .encoders import measure_encoders
from .files import measure_files, measure_many, measure_memory, measure_start
from .gpu import measure_gpu
from .hashing import measure_hash
from .layers import measure_layers
from .quality import measure_efforts, measure_low_bit_quality, measure_quality
from .targets import MODELS, measure_targets

SPEED = {
    "encoders": measure_encoders,
    "start": measure_start,
    "files": measure_files,
    "many": measure_many,
    "memory": measure_memory,
    "audit": measure_audit,
    "hash": measure_hash,
    "convert": measure_convert,
    "gpu": measure_gpu,
}
LARGE = {"experts": measure_many_experts, "layers": measure_layers}
QUALITY = {
    "quality": measure_quality,
    "low-bit": measure_low_bit_quality,
    "efforts": measure_efforts,
    "targets": measure_targets,
    "calibration": measure_calibration,
}


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", info, re.MULTILINE))
    return f"{fields.get('model name', 'unknown')} (family {fields.get('cpu family')}, model {fields.get('model')})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(SPEED)} (the default), or {', '.join(LARGE | QUALITY)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scratch", type=Path, help="where files are written, up to 13 GB (default: the cache)")
    texts = Path(__file__).resolve().parents[3] / "shared" / "text"
    parser.add_argument("--texts", type=Path, default=texts, help="holds calibration.txt and evaluation.txt")
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens, for quality")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="for targets")
    parser.add_argument("--gigabytes", type=float, default=10, help="for experts, which needs twice that on disk")
    args = parser.parse_args()
    if unknown := set(args.parts) - {*SPEED, *LARGE, *QUALITY}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    ggufkit, build, peer, cache = (Path(os.environ[f"GGUFKIT{name}"]) for name in ("", "_BUILD", "_PEER", "_CACHE"))
    if not (peer / "bin" / "llama-quantize").is_file():
        raise SystemExit(f"llama.cpp is not in {peer}: install micromamba and run ./dev setup")
    hide_gpus()
    print(f"Processor: {processor()}")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch or cache) as scratch:
        bench = Bench(ggufkit, build, peer, cache, Path(scratch), args.threads, args.texts, args.chunks, args.models)
        bench.gigabytes = args.gigabytes
        for part in args.parts or SPEED:
            (SPEED | LARGE | QUALITY)[part](bench)
    return 1 if bench.missed else 0


sys.exit(main())
