"""Preprocessing and parsing a kernel's source, and questions about its syntax."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

Node = Any

# PRELUDE replaces these system headers, which a parser of plain C cannot read. Every integer has 32 bits.
SYSTEM_HEADERS = ["math.h", "stdbool.h", "stddef.h", "stdint.h", "string.h"]
PRELUDE = """
#define __attribute__(x)
#define INT32_MAX 0x7fffffff
#define true ((bool)1)
#define false ((bool)0)
typedef _Bool bool;
typedef int int8_t, uint8_t, uint16_t, int32_t;
typedef unsigned uint32_t, size_t;
typedef long uint64_t;
"""


def parse(preprocess: Sequence[str]) -> Node:
    """`preprocess` is a C compiler's command, with the source and its -I options."""
    with tempfile.TemporaryDirectory() as folder:
        for name in SYSTEM_HEADERS:
            Path(folder, name).write_text(f"#ifndef PRELUDE\n#define PRELUDE{PRELUDE}#endif\n", encoding="ascii")
        command = [*preprocess, "-E", "-std=c11", "-undef", "-nostdinc", "-isystem", folder]
        return CParser().parse(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node:
        yield from walk(child)


@cache
def has_return(node: Node) -> bool:
    return any(isinstance(part, c_ast.Return) for part in walk(node))


@cache
def changed_names(node: Node) -> frozenset[str]:
    """The scalars and structs that this code assigns to, or takes the address of."""
    names = set()
    for part in walk(node):
        is_change = isinstance(part, c_ast.UnaryOp) and part.op in ("&", "++", "--", "p++", "p--")
        target = part.lvalue if isinstance(part, c_ast.Assignment) else part.expr if is_change else None
        while isinstance(target, c_ast.StructRef) and target.type == ".":
            target = target.name
        if isinstance(target, c_ast.ID):
            names.add(target.name)
    return frozenset(names)
