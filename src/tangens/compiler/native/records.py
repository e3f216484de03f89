"""Named tuples that native code reads as C structures, and macros for the runtime's LLVM text.

A field's annotation decides how it is packed, and how LLVM text loads it:

    int, bool       one word, as an i64
    Address         one word, as a pointer
    object          a pointer to that Python object, or a null pointer for `NULL`
    Sequence[...]   a pointer to the packed items, and their number as `%field.count`
"""

import re
from array import array
from collections.abc import Sequence
from functools import cache
from typing import NewType, get_origin, get_type_hints

from tangens.compiler.native import layout

Address = NewType("Address", int)
NULL = object()
METH_KEYWORDS, METH_O, METH_FASTCALL = 0x02, 0x08, 0x80


@cache
def _fields(record: type) -> dict[str, object]:
    return {name: get_origin(kind) or kind for name, kind in get_type_hints(record).items()}


class Packed:
    """Records or integers in consecutive memory. It keeps alive every object that they point to."""

    def __init__(self, items: Sequence[object]) -> None:
        self._items, self._blocks = items, list["array[int]"]()
        self.address = self._pack(items)

    def _pack(self, items: Sequence[object]) -> Address:
        words = array("q")
        for item in items:
            if not isinstance(item, tuple):
                assert isinstance(item, int)
                words.append(item)
                continue
            for kind, value in zip(_fields(type(item)).values(), item):
                if kind is object:
                    words.append(0 if value is NULL else id(value))
                elif kind is Sequence:
                    words.extend((self._pack(value) if value else 0, len(value)))
                else:
                    words.append(value)
        self._blocks.append(words)
        return Address(words.buffer_info()[0])


def _words(record: type) -> list[tuple[str, str]]:
    """The name and the LLVM type of each word of a record."""
    words = []
    for name, kind in _fields(record).items():
        words.append((name, "i64" if kind in (int, bool) else "ptr"))
        words += [(f"{name}.count", "i64")] if kind is Sequence else []
    return words


def load_word(name: str, base: str, offset: int, type: str = "ptr") -> str:
    """LLVM text that loads `%name` from `offset` bytes past `%base`."""
    return f"""
  %{name}.at = getelementptr i8, ptr %{base}, i64 {offset}
  %{name} = load {type}, ptr %{name}.at"""


def load_item(name: str, base: str, index: str, type: str = "ptr") -> str:
    """LLVM text that loads `%name` from the word at `%index` of `%base`."""
    return f"""
  %{name}.at = getelementptr i64, ptr %{base}, i64 %{index}
  %{name} = load {type}, ptr %{name}.at"""


def store_item(name: str, base: str, index: str) -> str:
    """LLVM text that stores the pointer `%name` in the word at `%index` of `%base`."""
    return f"""
  %{name}.to = getelementptr i64, ptr %{base}, i64 %{index}
  store ptr %{name}, ptr %{name}.to"""


def load_fields(name: str, record: type) -> str:
    """LLVM text that loads each field of the record at `%name`, as `%name.field`."""
    words = enumerate(_words(record))
    return "".join(load_word(f"{name}.{field}", name, 8 * at, type) for at, (field, type) in words)


def own_record(name: str, record: type) -> str:
    """`load_fields` in a built-in function, whose `%self` begins with its record's address."""
    address = load_word("address", "self", layout.TUPLE_ITEMS)
    return address + load_word(name, "address", layout.NUMBER) + load_fields(name, record)


def methods(**functions: tuple[str, int]) -> str:
    """CPython's `PyMethodDef` for each function and its flags, under the name of its record."""
    return "".join(
        f'@{function}.name = private constant [9 x i8] c"compiled\\00"\n'
        f"@tangens_{record} = global {{ptr, ptr, i32, ptr}} "
        f"{{ptr @{function}.name, ptr @{function}, i32 {flags}, ptr null}}\n"
        for record, (function, flags) in functions.items()
    )


def loop(name: str, count: str) -> str:
    """LLVM text that runs all up to `end(name)` for each `%name.index` below `%count`.

    The body may skip ahead to the label `%name.next`, or leave for `%name.end`.
    """
    return f"""
  br label %{name}.start
{name}.start:
  br label %{name}.head
{name}.head:
  %{name}.index = phi i64 [0, %{name}.start], [%{name}.following, %{name}.next]
  {require(f"{name}.remains", f"slt i64 %{name}.index, %{count}", f"{name}.end")}"""


def end(name: str) -> str:
    return f"""
  br label %{name}.next
{name}.next:
  %{name}.following = add i64 %{name}.index, 1
  br label %{name}.head
{name}.end:"""


def for_each(name: str, sequence: str, record: type) -> str:
    """A `loop` over the records of a sequence, with the fields of each loaded."""
    type = f"[{len(_words(record))} x i64]"
    item = f"\n  %{name} = getelementptr {type}, ptr %{sequence}, i64 %{name}.index"
    return loop(name, f"{sequence}.count") + item + load_fields(name, record)


def require(name: str, comparison: str, otherwise: str) -> str:
    """LLVM text that goes on if an `icmp` holds, and else jumps to the label `%otherwise`."""
    return f"""
  %{name} = icmp {comparison}
  br i1 %{name}, label %{name}.holds, label %{otherwise}
{name}.holds:"""


def declared(text: str) -> str:
    """The text, and a declaration of each function that it calls and does not define."""
    defined, found = re.findall(r"^define .*?@([\w.]+)", text, re.MULTILINE), {}
    for result, name, args in re.findall(r"call (\w+|\{.*?\}) @([\w.]+)\(([^)]*)\)", text):
        types = ", ".join(arg.split()[0] for arg in args.split(",") if arg)
        found[name] = f"\ndeclare {result} @{name}({types})"
    return text + "".join(line for name, line in found.items() if name not in defined)
