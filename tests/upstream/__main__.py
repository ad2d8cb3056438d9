"""Lists where ggufkit differs from a llama.cpp tree and its build, and exits 1 if it does."""

import argparse
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

from support.programs import Program

from .agreement import disagreements
from .damage import spare_tensors
from .judges import Upstream, judges_of
from .tiny import their_models


def main() -> int:
    cache = Path(os.environ["GGUFKIT_CACHE"])
    parser = argparse.ArgumentParser(prog="./dev upstream", description=__doc__)
    parser.add_argument("--tree", type=Path, default=cache / "current/source")
    parser.add_argument("--build", type=Path, default=cache / "current/build")
    parser.add_argument("--damage", type=int, default=0, metavar="N", help="try N damaged files of each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("models", nargs="*", default=["*"], help="such as 'qwen35*' (default: all)")
    args = parser.parse_args()

    upstream = Upstream(args.tree.resolve(), args.build.resolve(), cache)
    with judges_of(Program(Path(os.environ["GGUFKIT"])), upstream) as judges:
        models = their_models(upstream)
        spares, n_files, n_differences = spare_tensors(models.values()), 0, 0
        for name, model in models.items():
            if not any(fnmatch(name, pattern) for pattern in args.models):
                continue
            how = judges.disagreement(model) or judges.refusal(model)
            n_files += 1 if how else 1 + args.damage
            for line in (
                [f"{name}: sound: {how}"] if how else disagreements(judges, name, model, spares, args.damage, args.seed)
            ):
                print(line, flush=True)
                n_differences += 1
    print(f"{n_differences} differences in {n_files} files")
    return 1 if n_differences else 0


sys.exit(main())
