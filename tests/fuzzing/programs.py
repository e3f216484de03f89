"""Writes random programs, as Python source. Each line is run as it is written, to learn its type."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzing.holes import INT64, Holes
from fuzzing.operations import GROUPS, WRITES
from fuzzing.prelude import NAMES
from fuzzing.scope import NAME_OF, Scope, UnfitError

_DEEPEST = 3


@dataclass(frozen=True)
class Program:
    source: str
    args: tuple
    is_exact: bool
    has_differences: bool

    def defined_in(self, names):
        namespace = dict(names)
        exec(compile(self.source, "<program>", "exec"), namespace)
        return namespace["program"]

    @cached_property
    def function(self):
        """It returns a tuple, and may write to its arguments."""
        return self.defined_in(NAMES)


def generate(setting, statements, first=None):
    """A program of this many statements, after `first(scope)` if that is given."""
    scope = Scope(setting)
    if first:
        attempt(scope, first)
    block(scope, statements)
    text = "\n".join(scope.lines)
    results = [name for name in scope.own if len(re.findall(rf"\b{name}\b", text)) == 1]
    results = dict.fromkeys([*results, *scope.own[-1:], scope.pick()])
    body = [*scope.lines, f"return ({', '.join(results)},)"]
    names = [x for x in setting.arguments if re.search(rf"\b{x}\b", "\n".join(body))]
    names = names or list(setting.arguments)
    args = tuple(setting.arguments[name] for name in names)
    types = (f"{x}: '{NAME_OF[arg.dtype]}{list(arg.shape)}'" for x, arg in zip(names, args))
    return Program(
        "\n".join(definition("program", types, body)),
        args,
        all(x.is_exact for x in setting.groups)
        and "1j" not in text
        and all(x.dtype.kind != "c" for x in args),
        all(x.has_differences for x in setting.groups),
    )


def definition(name, parameters, lines):
    return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in lines)]


def attempt(scope, statement, tries=200):
    for _ in range(tries):
        used = len(scope.setting.groups)
        try:
            return statement(scope)
        except (UnfitError, MemoryError):  # A key may pick a vast part.
            del scope.setting.groups[used:]
    raise UnfitError


def block(scope, statements):
    shares = {operation: 40, write: 7}
    if scope.depth < _DEEPEST:
        nested = {
            scan: 2,
            counted: 2,
            conditional: 1,
            branch: 2,
            guarded: 0.3,
            mapped: 2,
            wrapped: 0.6,
        }
        nested |= {} if scope.setting.is_wild else {differentiated: 1}
        shares |= {kind: share / (1 + scope.setting.count / 8) for kind, share in nested.items()}
    for _ in range(statements):
        attempt(scope, lambda x: x.random.choices(list(shares), shares.values())[0](x))


def operation(scope, group=None, line=None):
    setting = scope.setting
    if not group:
        groups = [x for x in GROUPS if (x.is_wild if setting.is_wild else x.is_tame)]
        (group,) = scope.random.choices(groups, [x.weight for x in groups])
        line = scope.random.choice(group.lines)
    holes, name = Holes(scope, scope.pick(group.kinds), group.kinds), setting.name("v")
    text = line.format_map(holes)
    if line.startswith("draw"):
        rng = setting.name("rng")
        scope.run([f"{name}, {rng} = {holes['rng']}.{text}"], [name])
        scope.rng = rng
    else:
        scope.run([f"{name} = {text}"], [name])
    setting.groups.append(group)
    is_view = re.fullmatch(r"\{x\}(\[\{basic\}\]|\.T)|tnp.(transpose|flip)\(.*", line)
    if is_view and holes["x"] in scope.writable and scope[name].shape:
        scope.writable.add(name)


def write(scope):
    """Only to an array of this function's own, or a view of one."""
    if not scope.writable or scope.random.random() < 0.15:
        source, name = scope.pick(), scope.setting.name("w")
        if not scope[source].shape:
            raise UnfitError
        scope.run([f"{name} = tnp.array({source})"], [name])
        scope.writable.add(name)
    name = scope.random.choice(sorted(scope.writable))
    if scope[name].ndim and scope.random.random() < 0.3:
        view = scope.setting.name("w")
        scope.run([f"{view} = {name}[{Holes(scope, name, '')['basic']}]"], [view])
        if not scope[name := view].shape:
            raise UnfitError
        scope.writable.add(view)
    holes = Holes(scope, name, scope[name].dtype.kind)
    line = scope.random.choice(WRITES)
    scope.run([line.format_map(holes)])
    if "add.at" in line:  # A GPU adds up the terms of a repeated index in an order of its own.
        scope.setting.groups.append(GROUPS[0]._replace(is_exact=False))
    scope.names.append(name)


class Body(Scope):
    """An inner function, which closes over all that its parent has."""

    def __init__(self, parent):
        super().__init__(parent.setting, parent)
        self.name = parent.setting.name("body")

    def parameter(self, example, is_writable=False):
        return self.add(self.setting.name("p"), example.copy(), is_writable)

    def index(self):
        """A loop's index is a Python number, which has none of an array's methods."""
        name = self.setting.name("k")
        self.lines.append(f"{name} = tnp.astype(tnp.add(index, 0), i64)")
        return self.add(name, np.int64(1))

    def fill(self):
        block(self, self.random.choice([1, 1, 1, 2, 2, 3]))
        return self

    def result(self):
        return self.own[-1] if self.own and self.random.random() < 0.8 else self.pick()

    def following(self, carry):
        """A carry's next value, which stays modest if the setting is tame."""
        value = self[carry]
        if carry in self.writable and self.random.random() < 0.3:
            return carry
        found = self.fitted(self.result(), value.shape, value.dtype)
        if value.dtype.kind not in "fc" or self.setting.is_wild or self.random.random() < 0.3:
            return found
        return f"0.5 * {carry} + near({found})"

    def defined(self, parameters, result):
        return definition(self.name, parameters, [*self.lines, f"return {result}"])


def _tuple(items):
    return f"({''.join(f'{item}, ' for item in items)})"


class Carried:
    """A loop's body and its state: some variables, and perhaps a generator."""

    def __init__(self, scope):
        self.scope, self.body = scope, Body(scope)
        self.initial = [scope.pick() for _ in range(scope.random.choice([1, 1, 2, 2, 3]))]
        self.carries = [self.body.parameter(scope[x], is_writable=True) for x in self.initial]
        self.results = [scope.setting.name("v") for _ in self.carries]
        self.has_rng = not scope.setting.is_wild and scope.random.random() < (
            0.7 if scope.rng else 0.04
        )
        self.body.lines.append(f"{_tuple(self.carries + ['rng'] * self.has_rng)} = state")
        if self.has_rng:
            self.initial.append(Holes(scope, self.initial[0], "")["rng"])
            self.body.values["rng"], self.body.rng = eval(self.initial[-1], scope.values), "rng"
            (draws,) = (x for x in GROUPS if x.lines[0].startswith("draw(Normal"))
            attempt(self.body, lambda x: operation(x, draws, x.random.choice(draws.lines[:8])))

    def following(self):
        return _tuple([*map(self.body.following, self.carries), *[self.body.rng] * self.has_rng])

    def finish(self, lines, call, pattern="{}", more=()):
        rng = [self.scope.setting.name("rng")] * self.has_rng
        targets = pattern.format(_tuple(self.results + rng))
        self.scope.run(
            [*lines, f"{targets} = {call.format(_tuple(self.initial))}"], [*self.results, *more]
        )
        self.scope.rng = rng[0] if rng else self.scope.rng


def _rows(scope, most):
    """A variable with few rows, and an example of one."""
    name = scope.find(lambda x: x.shape and len(x) <= most)
    if not name or scope.random.random() < 0.2:
        shape = (
            scope.random.choice([0, 1, 2, 3, 3, 5, 5, min(most, 19)]),
            *scope.setting.shape()[:1],
        )
        name = scope.argument(shape, scope.setting.dtype())
    value = scope[name]
    return name, value[0] if len(value) else np.ones(value.shape[1:], value.dtype)[()]


def scan(scope):
    loop, (rows, example), stacked = Carried(scope), _rows(scope, 7), scope.setting.name("v")
    body, row = loop.body, loop.body.parameter(example)
    body.fill()
    lines = body.defined(["state", row], f"{loop.following()}, {body.result()}")
    call = f"tg.scan({body.name}, {{}}, {rows}, reverse={scope.random.random() < 0.3})"
    loop.finish(lines, call, f"{{}}, {stacked}", [stacked])


def _counter(scope, length):
    return f"{Holes(scope, scope.pick(), '').integers(())} % {length}"


def counted(scope):
    loop = Carried(scope)
    loop.body.index()
    loop.body.fill()
    stop = scope.random.choice([0, 1, 2, 3, 4, *[_counter(scope, 5)] * 4])
    call = f"tg.fori_loop({scope.random.choice([0, 0, 1])}, {stop}, {loop.body.name}, {{}})"
    loop.finish(loop.body.defined(["index", "state"], loop.following()), call)


def conditional(scope):
    loop = Carried(scope)
    body = loop.body.fill()
    body.lines.insert(0, "left, state = state")
    lines = body.defined(["state"], f"left - 1 - {_counter(body, 2)}, {loop.following()}")
    call = (
        f"tg.while_loop(lambda state: state[0] > 0, {body.name}, ({_counter(scope, 6)}, {{}}))[1]"
    )
    loop.finish(lines, call)


def branch(scope):
    operand, count = scope.pick(), scope.random.choice([2, 2, 3])
    lines, bodies, types = [], [Body(scope) for _ in range(count)], None
    for body in bodies:
        parameter = body.parameter(scope[operand])
        if not types or scope.random.random() < 0.6:
            body.fill()
        types = types or [body[body.result()] for _ in range(scope.random.choice([1, 1, 2]))]
        lines += body.defined(
            [parameter], _tuple(body.fitted(body.result(), x.shape, x.dtype) for x in types)
        )
    names, results = ", ".join(x.name for x in bodies), [scope.setting.name("v") for _ in types]
    if count == 2:
        call = f"tg.cond({_counter(scope, 2)} == 0, {names}, {operand})"
    else:
        call = f"tg.switch({_counter(scope, 3)}, [{names}], {operand})"
    scope.run([*lines, f"{_tuple(results)} = {call}"], results)


def guarded(scope):
    """A read that is out of range wherever its branch is not taken."""
    (rows, _), at, name = _rows(scope, 10**6), scope.shaped((), INT64), scope.setting.name("v")
    fits = f"({at} >= 0) & ({at} < len({rows}))"
    scope.run(
        [f"{name} = tg.cond({fits}, lambda: tg.at({rows})[{at}].get(), lambda: {rows}[0])"], [name]
    )


def mapped(scope):
    body, (rows, example) = Body(scope), _rows(scope, 21 // (1 + scope.depth))
    parameters, operands = [body.parameter(example)], [rows]
    if scope.random.random() < 0.3:
        parameters.append(body.parameter(np.int64(0)))
        operands.append(f"tnp.arange(len({rows}))")
    if scope.rng and scope.random.random() < 0.7:
        body.values["rng"], body.rng = scope[scope.rng], "rng"
        parameters.append("rng")
        operands.append(f"{scope.rng}.split(len({rows}))")
    result, name = body.fill().result(), scope.setting.name("v")
    call = (
        f"tg.vmap({body.name}, out_axes={scope.random.choice([0, 0, -1])})({', '.join(operands)})"
    )
    scope.run([*body.defined(parameters, result), f"{name} = {call}"], [name])


def _applied(scope, kinds, call):
    body, operand, name = Body(scope), scope.pick(kinds), scope.setting.name("v")
    parameter = body.parameter(scope[operand])
    result = body.fill().result()
    line = f"{name} = {call.format(f=body.name, x=operand)}"
    scope.run([*body.defined([parameter], f"tnp.copy({result})[()]"), line], [name])


def wrapped(scope):
    _applied(scope, "biufc", scope.random.choice(["tg.jit({f})({x})", "tg.checkpoint({f})({x})"]))


def differentiated(scope):
    calls = ["tg.grad(lambda x: total({f}(x)))({x})", "tg.jvp({f}, ({x},), (near({x}),))[1]"]
    _applied(scope, "f", scope.random.choice(calls))
    scope.setting.groups.append(GROUPS[0]._replace(is_exact=False))
