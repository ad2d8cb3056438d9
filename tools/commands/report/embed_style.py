"""Writes a style sheet as a C file, with the digest by which a Content-Security-Policy allows it.

embed_style.py CSS OUT
"""

import base64
import hashlib
import sys
from pathlib import Path


def main(source: str, output: str) -> None:
    style = Path(source).read_text(encoding="utf-8").encode()  # with the line ends that a browser will hash
    digest = base64.b64encode(hashlib.sha256(style).digest()).decode()
    lines = ["/* Made by embed_style.py. */", '#include "tools/commands/report/style.h"', "const char report_style[] ="]
    lines += ('"' + "".join(f"\\{byte:o}" for byte in line) + '"' for line in style.splitlines(keepends=True))
    lines += [";", f'const char report_style_digest[] = "sha256-{digest}";', ""]
    Path(output).write_text("\n".join(lines), encoding="ascii")


main(*sys.argv[1:])
