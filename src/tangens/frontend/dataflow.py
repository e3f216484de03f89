"""What a method stores in its instance, as graphs of operations. It is read, and never run.

For `self.w = 2 * square(self.m)`, the step for `w` is a product of the constant 2 and of what
`square` returns, since the user's functions are inlined. A statement that no attribute depends on,
such as a `print`, leaves no step. A loop, a write in place or a call of unknown code leaves one
that says what flows into it, but that cannot be repeated.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tangens.core.libraries import inherited, library_of
from tangens.frontend.skimming import skim
from tangens.frontend.source import source_of
from tangens.frontend.steps import (
    CONVERSIONS,
    DRAWS,
    SHAPES,
    WRITES,
    Role,
    Step,
    choice,
    is_pure,
    looked_up,
    opaque,
    parameter,
    write_to,
)
from tangens.frontend.twins import twin_or_same

_MOST_INLINED, _MOST_REPEATS = 100, 12
ANY_OTHER = "__dict__"
"""The attribute that stands for those whose names are computed, as by `setattr(self, name, x)`."""
_OPERATORS = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Tuple, ast.List, ast.Dict


def _is_generated(function: Any) -> bool:
    """Whether this is the constructor that `dataclass`, `autoinit` or `namedtuple` writes."""
    is_tuples = str(function.__globals__.get("__name__")).startswith("namedtuple_")
    is_autoinits = library_of(function) == "tangens" and hasattr(function, "__signature__")
    return is_tuples or is_autoinits or "__create_fn__" in function.__code__.co_qualname


class Instance:
    """The attributes that an instance of `kind` would have after the methods that it is given."""

    def __init__(self, kind: type, is_random: dict[type, bool] | None = None) -> None:
        self.kind, self.attributes, self.itself = kind, dict[str, Step](), Step()
        self.before: dict[str, Step] = {}
        """The attributes that are read before they are assigned."""
        self.inlined: list[CodeType] = []
        self.is_random = {} if is_random is None else is_random
        """For each class that it constructs, whether that draws its values."""
        self.has_drawn = False

    def construct(self) -> Instance:
        self.run(inherited(self.kind, "__new__" if issubclass(self.kind, tuple) else "__init__"))
        return self

    def run(
        self, method: Any, args: Sequence[Step] = (), keywords: dict[str, Step] | None = None
    ) -> Step:
        """What a method returns. Its parameters that are not given are unknown."""
        return self.inline(inspect.unwrap(method), [self.itself, *args], keywords or {})

    def inline(self, function: Any, args: Sequence[Step], keywords: dict[str, Step]) -> Step:
        unknown = self.opaque([*args, *keywords.values()])
        if type(function) is not FunctionType or len(self.inlined) > _MOST_INLINED:
            return unknown
        if self.inlined.count(function.__code__) >= _MOST_REPEATS:  # It may be recursive.
            return unknown
        self.inlined.append(function.__code__)
        signature = inspect.signature(function)
        variables = {name: parameter(name) for name in signature.parameters}
        with suppress(TypeError):
            for name, x in signature.bind_partial(*args, **keywords).arguments.items():
                rest = x.values() if type(x) is dict else x
                variables[name] = x if type(x) is Step else self.opaque(rest)
        if len(args) > 1 or keywords or self.itself not in args:  # The call itself is in sight.
            for name, x in signature.parameters.items():
                if variables[name] not in (*args, *keywords.values()) and x.default is not x.empty:
                    variables[name] = Step(functools.partial(lambda x: x, x.default))
        if _is_generated(function):
            return self._set_fields(dict(list(variables.items())[1:]))
        source = source_of(function.__code__, function.__globals__)
        if source is None:
            skim(self, function, variables)
            return opaque([unknown, *variables.values()])
        frame = _Frame(self, function, variables)
        if isinstance(source.definition, ast.Lambda):
            return frame.value(source.definition.body)
        frame.block(source.definition.body)
        return frame.variables.get("return", unknown)

    def _set_fields(self, given: dict[str, Step]) -> Step:
        after = inherited(self.kind, "__post_init__")
        code = getattr(after, "__code__", None)
        passed_on = code.co_varnames[1 : code.co_argcount] if code else ()
        self.attributes |= {name: x for name, x in given.items() if name not in passed_on}
        self.run(after, [given.get(name) or parameter(name) for name in passed_on])
        return self.itself

    def opaque(self, flows: Iterable[Step]) -> Step:
        """The result of unknown code, which may read any attribute if it gets the instance."""
        flows = list(flows)
        names = [*self.attributes] if self.itself in flows else []
        return opaque([*flows, *map(self.read, names)])

    def held(self, name: str) -> Step:
        return self.attributes.get(name) or self.before.setdefault(name, parameter(name))

    def read(self, name: str) -> Step:
        if name == ANY_OTHER:
            return self.attributes.setdefault(name, opaque())
        member = inherited(self.kind, name)
        if isinstance(member, property | functools.cached_property) and name not in self.attributes:
            return self.run(member.fget if isinstance(member, property) else member.func)
        return Step(lambda x: x, [self.held(name)], [self.held(name)], Role.READ, name)

    def assign(self, name: str, value: Step) -> None:
        if isinstance(member := inherited(self.kind, name), property):
            self.run(member.fset, [value])
        else:
            self.attributes.pop(name, None)  # They are kept in the order of assignment.
            self.attributes[name] = value


class _Frame:
    """One call of a function."""

    def __init__(
        self, instance: Instance, function: FunctionType, variables: dict[str, Step]
    ) -> None:
        self.instance, self.function, self.variables = instance, function, variables

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for at, statement in enumerate(statements):
            match statement:
                case ast.If(test, [*_, ast.Return()] as body, orelse):
                    self._branch(self.value(test), body, [*orelse, *statements[at + 1 :]])
                    return
                case ast.If(_, [*_, ast.Raise()], body) | ast.With(_, body):
                    self.block(body)
                case ast.If(test, body, orelse):
                    self._branch(self.value(test), body, orelse)
                case ast.Assign(targets, value):
                    self._assign(targets, self.value(value))
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign([target], self.value(value))
                case ast.AugAssign(target, operator, value):
                    self._assign([target], self.value(ast.BinOp(target, operator, value)))
                case ast.Return(ast.expr() as value):
                    self.variables["return"] = self.value(value)
                case ast.Expr(value):
                    self.value(value)
                case ast.For(target, items, body):
                    self._assign([target], opaque([self.value(items)]))
                    self._branch(opaque(), body * 2, [])
                case ast.While(_, body):
                    self._branch(opaque(), body * 2, [])
                case ast.Try(body, handlers, orelse, finalbody):
                    self.block([*body, *orelse])
                    for handler in handlers:
                        self._branch(opaque(), handler.body, [])
                    self.block(finalbody)
                case ast.Match(_, cases):
                    for case in cases:
                        self._branch(opaque(), case.body, [])
                case ast.FunctionDef(name):
                    self.variables[name] = self._unknown(statement)

    def _branch(self, test: Step, body: Sequence[ast.stmt], orelse: Sequence[ast.stmt]) -> None:
        instance = self.instance
        start = dict(self.variables), dict(instance.attributes)
        self.block(body)
        variables, attributes = self.variables, instance.attributes
        self.variables, instance.attributes = start
        self.block(orelse)
        for name, step in variables.items():
            self.variables[name] = choice(test, step, self.variables.get(name, step))
        for name in instance.attributes | attributes:
            taken = attributes.get(name) or instance.before.setdefault(name, parameter(name))
            instance.attributes[name] = choice(test, taken, instance.held(name))

    def _assign(self, targets: Iterable[ast.expr], value: Step) -> None:
        for target in targets:
            match target:
                case ast.Name(name):
                    self.variables[name] = value
                case ast.Attribute(owner, name) if self.value(owner) is self.instance.itself:
                    self.instance.assign(name, value)
                case ast.Attribute(owner) | ast.Subscript(owner):
                    write_to(self.value(owner), [value])
                case ast.Tuple(parts) | ast.List(parts):
                    is_paired = value.role is Role.DISPLAY and len(value.flows) == len(parts)
                    for at, part in enumerate(parts):
                        item = Step(functools.partial(_item, at), [value], [value])
                        self._assign([part], value.flows[at] if is_paired else item)
                case ast.Starred(rest):
                    self._assign([rest], opaque([value]))

    def value(self, node: ast.expr) -> Step:
        match node:
            case ast.Constant(constant):
                return Step(lambda: constant, known=constant)
            case ast.Name(name):
                return self.variables.get(name) or looked_up(lambda: self._outer(name))
            case ast.Attribute(owner, name):
                return self._member(self.value(owner), name)
            case ast.Call():
                return self._call(node)
            case ast.IfExp(test, a, b):
                return choice(self.value(test), self.value(a), self.value(b))
            case ast.BoolOp(ast.Or(), values):
                return functools.reduce(lambda x, y: choice(x, x, y), map(self.value, values))
            case ast.BoolOp(ast.And(), values):
                return functools.reduce(lambda x, y: choice(x, y, x), map(self.value, values))
            case ast.NamedExpr(target, value):
                self._assign([target], step := self.value(value))
                return step
        return self._operation(node) if isinstance(node, _OPERATORS) else self._unknown(node)

    def _outer(self, name: str) -> Any:
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or ()))
        if name in cells:
            return cells[name].cell_contents
        names = self.function.__globals__
        return names[name] if name in names else getattr(builtins, name)

    def _member(self, owner: Step, name: str) -> Step:
        if owner is self.instance.itself:
            return self.instance.read(name)
        if isinstance(owner.known, ModuleType | type | np.ufunc):
            return looked_up(lambda: getattr(owner.known, name))
        if name in SHAPES:
            return Step(lambda x: getattr(x, name), [owner])
        return Step(lambda x: getattr(x, name), [owner], [owner], Role.MEMBER, name)

    def _operation(self, node: ast.expr) -> Step:
        extractor = _Operands()
        template = ast.Expression(extractor.generic_visit(copy.deepcopy(node)))  # type: ignore[arg-type]
        inputs = list(map(self.value, extractor.operands))

        def function(*values: Any) -> Any:
            code = compile(ast.fix_missing_locations(template), "<operator>", "eval")
            return eval(code, {f"x{at}": x for at, x in enumerate(values)})

        if isinstance(node, ast.Subscript):
            return Step(function, inputs, inputs[:1], name="[]")
        role = Role.DISPLAY if isinstance(node, ast.Tuple | ast.List) else Role.OPERATION
        if isinstance(getattr(node, "op", None), ast.Mult) and any(
            x.name == "ones" for x in inputs
        ):
            role = Role.FILL
        return Step(function, inputs, () if isinstance(node, ast.Compare) else inputs, role)

    def _unknown(self, node: ast.AST) -> Step:
        """A comprehension, say, or a nested function: all that it reads flows into it."""
        inner = _Frame(self.instance, self.function, dict(self.variables))
        for loop in getattr(node, "generators", ()):
            inner._assign([loop.target], opaque([inner.value(loop.iter)]))
        parts = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.comprehension))
        steps = (inner.value(x) if isinstance(x, ast.expr) else inner._unknown(x) for x in parts)
        return self.instance.opaque(steps)

    def _call(self, node: ast.Call) -> Step:
        instance = self.instance
        args = list(map(self.value, node.args))
        keywords = {x.arg or "**": self.value(x.value) for x in node.keywords}
        is_spread = "**" in keywords or any(isinstance(x, ast.Starred) for x in node.args)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name in ("setattr", "__setattr__") and len(args) > 1:
            if isinstance(args[-2].known, str) and args[:-2] in ([], [instance.itself]):
                instance.assign(args[-2].known, args[-1])
            elif args[0] is instance.itself:
                write_to(instance.read(ANY_OTHER), args[-1:])
            return opaque()
        if name == "vars" and args == [instance.itself]:
            return instance.read(ANY_OTHER)
        if method := self._own_method(node.func):
            args = args[name == "__new__" :]
            if isinstance(method, staticmethod):
                return instance.inline(method.__func__, args, keywords)
            return instance.run(method) if is_spread else instance.run(method, args, keywords)
        callee = self.value(node.func)
        is_users = instance.itself in args[:1] or not library_of(callee.known)
        if type(callee.known) is FunctionType and is_users and not is_spread:
            return instance.inline(callee.known, args, keywords)
        return self._foreign_call(callee, name, args, keywords, is_spread)

    def _own_method(self, node: ast.expr) -> Any:
        """The function that `self.name` or `super().name` stands for."""
        kind, found = self.instance.kind, None
        match node:
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                owner = looked_up(lambda: self._outer("__class__")).known
                bases = (
                    kind.__mro__[kind.__mro__.index(owner) + 1 :] if owner in kind.__mro__ else ()
                )
                found = next((vars(x)[name] for x in bases if name in vars(x)), None)
                found = getattr(found, "__func__", found) if name == "__new__" else found
            case ast.Attribute(ast.Name(variable), name):
                if self.variables.get(variable) is self.instance.itself:
                    found = inherited(kind, name)
        return found if isinstance(found, FunctionType | staticmethod) else None

    def _foreign_call(
        self, callee: Step, name: str, args: list[Step], keywords: dict[str, Step], is_spread: bool
    ) -> Step:
        receiver = list(callee.flows) if callee.role is Role.MEMBER else []
        flows = [*(receiver or [callee]), *args, *keywords.values()]
        first = [*receiver, *args][:1]
        if (first and name in WRITES) or "out" in keywords:
            write_to(keywords.get("out") or first[0], flows[1:])
            return opaque(flows)
        if name in DRAWS or self._is_random(callee.known):
            self.instance.has_drawn = True
            return Step(role=Role.DRAW)
        can_repeat = hasattr(np.ndarray, name) if receiver else is_pure(callee.known)
        hides_code = any(type(x.known) is FunctionType for x in flows[1:])

        def function(f: Any, *values: Any) -> Any:
            return twin_or_same(f)(*values[: len(args)], **dict(zip(keywords, values[len(args) :])))

        inputs = [callee, *args, *keywords.values()]
        if not can_repeat or is_spread or hides_code:
            return opaque() if name in SHAPES else self.instance.opaque(flows)
        if name in CONVERSIONS and first:
            return Step(function, inputs, first, Role.CONVERSION)
        if name in ("full", "full_like"):
            return Step(function, inputs, flows[2:3], Role.FILL)
        return Step(function, inputs, () if name in SHAPES else flows, name=name)

    def _is_random(self, callee: Any) -> bool:
        """Whether this is a library's sampler, or a class of the user's that draws its values."""
        if isinstance(callee, type) and not library_of(callee):
            random = self.instance.is_random
            if callee not in random:
                random[callee] = False  # For a class that makes its own instances.
                random[callee] = Instance(callee, random).construct().has_drawn
            return random[callee]
        return "random" in str(getattr(callee, "__module__", "")).split(".")


def _item(at: int, values: Any) -> Any:
    return values[at]


class _Operands(ast.NodeTransformer):
    """Replaces an operator's operands by `x0`, `x1` and so on."""

    def __init__(self) -> None:
        self.operands: list[ast.expr] = []

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Store):  # The target of `+=` is read too.
            return ast.Load()
        is_index = isinstance(node, ast.Tuple) and any(type(x) is ast.Slice for x in node.elts)
        if not isinstance(node, ast.expr) or isinstance(node, ast.Slice | ast.Starred) or is_index:
            return self.generic_visit(node)
        self.operands.append(node)
        return ast.Name(f"x{len(self.operands) - 1}", ast.Load())
