"""How often `check` agrees with llama.cpp on damaged files."""

import random
from collections.abc import Iterator
from itertools import islice

from support.container import Gguf, Tensor

from .damage import damage
from .judges import Judges

EACH = 70  # damaged files for each model: ten of each kind


def disagreements(judges: Judges, name: str, model: Gguf, spares: list[Tensor], count: int, seed: int) -> Iterator[str]:
    for what, damaged in islice(damage(model, spares, random.Random(f"{name} {seed}")), count):
        if how := judges.disagreement(damaged):
            yield f"{name}: {what}: {how}"
