"""Reading a report with Python's own HTML parser, and the models that strain one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from .container import Array, Gguf, Key, Kind, Tensor
from .models import Llama, make_model

VOID = {"meta", "link", "br", "wbr"}

# Each as a model holds it, and as a page must show it.
AWKWARD = {
    b'</title></style></pre><script>document.title="run"</script>': None,
    b'"><img src=x onerror="document.title=1"><!--': None,
    b"&lt;b&gt; & %s %n `code` <b>bold": None,
    "left\u202eright\u2066".encode(): r"left\u202eright\u2066",
    b"bell\x07\x1b[2J\r\n": r"bell\x07\x1b[2J\r\n",
    b"bad\xff\xc0\xafbytes\xe2\x80": r"bad\xff\xc0\xafbytes\xe2\x80",
    "\u05e9\u05dc\u05d5\u05dd \U0001f999".encode(): None,
    b"W" * 5000: "W" * 200 + "\u2026 (5,000 bytes)",
}


@dataclass
class Element:
    tag: str
    attributes: dict[str, str | None] = field(default_factory=dict)
    children: list["Element | str"] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def walk(self) -> Iterator["Element"]:
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    def all(self, *tags: str) -> list["Element"]:
        return [element for element in self.walk() if element.tag in tags]

    def section(self, name: str) -> "Element":
        return next(element for element in self.all("section") if element.attributes["id"] == name)

    def rows(self, *labels: str) -> dict[str, dict[str, "Element"]]:
        """The cells of the tables with those labels, by their row's heading and then their column's."""
        rows = {}
        for table in (element for element in self.all("div") if element.attributes.get("aria-label") in labels):
            head, *body = (row.all("th", "td") for row in table.all("tr"))
            for cells in body:
                rows[cells[0].text] = {title.text: cell for title, cell in zip(head[1:], cells[1:], strict=True)}
        return rows

    def terms(self) -> dict[str, str]:
        return {term.text: value.text for term, value in zip(self.all("dt"), self.all("dd"), strict=True)}


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = Element(tag, dict(attrs))
        self.open[-1].children.append(element)
        if tag not in VOID:
            self.open.append(element)

    def handle_endtag(self, tag: str) -> None:
        assert self.open.pop().tag == tag, f"</{tag}> on line {self.getpos()[0]} closes another element"

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def read_page(path: Path) -> Element:
    """Fails unless the page is UTF-8, and every element is closed in order."""
    parser = _Parser()
    parser.feed(path.read_bytes().decode())
    parser.close()
    (document,) = parser.open
    return document


def many_tensors(seed: int = 0, dtype: str = "F16") -> Gguf:
    """2,001 tensors, in 222 layers."""
    return make_model(Llama(width=32, ffn=64, head_size=32, layers=222, seed=seed, dtype=dtype))


def awkward_model(seed: int = 0) -> Gguf:
    """Each of AWKWARD as a key, a value, an item, a tensor's name, a role and a stack of layers."""
    model = make_model(Llama(width=32, ffn=64, head_size=32, seed=seed))
    rng = np.random.default_rng(seed)
    model.set("general.name", Kind.STRING, b" ".join(AWKWARD)).set("general.license", Kind.STRING, b"<a href=x>")
    model.set("tokenizer.chat_template", Kind.STRING, b"\n" + b"\n\t".join(AWKWARD))
    model.set("items", Kind.ARRAY, Array(Kind.STRING, list(AWKWARD)[::-1][1:]))
    for text in AWKWARD:
        model.keys.append(Key(text, Kind.STRING, text))
        for name in text, b"blk.0." + text + b".weight", text + b".0.weight":
            model.tensors.append(Tensor(name, 0, (32, 4), rng.normal(size=(4, 32)).astype("<f4")))
    return model
