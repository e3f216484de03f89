"""How one leaf is named and stored in a saved file. docs/trees.md specifies it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from tangens.core.tracer import Tracer
from tangens.models.outline import type_name
from tangens.random.generator import Generator, restore

Entry: TypeAlias = dict[str, Any]
Tensors: TypeAlias = Mapping[str, Any]

_WORD = re.compile(r"(?!__metadata__$)[A-Za-z_][A-Za-z0-9_]*")
_NUMBERS = {"array", "scalar", "float", "complex", "int", "bool"}


class EntryError(ValueError):
    """A leaf cannot be saved, or a saved entry cannot be loaded. The message says why."""


def entry_name(path: Sequence[Any]) -> str:
    """Such as `layers.0.weight`. A key that is not an identifier is written as JSON."""

    def step(key: Any) -> str:
        if isinstance(key, str) and _WORD.fullmatch(key):
            return str.__str__(key)
        return json.dumps(key, separators=(",", ":"), default=_plain_key)

    return ".".join(map(step, path))


def _plain_key(key: Any) -> Any:
    if isinstance(key, Enum):
        return key.name
    if isinstance(key, np.generic):
        return key.item()
    raise EntryError(f"has the key {key!r}, which is no string, number or tuple of them")


def encode(name: str, leaf: Any) -> tuple[Entry, Tensors]:
    """A leaf's entry in the header, and its tensors."""
    if type(leaf) in (bool, int, str):
        value = hex(leaf) if type(leaf) is int else leaf
        return {"kind": type(leaf).__name__, "value": value}, {}
    if isinstance(leaf, Generator):
        entry = {"kind": "generator", "class": type(leaf).__name__, "rounds": leaf.rounds}
        key, position = _as_tensor(leaf.key), _as_tensor(leaf.position)
        return entry, {f"{name}/key": key, f"{name}/position": position}
    if kind := _tensor_kind(leaf):
        array = _as_tensor(leaf)
        if array.dtype.kind != "c":
            return {"kind": kind}, {name: array}
        return {"kind": kind, "complex": True}, {name: np.stack([array.real, array.imag], -1)}
    if text := _reference(leaf):
        return {"kind": "reference", "value": text}, {}
    raise EntryError(f"is a {type(leaf).__name__}, which is no array, number, string or function")


def _tensor_kind(leaf: Any) -> str | None:
    if type(leaf) in (np.ndarray, np.memmap) or isinstance(leaf, Tracer):
        return "array"
    if isinstance(leaf, np.generic):
        return "scalar"
    return type(leaf).__name__ if type(leaf) in (float, complex) else None


def _as_tensor(leaf: Any) -> Any:
    array = np.asarray(leaf)
    if array.dtype.kind not in "biufc" or array.real.itemsize > 8:
        raise EntryError(f"has the dtype {array.dtype}, which safetensors cannot hold")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _reference(leaf: Any) -> str | None:
    """The name of a leaf such as a function, which is not saved and is loaded from `like`."""
    if isinstance(leaf, Enum):
        return f"{type(leaf).__name__}.{leaf.name}"
    if isinstance(leaf, np.dtype) or leaf is ...:
        return str(leaf)
    owner = getattr(leaf, "__self__", None)  # A bound method has state, which its name would lose.
    is_function = callable(leaf) and (owner is None or isinstance(owner, ModuleType))
    return getattr(leaf, "__name__", None) if is_function else None


def decode(name: str, entry: Entry, tensor: Callable[[str], Any]) -> Any:
    """The leaf that an entry holds. A reference gives its name."""
    match entry:
        case {"kind": "int", "value": str(text)}:
            return int(text, 16)
        case {"kind": "bool", "value": bool(value)}:
            return value
        case {"kind": "str" | "reference", "value": str(text)}:
            return text
        case {"kind": "generator", "class": str(kind), "rounds": int(rounds)}:
            return _generator(kind, rounds, tensor(f"{name}/key"), tensor(f"{name}/position"))
        case {"kind": "array" | "scalar" | "float" | "complex" as kind}:
            array = tensor(name)
            if entry.get("complex"):
                array = array.view(np.result_type(array, 1j)).squeeze(-1)
            if kind != "array" and array.shape:
                raise EntryError(f"is a {kind} of shape {array.shape}")
            return array if kind == "array" else array[()] if kind == "scalar" else array.item()
    raise EntryError("is of no known kind")


def _generator(kind: str, rounds: int, key: Any, position: Any) -> Generator:
    classes = {cls.__name__: cls for cls in reversed(_descendants(Generator))}
    if kind not in classes:
        raise EntryError(f"is a generator of the unknown class {kind!r}")
    cipher = classes[kind]._default
    is_whole = (key.dtype, key.shape) == (cipher.word, (*position.shape, cipher.key_words))
    if not (is_whole and position.dtype == np.int64):
        raise EntryError(f"has a key or a position that does not fit {kind}")
    return restore(classes[kind], rounds, key, position[..., None])


def _descendants(cls: type[Generator]) -> list[type[Generator]]:
    return [x for child in cls.__subclasses__() for x in (child, *_descendants(child))]


def checked_against(entry: Entry, saved: Any, like: Any) -> Any:
    """The loaded leaf to put in place of `like`. It raises if their shapes or types differ."""
    if entry["kind"] == "reference":
        if saved != _reference(like):
            found = _reference(like) or type_name(like)
            raise EntryError(f"is {saved} in the file, but {found} in like")
        return like
    if isinstance(saved, Generator):
        fits = type(like) is type(saved) and np.shape(like.position) == np.shape(saved.position)
    elif entry["kind"] in _NUMBERS:
        dtypes = {x.dtype.newbyteorder("=") for x in (saved, like) if hasattr(x, "dtype")}
        is_number = isinstance(like, int | float | complex | np.ndarray | np.generic | Tracer)
        fits = is_number and np.shape(like) == np.shape(saved) and len(dtypes) <= 1
    else:
        fits = isinstance(like, str)
    if not fits:
        raise EntryError(f"is {_described(saved)} in the file, but {_described(like)} in like")
    return saved


def _described(leaf: Any) -> str:
    is_batch = isinstance(leaf, Generator) and np.ndim(leaf.position)
    return repr(leaf) if is_batch else type_name(leaf)
