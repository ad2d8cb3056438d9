"""Types, declarations and expressions."""

from abc import ABC, abstractmethod
from collections import ChainMap

from pycparser import c_ast

from .code import Code
from .objects import (
    NULL,
    ArrayType,
    Function,
    Place,
    Pointer,
    PointerType,
    StructType,
    Type,
    Value,
    as_target,
    pointer_to,
)
from .objects import as_scalar as scalar
from .scalars import DialectError, Kind, Scalar, binary, constant, convert, literal, unary
from .source import Node

BASIC_TYPES: dict[str, Kind] = {"_Bool": "bool", "int": "int", "unsigned": "uint", "float": "float"}

Scope = ChainMap[str, Place | Value]


class Expressions(ABC):
    def __init__(self, code: Code) -> None:
        self.code = code
        self.typedefs: dict[str, Node] = {}
        self.scope: Scope = ChainMap({"NULL": NULL})

    @abstractmethod
    def call(self, function: Function, arguments: list[Value]) -> Value: ...

    @abstractmethod
    def look_up(self, name: str) -> Place | Value: ...

    def whole_number(self, node: Node) -> int:
        known = scalar(self.value(node)).known
        if known is None:
            raise DialectError("a constant is needed here")
        return int(known)

    def type_of(self, node: Node, initializer: Node = None) -> Type:
        match node:
            case c_ast.PtrDecl():
                return PointerType()
            case c_ast.ArrayDecl():
                length = self.whole_number(node.dim) if node.dim else len(initializer.exprs) if initializer else 0
                return ArrayType(self.type_of(node.type), length)
            case c_ast.Struct():
                return StructType({member.name: self.type_of(member.type) for member in node.decls})
            case c_ast.Enum():
                return "int"
            case c_ast.IdentifierType() if node.names[0] in self.typedefs:
                return self.type_of(self.typedefs[node.names[0]])
            case c_ast.IdentifierType() if len(node.names) == 1 and node.names[0] in BASIC_TYPES:
                return BASIC_TYPES[node.names[0]]
            case c_ast.IdentifierType():
                raise DialectError(f"the type {' '.join(node.names)} is not in the dialect")
        return self.type_of(node.type)

    def initialize(self, place: Place, node: Node) -> None:
        """Runs an initializer. As in C, whatever its list leaves out is zero."""
        if node is not None and not isinstance(node, c_ast.InitList):
            self.code.store(place, self.value(node))
            return
        if isinstance(place.type, StructType):
            parts = [place.member(name) for name in place.type.members]
        elif isinstance(place.type, ArrayType):
            parts = [place.first_item().moved(constant("int", i)) for i in range(place.type.length)]
        else:
            self.code.store(place, NULL if isinstance(place.type, PointerType) else constant("int", 0))
            return
        given, at = {}, 0
        for item in node.exprs if node else []:
            if isinstance(item, c_ast.NamedInitializer):
                (name,) = item.name
                if type(name).__name__ == "ArrayDesignator":  # older versions of pycparser give the bare index
                    name = name.expr
                members = list(place.type.members) if isinstance(place.type, StructType) else None
                at, item = members.index(name.name) if members else self.whole_number(name), item.expr
            given[at] = item
            at += 1
        for at, part in enumerate(parts):
            self.initialize(part, given.get(at))

    def place(self, node: Node) -> Place:
        found = self.evaluate(node)
        if not isinstance(found, Place):
            raise DialectError("a variable is needed here")
        return found

    def value(self, node: Node) -> Value:
        found = self.evaluate(node)
        return self.code.load(found) if isinstance(found, Place) else found

    def operate(self, op: str, a: Value, b: Value) -> Value:
        if isinstance(a, Pointer) and op == "+":
            return pointer_to(as_target(a).moved(self.code.evaluate_once(convert(scalar(b), "int"))))
        if not isinstance(a, Scalar) or not isinstance(b, Scalar):
            raise DialectError(f"{op} needs numbers")
        result = binary(op, a, b)
        return self.code.evaluate_once(result) if result.kind == "float" else result

    def assign(self, op: str, place: Place, value: Value) -> Value:
        self.code.store(place, self.operate(op, self.code.load(place), value) if op else value)
        return value if not op else {}

    def evaluate(self, node: Node) -> Place | Value:
        match node:
            case c_ast.ID():
                return self.look_up(node.name)
            case c_ast.Constant():
                return literal(node.value, node.type in ("float", "double"))
            case c_ast.ArrayRef():
                return as_target(self.operate("+", self.value(node.name), self.value(node.subscript)))
            case c_ast.StructRef():
                whole = self.evaluate(node.name) if node.type == "." else as_target(self.value(node.name))
                if isinstance(whole, dict):
                    return whole[node.field.name]
                assert isinstance(whole, Place)
                return whole.member(node.field.name)
            case c_ast.Cast() if isinstance(kind := self.type_of(node.to_type), str):
                return convert(scalar(self.value(node.expr)), kind)
            case c_ast.CompoundLiteral():
                place = self.code.variable("", self.type_of(node.type), is_stored=False)
                self.initialize(place, node.init)
                return place
            case c_ast.UnaryOp():
                return self.evaluate_unary(node.op, node.expr)
            case c_ast.BinaryOp(op="&&"):
                return self.code.choose(self.test(node.left), lambda: self.test(node.right), lambda: FALSE)
            case c_ast.BinaryOp(op="||"):
                return self.code.choose(self.test(node.left), lambda: TRUE, lambda: self.test(node.right))
            case c_ast.BinaryOp():
                return self.operate(node.op, self.value(node.left), self.value(node.right))
            case c_ast.TernaryOp():
                test = self.test(node.cond)
                return self.code.choose(test, lambda: self.value(node.iftrue), lambda: self.value(node.iffalse))
            case c_ast.Assignment():
                value = self.value(node.rvalue)
                return self.assign(node.op[:-1], self.place(node.lvalue), value)
            case c_ast.FuncCall() if isinstance(function := self.value(node.name), Function):
                return self.call(function, [self.value(argument) for argument in node.args or []])
        raise DialectError(f"this {type(node).__name__} is not in the dialect")

    def evaluate_unary(self, op: str, operand: Node) -> Place | Value:
        if op == "&":
            return pointer_to(self.place(operand))
        if op == "*":
            return as_target(self.value(operand))
        if op in ("++", "--", "p++", "p--"):
            return self.assign(op[-1], self.place(operand), constant("int", 1))
        return unary(op, scalar(self.value(operand)))

    def test(self, node: Node) -> Scalar:
        return convert(scalar(self.value(node)), "bool")


TRUE, FALSE = constant("bool", True), constant("bool", False)
