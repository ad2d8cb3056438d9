"""Writes the module that describes the public headers to cffi: python declare.py SOURCE_ROOT OUTPUT."""

import re
import sys
from pathlib import Path

import cffi


def declarations_of(name: str, headers: dict[str, Path]) -> str:
    """Takes the header out of `headers`, and returns it after those that it includes. cffi has no preprocessor."""
    if name not in headers:
        return ""
    text = re.sub(r"(?s)/\*.*?\*/", "", headers.pop(name).read_text(encoding="utf-8"))
    included = [declarations_of(other, headers) for other in re.findall(r"#include <ggufkit/(.*)>", text)]
    text = re.sub(r"(?s)#ifdef __cplusplus.*?#endif", "", text)
    text = re.sub(r"(?m)^#(?!define \w+ +\d+ *$)(?:.*\\\n)*.*", "", text)
    return "".join(included) + text.replace("GK_API", "")


def main() -> None:
    headers = {path.name: path for path in Path(sys.argv[1]).glob("*/include/ggufkit/*.h")}
    builder = cffi.FFI()
    builder.cdef("".join(declarations_of(name, headers) for name in sorted(headers)))
    builder.set_source("ggufkit._declarations", None)
    builder.emit_python_code(sys.argv[2])


main()
