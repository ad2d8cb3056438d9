"""Emitting the flat code of one kernel: its temporaries, variables, loads, stores and branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .objects import NULL, ArrayType, Field, Place, Pointer, PointerType, StructType, Type, Value, fields_of, pointer_to
from .objects import as_scalar as scalar
from .scalars import DialectError, Kind, Scalar, common_kind, constant, convert, float_bits

# Floats are declared as exact_float, which forbids GLSL to fuse or reorder their operations.
DECLARED_AS = {"bool": "bool", "int": "int", "uint": "uint", "float": "exact_float"}


class Tables:
    """The constant arrays that kernels index by data. They share one buffer, as GLSL would copy them to each thread."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.starts: dict[tuple[int, ...], int] = {}

    def start_of(self, table: Field) -> int:
        values = [scalar(table.values[i]).known if i in table.values else 0 for i in range(table.length)]
        if None in values:
            raise DialectError("an index that depends on the data needs a variable, or a table of constants")
        words = tuple(float_bits(v or 0.0) if table.type == "float" else int(v or 0) % 2**32 for v in values)
        if words not in self.starts:
            self.starts[words] = len(self.words)
            self.words += words
        return self.starts[words]


class Code:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.lines: list[str] = []
        self.n_names = 0
        self.depth = 0  # how many branches and loops enclose the next line

    def fresh_name(self, hint: str) -> str:
        self.n_names += 1
        return f"{hint}_{self.n_names}"

    @contextmanager
    def nested_block(self) -> Iterator[list[str]]:
        """Collects the lines that are emitted inside the `with`, so that the caller can put them in a block."""
        outer, self.lines = self.lines, []
        self.depth += 1
        yield self.lines
        self.depth -= 1
        self.lines = outer

    def block(self, head: str, lines: list[str]) -> None:
        self.lines += [f"{head} {{", *(f" {line}" for line in lines), "}"]

    def evaluate_once(self, x: Scalar) -> Scalar:
        """Puts an expression in a temporary, unless it is a constant or a name already."""
        return x if x.known is not None or x.text.isidentifier() else self.copy(x)

    def copy(self, x: Scalar) -> Scalar:
        name = self.fresh_name("t")
        self.lines.append(f"{DECLARED_AS[x.kind]} {name} = {x.text};")
        return Scalar(x.kind, name)

    def variable(self, name: str, type: Type, is_stored: bool) -> Place:
        """Declares a variable. Unless it is stored, it only names its first value. A pointer is never stored."""
        fields = dict(fields_of(type))
        for path, field in fields.items():
            field.depth = self.depth
            if is_stored and not isinstance(field.type, PointerType):
                field.name = self.fresh_name("_".join((name, *path)))
                size = f"[{field.length}]" if field.length > 1 else ""
                self.lines.append(f"{DECLARED_AS[field.type]} {field.name}{size};")
        return Place(type, fields)

    @staticmethod
    def element(field: Field, index: Scalar) -> str:
        if field.is_external:
            return f"AT({field.name}, {index.text})"
        return f"{field.name}[{index.text}]" if field.length > 1 else f"{field.name}"

    def load(self, place: Place) -> Value:
        if isinstance(place.type, ArrayType):
            return pointer_to(place.first_item())
        if isinstance(place.type, StructType):
            return {name: self.load(place.member(name)) for name in place.type.members}
        field = place.fields[()]
        if field.name is None and place.index.known is not None:
            zero = NULL if isinstance(field.type, PointerType) else constant(field.type, 0)
            return field.values.get(int(place.index.known), zero)
        if isinstance(field.type, PointerType):
            raise DialectError("an array of pointers needs a constant index")
        if field.name is not None:
            return self.copy(Scalar(field.type, self.element(field, place.index)))
        word = Scalar("uint", f"AT(device_tables, {self.tables.start_of(field)} + {place.index.text})")
        is_float = field.type == "float"
        return self.evaluate_once(
            Scalar("float", f"gk_float_from_bits({word.text})") if is_float else convert(word, field.type)
        )

    def store(self, place: Place, value: Value) -> None:
        if isinstance(place.type, ArrayType):
            raise DialectError("a struct that holds an array cannot be copied")
        if isinstance(value, dict) and isinstance(place.type, StructType):
            for name, part in value.items():
                self.store(place.member(name), part)
            return
        field = place.fields[()]
        if not isinstance(field.type, PointerType):
            value = convert(scalar(value), field.type)
        if field.name is not None:
            self.lines.append(f"{self.element(field, place.index)} = {scalar(value).text};")
        elif place.index.known is None or int(place.index.known) in field.values or field.depth != self.depth:
            raise DialectError("a pointer or a constant can be set only once, and under no condition")
        else:
            field.values[int(place.index.known)] = self.evaluate_once(value) if isinstance(value, Scalar) else value

    def choose(self, test: Scalar, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """Returns the value of the branch that `test` picks. If the test depends on the data, both are emitted."""
        test = self.evaluate_once(convert(test, "bool"))
        if test.known is not None:
            return if_true() if test.known else if_false()
        with self.nested_block() as first:
            a = if_true()
        with self.nested_block() as second:
            b = if_false()
        branches = (first, second) if first or second else None
        value = self.merge(test, a, b, branches)
        if branches:
            self.block(f"if ({test.text})", first)
        if second:
            self.block("else", second)
        return value

    def merge(self, test: Scalar, a: Value, b: Value, branches: tuple[list[str], list[str]] | None) -> Value:
        if isinstance(a, dict) and isinstance(b, dict):
            return {name: self.merge(test, a[name], b[name], branches) for name in a}
        if isinstance(a, Pointer) and isinstance(b, Pointer):
            if branches or (a.target and b.target):
                raise DialectError("the data can choose only between a pointer and NULL")
            return Pointer(a.target or b.target, scalar(self.merge(test, a.is_valid, b.is_valid, None)))
        x, y = scalar(a), scalar(b)
        kind: Kind = x.kind if x.kind == y.kind else common_kind(x.kind, y.kind)
        x, y = convert(x, kind), convert(y, kind)
        if x.known is not None and x == y:
            return x
        if not branches:
            return self.evaluate_once(Scalar(kind, f"({test.text} ? {x.text} : {y.text})"))
        name = self.fresh_name("t")
        self.lines.append(f"{DECLARED_AS[kind]} {name};")
        branches[0].append(f"{name} = {x.text};")
        branches[1].append(f"{name} = {y.text};")
        return Scalar(kind, name)
