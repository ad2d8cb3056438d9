"""Statements and calls: running a whole kernel."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pycparser import c_ast

from .code import Code
from .expressions import Expressions
from .objects import ArrayType, Function, Place, PointerType, Value
from .objects import as_scalar as scalar
from .scalars import DialectError, Scalar, bits_float, constant, convert, float_bits
from .source import Node, changed_names, has_return

# Each backend's prelude defines these functions for its device. It also defines every function that has no body.
FROM_PRELUDE = {"element_fma", "element_round", "gk_float_bits", "gk_float_from_bits"}

MOST_UNROLLED = 32  # iterations of a loop under LANE_UNROLL
SHORT_LOOP_LINES = 80  # a device may unroll an innermost loop with fewer lines; try_pair() has about 70


class Kernel(Expressions):
    def __init__(self, unit: Node, code: Code) -> None:
        super().__init__(code)
        self.file_scope = self.scope
        self.globals: dict[str, Node] = {}  # each is evaluated when first used
        self.body: Node = None  # of the function that is running
        for node in unit.ext:
            self.add_global(node)

    def add_global(self, node: Node) -> None:
        if isinstance(node, c_ast.FuncDef):
            self.scope[node.decl.name] = Function(node.decl.name, node)
            return
        inner = getattr(node, "type", None)
        inner = inner.type if isinstance(inner, c_ast.TypeDecl) else inner
        if isinstance(inner, c_ast.Enum) and inner.values:
            number = -1
            for item in inner.values:
                number = self.whole_number(item.value) if item.value else number + 1
                self.scope[item.name] = constant("int", number)
        if isinstance(node, c_ast.Typedef):
            self.typedefs[node.name] = node.type
        elif isinstance(inner, c_ast.FuncDecl):
            self.scope.setdefault(node.name, Function(node.name, c_ast.FuncDef(node, None, None)))
        elif isinstance(node, c_ast.Decl) and node.name:
            self.globals[node.name] = node

    @contextmanager
    def inside(self, scope: ChainMap[str, Place | Value]) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def look_up(self, name: str) -> Place | Value:
        if name not in self.scope:
            if name not in self.globals:
                raise DialectError(f"{name} is not in the dialect")
            with self.inside(self.file_scope):
                self.declare(self.globals[name])
        return self.scope[name]

    def declare(self, node: Node) -> None:
        type = self.type_of(node.type, node.init)
        is_changed = not node.storage and (isinstance(type, ArrayType) or node.name in changed_names(self.body))
        place = self.code.variable(node.name, type, is_stored=is_changed or not (node.init or node.storage))
        if "extern" in node.storage:
            place.fields[()].name, place.fields[()].is_external = node.name, True
        if node.init:
            self.initialize(place, node.init)
        self.scope[node.name] = place

    def call(self, function: Function, arguments: list[Value]) -> Value:
        signature = function.definition.decl.type
        parameters = [parameter for parameter in signature.args or [] if parameter.name]
        is_void = getattr(getattr(signature.type, "type", None), "names", None) == ["void"]
        result = None if is_void else self.type_of(signature.type)
        body = function.definition.body
        if body is None or function.name in FROM_PRELUDE:
            kinds = [self.type_of(parameter.type) for parameter in parameters]
            values = [convert(scalar(x), k) for x, k in zip(arguments, kinds, strict=True) if isinstance(k, str)]
            return self.call_prelude(function.name, values, result)

        caller, self.body = self.body, body
        with self.inside(self.file_scope.new_child()):
            for parameter, argument in zip(parameters, arguments, strict=True):
                type = PointerType() if isinstance(parameter.type, c_ast.ArrayDecl) else self.type_of(parameter.type)
                place = self.code.variable(parameter.name, type, is_stored=parameter.name in changed_names(body))
                self.code.store(place, argument)
                self.scope[parameter.name] = place
            value = self.run([body]) or {}
        self.body = caller
        return convert(scalar(value), result) if isinstance(result, str) else value

    def call_prelude(self, name: str, arguments: list[Scalar], result: object) -> Value:
        known = arguments[0].known if arguments else None
        if known is not None and name == "gk_float_bits":
            return constant("uint", float_bits(known))
        if known is not None and name == "gk_float_from_bits":
            return constant("float", bits_float(int(known)))
        text = f"{name}({', '.join(argument.text for argument in arguments)})"
        if result in ("bool", "int", "uint", "float"):
            return self.code.evaluate_once(Scalar(result, text))
        self.code.lines.append(f"{text};")
        return {}

    def run(self, statements: Sequence[Node]) -> Value | None:
        """Runs statements, and gives the value that they return, or None if they reach their end."""
        unroll = False
        for at, node in enumerate(statements):
            try:
                if isinstance(node, c_ast.If) and has_return(node):
                    return self.run_if(node, statements[at + 1 :])
                value = self.run_one(node, unroll)
            except DialectError as error:
                if ": " in str(error):
                    raise
                raise DialectError(f"{node.coord}: {error}") from None
            if value is not None:
                return value
            unroll = isinstance(node, c_ast.Pragma) and node.string == "unroll"
        return None

    def run_if(self, node: Node, rest: Sequence[Node]) -> Value | None:
        """The statements in `rest` are appended to both branches, so that a branch that returns skips them."""
        test = self.test(node.cond)
        if test.known is not None:
            return self.run([node.iftrue if test.known else node.iffalse, *rest])
        return self.code.choose(
            test, lambda: self.run([node.iftrue, *rest]) or {}, lambda: self.run([node.iffalse, *rest]) or {}
        )

    def run_one(self, node: Node, unroll: bool) -> Value | None:
        match node:
            case None | c_ast.Pragma() | c_ast.EmptyStatement():
                pass
            case c_ast.Compound():
                with self.inside(self.scope.new_child()):
                    return self.run(node.block_items or [])
            case c_ast.Decl():
                self.declare(node)
            case c_ast.Return():
                return self.value(node.expr) if node.expr else {}
            case c_ast.If():
                self.run_if(node, [])
            case c_ast.For() if not has_return(node) and isinstance(node.init, c_ast.DeclList):
                with self.inside(self.scope.new_child()):
                    self.run_for(node, MOST_UNROLLED if unroll else 1)
            case _:
                self.evaluate(node)
        return None

    def counter_values(self, node: Node, most: int) -> list[Value] | None:
        """The values of a loop's counter, if they are constants and there are no more than `most`."""
        counter, step = node.init.decls[0], node.next
        kind = self.type_of(counter.type)
        if len(node.init.decls) > 1 or counter.name in changed_names(node.stmt) or not isinstance(kind, str):
            return None
        values: list[Value] = []
        with self.code.nested_block():
            value = convert(scalar(self.value(counter.init)), kind)
            while value.known is not None and len(values) <= most:
                self.scope[counter.name] = value
                continues = self.test(node.cond).known
                if not continues:
                    return None if continues is None else values
                values.append(value)
                stride = self.value(step.rvalue) if isinstance(step, c_ast.Assignment) else constant("int", 1)
                value = convert(scalar(self.operate(step.op.lstrip("p")[0], value, stride)), kind)
        return None

    def run_for(self, node: Node, most_unrolled: int) -> None:
        with self.inside(self.scope.new_child()):
            values = self.counter_values(node, most_unrolled)
        if values is not None:
            for value in values:
                self.scope[node.init.decls[0].name] = value
                self.run([node.stmt])
            return
        self.run(node.init.decls)
        with self.code.nested_block() as lines:
            continues = self.test(node.cond)
            lines.append(f"if (!{continues.text}) break;")
            self.run([node.stmt, node.next])
        is_short = len(lines) < SHORT_LOOP_LINES and not any("for (;;)" in line for line in lines)
        self.code.block(f"{'SHORT_LOOP' if is_short else 'LONG_LOOP'} for (;;)", lines)
