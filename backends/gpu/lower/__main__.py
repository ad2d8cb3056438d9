"""Usage: python -m lower KERNELS TABLES COMPILER_COMMAND...

Lowers each function called kernel_NAME. KERNELS gets them as KERNEL(NAME) { ... }, for a compiler that defines
ALL_KERNELS or ONLY_NAME. TABLES gets the words of the buffer that they call device_tables.
"""

import sys
import textwrap
from pathlib import Path

from pycparser import c_ast

from .code import Code, Tables
from .objects import Function
from .scalars import DialectError
from .source import parse
from .statements import Kernel

PREFIX = "kernel_"
NOTICE = "/* Made by backends/gpu/lower. */"


def main(kernels_path: str, tables_path: str, *preprocess: str) -> None:
    unit = parse(preprocess)
    tables = Tables()
    lines = [NOTICE]
    for node in unit.ext:
        if isinstance(node, c_ast.FuncDef) and node.decl.name.startswith(PREFIX):
            code = Code(tables)
            Kernel(unit, code).call(Function(node.decl.name, node), [])
            name = node.decl.name.removeprefix(PREFIX)
            lines += [f"#if defined(ALL_KERNELS) || defined(ONLY_{name})", f"KERNEL({name}) {{", *code.lines, "}"]
            lines.append("#endif")
    Path(kernels_path).write_text("\n".join([*lines, ""]), encoding="ascii")
    words = textwrap.fill(", ".join(f"{word}u" for word in tables.words), 120)
    Path(tables_path).write_text(f"{NOTICE}\n{words}\n", encoding="ascii")


try:
    main(*sys.argv[1:])
except DialectError as error:
    sys.exit(str(error))
