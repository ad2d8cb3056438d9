"""C's objects. A variable becomes one flat array for each scalar field, and a pointer becomes an index into them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .scalars import DialectError, Kind, Scalar, binary, constant

ZERO = constant("int", 0)


@dataclass(frozen=True)
class ArrayType:
    item: "Type"
    length: int


@dataclass(frozen=True)
class StructType:
    members: dict[str, "Type"]


@dataclass(frozen=True)
class PointerType:
    """The type of every pointer, since a pointer's value says what it points to."""


Type = Kind | ArrayType | StructType | PointerType
Path = tuple[str, ...]  # the members that lead from a variable to a field


@dataclass(eq=False)
class Field:
    """One scalar or pointer member of a variable. If it lies in arrays, this stands for all of its copies."""

    type: Kind | PointerType
    length: int
    name: str | None = None  # in the output, for a field that is stored
    is_external: bool = False
    depth: int = 0  # of the block that declares it
    values: "dict[int, Value]" = field(default_factory=dict)  # by index, for a field that is not stored


@dataclass(frozen=True)
class Place:
    """An lvalue."""

    type: Type
    fields: dict[Path, Field]
    index: Scalar = ZERO

    def member(self, name: str) -> "Place":
        if not isinstance(self.type, StructType):
            raise DialectError(f"only a struct has a member {name}")
        fields = {path[1:]: part for path, part in self.fields.items() if path[0] == name}
        return Place(self.type.members[name], fields, self.index)

    def first_item(self) -> "Place":
        assert isinstance(self.type, ArrayType)
        start = binary("*", self.index, constant("int", self.type.length))
        return Place(self.type.item, self.fields, start)

    def moved(self, offset: Scalar) -> "Place":
        return Place(self.type, self.fields, binary("+", self.index, offset))


@dataclass(frozen=True)
class Pointer:
    target: Place | None
    is_valid: Scalar  # what `if (pointer)` tests


NULL = Pointer(None, constant("bool", False))


def pointer_to(place: Place) -> Pointer:
    return Pointer(place, constant("bool", True))


@dataclass(frozen=True)
class Function:
    name: str
    definition: Any


Value = Scalar | Pointer | Function | dict[str, "Value"]  # a dict is a struct, and an empty one is void


def fields_of(type: Type, length: int = 1, path: Path = ()) -> Iterator[tuple[Path, Field]]:
    if isinstance(type, ArrayType):
        yield from fields_of(type.item, length * type.length, path)
    elif isinstance(type, StructType):
        for name, member in type.members.items():
            yield from fields_of(member, length, (*path, name))
    else:
        yield path, Field(type, length)


def as_scalar(value: Value) -> Scalar:
    if isinstance(value, Pointer):
        return value.is_valid
    if not isinstance(value, Scalar):
        raise DialectError("a number is needed here")
    return value


def as_target(value: Value) -> Place:
    if not isinstance(value, Pointer) or value.target is None:
        raise DialectError("a pointer to something is needed here")
    return value.target
