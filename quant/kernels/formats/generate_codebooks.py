"""Turns codebooks.txt into C: the points for the decoders, and for the encoders a search of each codebook.

Usage: generate_codebooks.py CODEBOOKS POINTS_HEADER SEARCH_HEADER

A search is given the cost of each level of each weight, and returns the least total over all points. It is exact, and
has no loop: points share partial sums and partial minima, which leaves about one operation for each point or two.
"""

import itertools
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

Levels = tuple[int, ...]
Node = tuple[object, ...]  # ("cost", weight, level), or an operation and its two operands


@dataclass
class Codebook:
    name: str
    n_weights: int
    n_levels: int
    points: list[int] = field(default_factory=list)

    def levels(self) -> list[Levels]:
        bits = (self.n_levels - 1).bit_length()
        return [tuple(point >> bits * i & (1 << bits) - 1 for i in range(self.n_weights)) for point in self.points]


def read_codebooks(path: Path) -> list[Codebook]:
    books: list[Codebook] = []
    for line in path.read_text(encoding="ascii").splitlines():
        words = line.partition("#")[0].split()
        if words and words[0].startswith("iq"):
            books.append(Codebook(words[0], int(words[1]), int(words[2])))
        elif words:
            books[-1].points += [int(word, 16) for word in words]
    return books


def total(levels: Levels, first: int) -> Node:
    """The cost of consecutive weights, summed by halves so that many totals share each half."""
    if len(levels) == 1:
        return "cost", first, levels[0]
    half = len(levels) // 2
    return "add", total(levels[:half], first), total(levels[half:], first + half)


def least(nodes: Iterable[Node]) -> Node:
    return reduce(lambda a, b: ("min", a, b), nodes)


def shared_minima(sets: list[list[Node]]) -> list[Node]:
    """The least of each set. Greedily takes out the pair that most sets have in common, as in Paar's algorithm."""
    users: dict[Node, int] = defaultdict(int)  # a bit for each set
    for number, nodes in enumerate(sets):
        for node in nodes:
            users[node] |= 1 << number
    terms, masks = list(users), list(users.values())
    while True:
        live = [(i, mask) for i, mask in enumerate(masks) if mask.bit_count() > 1]
        pairs = (((x & y).bit_count(), a, b) for (a, x), (b, y) in itertools.combinations(live, 2))
        count, a, b = max(pairs, default=(0, 0, 0))
        if count < 2:
            return [least(t for t, mask in zip(terms, masks, strict=True) if mask >> n & 1) for n in range(len(sets))]
        common = masks[a] & masks[b]
        masks[a] ^= common
        masks[b] ^= common
        terms.append(("min", terms[a], terms[b]))
        masks.append(common)


def circuit(book: Codebook) -> Node:
    """Walks a tree of the points' first halves. At each leaf is the cheapest second half that may follow."""
    half = book.n_weights // 2
    endings: dict[Levels, list[Node]] = defaultdict(list)
    for levels in sorted(book.levels()):
        endings[levels[:half]].append(total(levels[half:], half))
    leaves = dict(zip(endings, shared_minima(list(endings.values())), strict=True))

    def cheapest_after(start: Levels) -> Node:
        if len(start) == half:
            return leaves[start]
        choices = sorted({levels[len(start)] for levels in leaves if levels[: len(start)] == start})
        return least(("add", ("cost", len(start), level), cheapest_after((*start, level))) for level in choices)

    return cheapest_after(())


def search_function(book: Codebook) -> Iterator[str]:
    names: dict[str, str] = {}  # of each expression, in the order of evaluation

    def evaluate(node: object) -> str:
        match node:
            case ("cost", int(weight), int(level)):
                return f"costs[{weight * book.n_levels + level}]"
            case ("add", a, b):
                expression = f"{evaluate(a)} + {evaluate(b)}"
            case ("min", a, b):
                expression = f"lane_min_signed({evaluate(a)}, {evaluate(b)})"
            case _:
                raise ValueError(node)
        return names.setdefault(expression, f"t{len(names)}")

    result = evaluate(circuit(book))
    yield f"static __attribute__((noinline)) vu {book.name}_cheapest(const vu *costs)\n{{"
    yield from (f"    const vu {name} = {expression};" for expression, name in names.items())
    yield f"    return {result};\n}}\n"


def table(name: str, values: list[int]) -> str:
    body = textwrap.fill(", ".join(map(str, values)), 120, initial_indent="    ", subsequent_indent="    ")
    return f"static const uint16_t {name}[{len(values)}] = {{\n{body}\n}};\n"


def index_table(book: Codebook) -> str:
    """A point's index, under its levels read as a number in base n_levels."""
    indices = [0] * book.n_levels**book.n_weights
    for index, levels in enumerate(book.levels()):
        indices[sum(level * book.n_levels**i for i, level in enumerate(levels))] = index
    return table(f"{book.name}_index", indices)


def main(source: str, points_header: str, search_header: str) -> None:
    books = read_codebooks(Path(source))
    start = "/* Made by generate_codebooks.py. */\n#pragma once\n"
    points = [start, "#include <stdint.h>\n", *(table(f"{book.name}_points", book.points) for book in books)]
    search = [start, '#include "quant/kernels/lane/lane.h"\n']
    for book in books:
        search += [index_table(book), *search_function(book)]
    Path(points_header).write_text("\n".join(points), encoding="ascii")
    Path(search_header).write_text("\n".join(search), encoding="ascii")


if __name__ == "__main__":
    main(*sys.argv[1:])
