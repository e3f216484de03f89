"""Finds the syntax tree of a code object, and compiles a changed tree to stand in for that code.

The text on disk may have been edited since it was imported. So a tree counts only if compiling it
gives the very bytecode that runs.
"""

import __future__

import ast
import copy
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

Definition = ast.FunctionDef | ast.Lambda
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
_NO_ARGUMENTS: dict[str, Any] = {"posonlyargs": [], "kwonlyargs": [], "kw_defaults": []}
_ANYWHERE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


class Source(NamedTuple):
    """A function's tree, which the caller may change, and all that its bytecode depends on."""

    definition: Definition
    code: CodeType
    imported: Sequence[str]
    """The names that its module imports. Python compiles a call of their methods differently."""

    def compile(self) -> CodeType | None:
        """The code of the tree as it is now, with the original's file, lines and free variables."""
        code, statement = self.code, self.definition
        body: list[ast.stmt] = [
            ast.Expr(statement, **_ANYWHERE) if isinstance(statement, ast.Lambda) else statement
        ]
        body, depth = _nested_as(code, body)
        if self.imported:
            names = [ast.alias(name, **_ANYWHERE) for name in self.imported]
            body.insert(0, ast.Import(names, **_ANYWHERE))
        flags = code.co_flags & __future__.annotations.compiler_flag
        found: CodeType = compile(
            ast.Module(body, []), code.co_filename, "exec", flags, dont_inherit=True
        )
        for _ in range(depth + 1 + bool(getattr(statement, "type_params", ()))):
            # Lambdas among the decorators and defaults come first, as do lazy annotations.
            inner = (x for x in reversed(found.co_consts) if isinstance(x, CodeType))
            found = next(x for x in inner if x.co_name != "__annotate__")
        if found.co_freevars != code.co_freevars:
            return None
        return found.replace(co_qualname=code.co_qualname, co_flags=code.co_flags)


def _nested_as(code: CodeType, body: list[ast.stmt]) -> tuple[list[ast.stmt], int]:
    """Put a body in the classes and functions that the code's qualified name lists; count them.

    The classes mangle private names and provide for `super()`. The functions declare the cells.
    """
    scopes = re.findall(r"([^.]+)\.(<locals>\.)?", code.co_qualname)
    for name, is_function in reversed(scopes):
        if is_function or name.startswith("<"):
            cells = [ast.arg(name, **_ANYWHERE) for name in code.co_freevars]
            arguments = ast.arguments(args=cells, defaults=[], **_NO_ARGUMENTS)
            body = [ast.FunctionDef(name, arguments, body, [], **_ANYWHERE)]
        else:
            body = [ast.ClassDef(name, [], [], body, [], **_ANYWHERE)]
    return body, len(scopes)


def source_of(code: CodeType, namespace: dict[str, Any]) -> Source | None:
    """The source of code whose globals are `namespace`, unless it is missing or has changed."""
    lines = _lines(code.co_filename, namespace)
    if code.co_firstlineno > len(lines):
        return None
    for source in _candidates(code, lines, namespace):
        with suppress(SyntaxError):
            if _is_same(source.compile(), code):
                return source
    return None


def _lines(file: str, namespace: dict[str, Any]) -> Sequence[str]:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    linecache.checkcache(file)
    return linecache.getlines(file, namespace)


def _candidates(code: CodeType, lines: Sequence[str], names: dict[str, Any]) -> Iterator[Source]:
    """Parsing a whole file takes milliseconds, so the function's own lines are tried first."""
    variables = *code.co_names, *code.co_varnames, *code.co_freevars
    modules = [name for name in variables if isinstance(names.get(name), ModuleType)]
    for text in _excerpts(code, lines):
        for definition in _definitions(_parsed(text, code.co_filename), code):
            yield Source(definition, code, modules)
            if modules:  # A notebook compiles each statement by itself.
                yield Source(definition, code, ())
    module, imported = _whole_file("".join(lines), code.co_filename)
    for definition in map(copy.deepcopy, _definitions(module, code)):
        yield Source(definition, code, imported)
        yield Source(definition, code, ())


def _excerpts(code: CodeType, lines: Sequence[str]) -> Iterator[str]:
    """Texts that may hold just this function, at its own lines and columns."""
    first = code.co_firstlineno - 1
    ends = [(line or 0, column or 0) for _, line, _, column in code.co_positions()]
    last, column = max([(first + 1, 0), *ends])
    if code.co_name != "<lambda>":
        opening = "if 1:\n" if lines[first][:1].isspace() else "\n"
        for extra in (0, 1):  # A closing bracket may have a line of its own.
            yield "\n" * (first - 1) + opening * bool(first) + "".join(lines[first : last + extra])
    elif last <= len(lines):
        own = b"".join(
            [*map(str.encode, lines[first : last - 1]), lines[last - 1].encode()[:column]]
        )
        for start in reversed([x.start() for x in re.finditer(rb"\blambda\b", own)]):
            if start and b"\n" not in own[:start]:
                body = own[start:].decode(errors="replace")
                yield "\n" * first + "(".ljust(start) + body + ")"


def _parsed(text: str, file: str) -> list[ast.stmt]:
    try:
        return ast.parse(text, file).body
    except (SyntaxError, ValueError):
        return []


def _definitions(nodes: Iterable[ast.AST], code: CodeType) -> Iterator[Definition]:
    """Those that have this code's name and first line."""
    line = code.co_firstlineno
    for node in nodes:
        decorators = getattr(node, "decorator_list", ())
        first = getattr(decorators[0] if decorators else node, "lineno", None)
        if first is not None and not first <= line <= getattr(node, "end_lineno", line):
            continue
        is_named = getattr(node, "name", "<lambda>") == code.co_name
        if isinstance(node, Definition) and first == line and is_named:
            yield node
        yield from _definitions(ast.iter_child_nodes(node), code)


@lru_cache(maxsize=4)
def _whole_file(text: str, file: str) -> tuple[list[ast.stmt], list[str]]:
    """Its statements, and the names that it imports."""
    module = _parsed(text, file)
    names, pending = [], list[ast.AST](module)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.alias) and node.name != "*":
            names.append(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, (*_SCOPES, ast.expr)):
            pending += ast.iter_child_nodes(node)
    return module, names


def _is_same(a: object, b: object) -> bool:
    """Whether two constants are equal. For code, that takes in the place of each instruction."""
    if isinstance(a, CodeType) and isinstance(b, CodeType):
        return (
            a.replace(co_consts=()) == b.replace(co_consts=())
            and a.co_linetable == b.co_linetable
            and len(a.co_consts) == len(b.co_consts)
            and all(map(_is_same, a.co_consts, b.co_consts))
        )
    return type(a) is type(b) and (a == b if isinstance(a, frozenset) else repr(a) == repr(b))
