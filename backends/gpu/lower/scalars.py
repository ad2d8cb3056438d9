"""C's arithmetic on 32-bit values, which is evaluated if the operands are constants, and otherwise emitted as text."""

import math
import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["bool", "int", "uint", "float"]


class DialectError(Exception):
    """The source uses C that cannot be lowered."""


@dataclass(frozen=True)
class Scalar:
    kind: Kind
    text: str  # an expression that has the same value wherever it is in scope
    known: float | None = None


def float_bits(value: float) -> int:
    return int(struct.unpack("<I", struct.pack("<f", value))[0])


def bits_float(bits: int) -> float:
    return float(struct.unpack("<f", struct.pack("<I", bits))[0])


def constant(kind: Kind, value: float) -> Scalar:
    if kind == "bool":
        return Scalar(kind, "true" if value else "false", bool(value))
    if kind == "float":
        value = bits_float(float_bits(value))
        if float_bits(value) == 0:
            return Scalar(kind, "FLOAT_ZERO", value)
        is_plain = 2.0**-126 <= abs(value) < math.inf
        return Scalar(kind, f"({value:.9e}f)" if is_plain else f"gk_float_from_bits({float_bits(value)}u)", value)
    word = int(value) % 2**32
    if kind == "uint":
        return Scalar(kind, f"{word}u", word)
    return Scalar(kind, str(word), word) if word < 2**31 else Scalar(kind, f"to_int({word}u)", word - 2**32)


def convert(x: Scalar, kind: Kind) -> Scalar:
    if x.kind == kind:
        return x
    if x.known is not None:
        return constant(kind, x.known)
    if kind == "bool":
        return Scalar(kind, f"({x.text} != {constant(x.kind, 0).text})")
    if x.kind == "bool":
        return Scalar(kind, f"({x.text} ? {constant(kind, 1).text} : {constant(kind, 0).text})")
    return Scalar(kind, f"to_{kind}({x.text})")


def common_kind(a: Kind, b: Kind) -> Kind:
    return "float" if "float" in (a, b) else "uint" if "uint" in (a, b) else "int"


def quotient(a: float, b: float) -> float:
    return a / b if isinstance(a, float) else math.trunc(a / b)


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

# A double has enough digits that its sum, product or quotient, rounded to a float, equals the result in floats.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": quotient,
    "%": lambda a, b: a - b * quotient(a, b),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    **COMPARISONS,
}


def binary(op: str, a: Scalar, b: Scalar) -> Scalar:
    kind = common_kind(a.kind, "int" if op in ("<<", ">>") else b.kind)
    a, b = convert(a, kind), convert(b, kind)
    result: Kind = "bool" if op in COMPARISONS else kind
    if a.known is not None and b.known is not None:
        return constant(result, OPERATIONS[op](a.known, b.known))
    if kind == "float" and op == "/":
        return Scalar(kind, f"divide({a.text}, {b.text})")
    if kind != "float" and op in ("+", "*"):
        neutral = 0 if op == "+" else 1
        if neutral in (a.known, b.known):
            return b if a.known == neutral else a
    return Scalar(result, f"({a.text} {op} {b.text})")


def unary(op: str, x: Scalar) -> Scalar:
    x = convert(x, "bool" if op == "!" else common_kind(x.kind, "int"))
    folds: dict[str, Callable[[Any], Any]] = {"!": operator.not_, "-": operator.neg, "~": operator.invert}
    if op not in folds:
        raise DialectError(f"the operator {op} is not in the dialect")
    return Scalar(x.kind, f"({op}{x.text})") if x.known is None else constant(x.kind, folds[op](x.known))


def literal(text: str, is_float: bool) -> Scalar:
    text = text.lower()
    if is_float and not text.endswith("f"):
        raise DialectError(f"{text} is a double")
    if is_float:
        return constant("float", float.fromhex(text[:-1]) if text.startswith("0x") else float(text[:-1]))
    value = int(text.rstrip("u"), 0)
    return constant("uint" if text.endswith("u") or value >= 2**31 else "int", value)
