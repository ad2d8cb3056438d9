"""Write a Llama model with random weights, and an importance matrix for it."""

import argparse
from dataclasses import asdict
from pathlib import Path

from .models import Llama, make_imatrix, make_model


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m support", description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--imatrix", type=Path)
    defaults = asdict(Llama())
    for name, default in defaults.items():
        option = "--" + name.replace("_", "-")
        if isinstance(default, bool):
            parser.add_argument(option, action="store_true")
        else:
            parser.add_argument(option, type=type(default), default=default, help=f"default: {default}")
    args = parser.parse_args()

    model = make_model(Llama(**{name: getattr(args, name) for name in defaults}))
    model.write(args.output)
    if args.imatrix:
        make_imatrix(model, args.seed).write(args.imatrix)


if __name__ == "__main__":
    main()
