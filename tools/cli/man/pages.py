"""Makes the man pages: pages.py TEMPLATE HELP VERSION FOLDER, where HELP is the output of `ggufkit __help`."""

import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

# roff would otherwise print these as typographic characters, which a shell does not take.
ESCAPES = str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "^": r"\(ha", "~": r"\(ti", '"': r"\(dq"})


def text(line: str) -> str:
    return (r"\&" if line.startswith(".") else "") + line.translate(ESCAPES)


def rows(table: str) -> list[list[str]]:
    """The two columns under a heading such as "Options:"."""
    return [re.split(r"  +", line.strip(), maxsplit=1) for line in table.splitlines()[1:]]


def heading(name: str, version: str) -> str:
    date = time.strftime("%Y-%m-%d", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())))
    return f'.TH {text(name.upper())} 1 {date} "ggufkit {version}" "User Commands"\n.nh\n.ad l'


def paragraph(block: str) -> Iterator[str]:
    """Prose is filled, a line of the help at a time where it is a list. Indented lines are kept as they are."""
    yield ".PP"
    for line in block.splitlines():
        if line.startswith(" "):
            yield from (".in +2n", text(line.strip()), ".in")
        else:
            yield from [".br"] * bool(re.match(r"\w+: ", line))
            yield text(line)


def examples(block: str) -> Iterator[str]:
    """Breaks long commands between words, as a shell allows, to fit 80 columns."""
    yield from (".SH EXAMPLES", ".EX")
    for command in re.sub(r"\\\n +", "", block).splitlines()[1:]:
        line, *words = re.findall(r"(?:-\S+ )?(?:'[^']*'|\S)+", command)
        for word in words:
            if len(line) + len(word) > 66:
                yield text(line + " \\")
                line = "   "
            line += " " + word
        yield text(line)
    yield ".EE"


def command_page(name: str, help_text: str, version: str) -> Iterator[str]:
    usage, summary, options, *details = help_text.strip().split("\n\n")
    shown = [block for block in details if re.match(r"Examples?:\n", block)]
    yield heading(f"ggufkit-{name}", version)
    yield from (".SH NAME", text(f"ggufkit-{name} - {summary[0].lower()}{summary[1:-1]}"))
    yield from (".SH SYNOPSIS", f".B ggufkit {name}", text(usage.removeprefix(f"Usage: ggufkit {name} ")))
    yield from (".SH DESCRIPTION", text(summary))
    for block in details:
        if block not in shown:
            yield from paragraph(block)
    yield ".SH OPTIONS"
    for label, meaning in rows(options):
        option, _, value = label.partition(" ")
        yield from (".TP", rf"\fB{text(option)}\fR" + (rf" \fI{text(value)}\fR" if value else ""), text(meaning))
    for block in shown:
        yield from examples(block)
    yield from (".SH SEE ALSO", ".BR ggufkit (1),", "for exit statuses, sizes, the environment and files.")


def main() -> None:
    template, help_file, version, folder = sys.argv[1:]
    overview, *helps = Path(help_file).read_text(encoding="utf-8").split("\f")
    commands = rows(overview.split("\n\n")[2])
    listing = "\n".join(f".TP\n.BR ggufkit\\-{name} (1)\n{text(summary)}." for name, summary in commands)
    page = Path(template).read_text(encoding="utf-8")
    pages = {"ggufkit": page.replace("@HEADING@", heading("ggufkit", version)).replace("@COMMANDS@", listing)}
    for (name, _), help_text in zip(commands, helps, strict=True):
        pages[f"ggufkit-{name}"] = "\n".join(command_page(name, help_text, version)) + "\n"
    for name, page in pages.items():
        Path(folder, f"{name}.1").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
