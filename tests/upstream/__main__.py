"""Lists where ggufkit differs from a llama.cpp tree and its build, and exits 1 if it does.

FALSE marks a file that only `check` refuses. MISSED marks one that only llama.cpp does: it fails to load the model, to
make a context for it, or to run three tokens on the CPU.
"""

import argparse
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from support.container import Gguf
from support.programs import Program
from support.reference import Build

from . import differences
from .damage import disagreements, spare_tensors
from .judges import Judges, Upstream, judges_of
from .tiny import our_models, their_models

PARTS = ["tables", "kept", "keys", "tensors", "sizes"]
NEEDED = ["libllama.so", "llama-quantize", "test-llama-archs"]


def compare(args: argparse.Namespace, upstream: Upstream, judges: Judges) -> Iterator[str]:
    models = their_models(upstream) | our_models(judges)
    parts = args.parts or (["damage"] if args.damage else PARTS)
    if "tables" in parts:
        names = Build(Path(os.environ["GGUFKIT_BUILD"])).items(ctypes.c_char_p, "gk_architecture_name")
        yield from differences.architectures(upstream, map(bytes.decode, names), models.values())
        yield from differences.tokenizers(upstream, judges, models["llama-dense"])
        yield from differences.classes(upstream, judges, models["llama-dense"])

    spares = spare_tensors(models.values())
    of_a_model: dict[str, Callable[[Gguf], Iterator[str]]] = {
        "kept": lambda model: differences.kept(upstream, judges, model),
        "keys": lambda model: differences.keys(judges, model),
        "tensors": lambda model: differences.tensors(judges, model),
        "sizes": lambda model: differences.sizes(judges, model),
        "damage": lambda model: disagreements(judges, model, spares, args.damage, args.seed),
    }
    chosen = [name for name in models if any(fnmatch(name, pattern) for pattern in args.models)]
    if not chosen:
        raise SystemExit(f"no model is called {' or '.join(args.models)}; they are: {' '.join(models)}")
    for name in chosen:
        if how := judges.disagreement(models[name]) or judges.refusal(models[name]):
            yield f"{name}: the sound model: {how}"
            continue
        for part in (part for part in of_a_model if part in parts):
            lines = (f"{name}: {line}" for line in of_a_model[part](models[name]))
            yield from (line for line in lines if part == "damage" or not line.startswith(differences.MEANT))


def main() -> int:
    cache = Path(os.environ["GGUFKIT_CACHE"])
    parser = argparse.ArgumentParser(prog="./dev upstream", description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help="tiny models, such as 'qwen35*' (default: all)")
    parser.add_argument("--tree", type=Path, default=cache / "current/source")
    parser.add_argument("--build", type=Path, default=cache / "current/build", help="it needs test-llama-archs")
    parser.add_argument("--part", dest="parts", action="append", choices=PARTS, help="(default: all)")
    parser.add_argument("--damage", type=int, default=0, metavar="N", help="instead, damage each model N times")
    parser.add_argument("--seed", type=int, default=0, help="of that damage")
    args = parser.parse_args()
    if args.parts and args.damage:
        parser.error("--part does not go with --damage")

    upstream, count = Upstream(args.tree.resolve(), args.build.resolve(), cache), 0
    for path in upstream.tree / "src/llama-arch.cpp", *(upstream.programs / name for name in NEEDED):
        if not path.exists():
            parser.error(f"{path} is missing")
    with judges_of(Program(Path(os.environ["GGUFKIT"])), upstream) as judges:
        for line in compare(args, upstream, judges):
            print(line, flush=True)
            count += 1
    print(f"{count} differences", file=sys.stderr)
    return 1 if count else 0


sys.exit(main())
