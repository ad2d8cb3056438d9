"""Measures ggufkit and llama.cpp in one run, prints Markdown tables, and exits 1 if a target is missed."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from .common import Bench
from .quality import MIXES, MODELS, measure_quality
from .speed import measure_encoders, measure_files, measure_memory

QUICK = {"encoders": measure_encoders, "files": measure_files, "memory": measure_memory}


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", info, re.MULTILINE))
    return f"{fields.get('model name', 'unknown')} (family {fields.get('cpu family')}, model {fields.get('model')})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(QUICK)} and quality (default: all but quality)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scratch", type=Path, help="where files are written, up to 13 GB (default: the cache)")
    texts = Path(__file__).resolve().parents[3] / "shared" / "text"
    parser.add_argument("--texts", type=Path, default=texts, help="holds calibration.txt and evaluation.txt")
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens, for quality")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS, help="for quality")
    parser.add_argument("--mixes", nargs="+", default=MIXES, type=str.upper, metavar="MIX", help="for quality")
    args = parser.parse_args()
    if unknown := set(args.parts) - {*QUICK, "quality"}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    ggufkit, build, peer, cache = (Path(os.environ[f"GGUFKIT{name}"]) for name in ("", "_BUILD", "_PEER", "_CACHE"))
    if not (peer / "bin" / "llama-quantize").is_file():
        raise SystemExit(f"llama.cpp is not in {peer}: install micromamba and run ./dev setup")
    print(f"Processor: {processor()}")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.scratch or cache) as scratch:
        bench = Bench(ggufkit, build, peer, cache, Path(scratch), args.threads)
        for part in args.parts or QUICK:
            if part == "quality":
                measure_quality(bench, args.texts, args.chunks, args.models, args.mixes)
            else:
                QUICK[part](bench)
    return 1 if bench.missed else 0


sys.exit(main())
