"""Seeded damage to a model: a tensor dropped, added, renamed, reshaped or retyped, or a key dropped or retyped."""

import random
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from support.container import Array, Gguf, Key, Kind, Tensor

from .headers import I64, TYPES, Shape, architecture_of, with_key, with_tensor, zeros
from .judges import ONLY_LOADED, Judges

Damaged = tuple[str, Gguf]  # what was done, and the result
LAYER = re.compile(r"(?<=blk\.)\d+")
OTHER_KINDS = {
    Kind.U32: (Kind.I32, Kind.U64, Kind.F32),
    Kind.I32: (Kind.U32, Kind.I64, Kind.F32),
    Kind.F32: (Kind.F64, Kind.U32),
    Kind.BOOL: (Kind.U8, Kind.U32),
}


def spare_tensors(models: Iterable[Gguf]) -> list[Tensor]:
    """One of each tensor that some model has."""
    return list({LAYER.sub("0", str(t.name)): t for model in models for t in model.tensors}.values())


def _converted(value: Any, kind: Kind) -> Any:
    if isinstance(value, str):
        return 1
    return value if kind in (Kind.F32, Kind.F64) else abs(int(max(-1e9, min(value, 2**31 - 1))))


def retyped_keys(key: Key) -> list[tuple[str, Kind, Any]]:
    """The other forms of a key, each with its description."""
    if key.kind == Kind.ARRAY:
        kinds = OTHER_KINDS.get(key.value.kind, (Kind.U32,))
        arrays = [Array(kind, [_converted(item, kind) for item in key.value.items]) for kind in kinds]
        forms: list[tuple[str, Kind, Any]] = [(f"{array.kind.name}[]", Kind.ARRAY, array) for array in arrays]
        return forms + [("its first item", key.value.kind, item) for item in key.value.items[:1]]
    forms = [(kind.name, kind, _converted(key.value, kind)) for kind in OTHER_KINDS.get(key.kind, (Kind.U32,))]
    forms.append(("an array of two", Kind.ARRAY, Array(key.kind, [key.value] * 2)))
    return forms if key.kind == Kind.STRING else [*forms, ("STRING", Kind.STRING, str(key.value))]


def _other_shapes(shape: Shape) -> list[Shape]:
    def resized(axis: int, length: int) -> Shape:
        return (*shape[:axis], length, *shape[axis + 1 :])

    shapes = [resized(axis, new) for axis, old in enumerate(shape) for new in (old + 1, old * 2, old // 2) if new]
    shapes += [(shape[1], shape[0], *shape[2:]), (shape[0] * shape[1], *shape[2:])] if len(shape) > 1 else []
    shapes += [(1, *shape), (*shape, 2)] if len(shape) < 4 else []
    return [other for other in shapes if other != shape]


def _other_name(model: Gguf, name: str, spares: list[Tensor], rng: random.Random) -> str:
    """A name that the model lacks: misspelt, of another layer, with another suffix, or another architecture's."""
    taken = {tensor.name for tensor in model.tensors}
    layer = next(iter(LAYER.findall(name)), "0")
    while name in taken:
        stem = name.rpartition(".")[0] or name
        name = rng.choice(
            [
                f"{stem}x.weight",
                LAYER.sub(str(rng.randrange(len(taken) // 8 + 2)), name),
                stem + rng.choice([".weight", ".bias", ".scale", ".input_scale"]),
                LAYER.sub(layer, str(rng.choice(spares).name)),
            ]
        )
    return name


def damage(model: Gguf, spares: list[Tensor], rng: random.Random) -> Iterator[Damaged]:
    """Goes round the seven kinds of damage without end. Each file has one fault, or by chance none."""

    def pick() -> tuple[str, Shape, int]:
        tensor = rng.choice(model.tensors)
        return str(tensor.name), tensor.shape, tensor.type_id

    while True:
        name, shape, type_id = pick()
        yield f"drop {name}", with_tensor(model, name, None)

        name, shape, type_id = pick()
        name = _other_name(model, name, spares, rng)
        shape = (1,) if name.endswith("scale") else shape[-1:] if name.endswith("bias") else shape
        yield f"add {name} {list(shape)}", with_tensor(model, name, zeros(name, shape))

        name, shape, type_id = pick()
        other = _other_name(model, name, spares, rng)
        yield f"rename {name} to {other}", with_tensor(model, name, zeros(other, shape, type_id))

        name, shape, type_id = pick()
        shape = rng.choice(_other_shapes(shape))
        yield f"reshape {name} to {list(shape)}", with_tensor(model, name, zeros(name, shape, type_id))

        name, shape, type_id = pick()
        type_id = rng.choice(
            [t for t, (_, block, _) in TYPES.items() if t not in (type_id, I64) and shape[0] % block == 0]
        )
        if architecture_of(model) not in ONLY_LOADED:  # a wrong type fails only when the model runs
            yield f"retype {name} to {TYPES[type_id][0]}", with_tensor(model, name, zeros(name, shape, type_id))

        name = str(rng.choice(model.keys).name)
        yield f"drop {name}", with_key(model, name)

        key = rng.choice(model.keys)
        words, kind, value = rng.choice(retyped_keys(key))
        yield f"retype {key.name!s} to {words}", with_key(model, str(key.name), kind, value)


def disagreements(judges: Judges, model: Gguf, spares: list[Tensor], count: int, seed: int) -> Iterator[str]:
    """Yields a line for each of `count` damaged files that only `check` refuses, or only llama.cpp."""
    for what, damaged in islice(
        damage(model, spares, random.Random(f"{architecture_of(model)} {len(model.tensors)} {seed}")), count
    ):
        if how := judges.disagreement(damaged):
            yield f"{what}: {how}"
