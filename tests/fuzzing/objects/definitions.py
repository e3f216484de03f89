"""What a program may refer to. It gets a copy of the text of each definition that it uses."""

# ruff: noqa: F401, F811

import copy
import itertools
import json
import math
import numbers
import operator
import pickle
import random
import statistics
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, is_dataclass, replace
from functools import cache, cached_property, partial, reduce, singledispatch
from threading import local
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import interp1d

import tangens as tg
import tangens.numpy as tnp

ONES = np.ones(3)


class Pair(NamedTuple):
    a: object
    b: object


@dataclass
class Record:
    a: object
    b: object

    def get(self):
        return self.a

    def swap(self):
        self.a, self.b = self.b, self.a


@dataclass(frozen=True, slots=True)
class Frozen:
    a: object


class Tree(tg.TreeClass):
    def __init__(self, a):
        self.a = a


@dataclass
class Derived:
    m: float

    def __post_init__(self):
        self.w = self.m**2


@dataclass
class Lazy:
    m: float

    @cached_property
    def w(self):
        return self.m**2

    def put(self, m):
        self.m = m
        vars(self).pop("w", None)


class Plain:
    def __init__(self, a, b):
        self.a, self.b = a, b

    def get(self):
        return self.a

    def put(self, a):
        self.a = a

    @property
    def value(self):
        return self.b

    @value.setter
    def value(self, b):
        self.b = b


class Child(Plain):
    def get(self):
        return super().value


class Slots:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a


class Operators:
    def __init__(self, a):
        self.__items = [a]

    def __getitem__(self, at):
        return self.__items[at]

    def __setitem__(self, at, item):
        self.__items[at] = item

    def __len__(self):
        return len(self.__items)

    def __iter__(self):
        yield from self.__items

    def __call__(self):
        return self[0]

    def __neg__(self):
        return self[0]

    def __add__(self, _):
        return self[0]

    __radd__ = __add__


class Proxy:
    def __init__(self, **values):
        vars(self)["values"] = values

    def __getattr__(self, name):
        if name in vars(self).get("values", ()):
            return self.values[name]
        raise AttributeError(name)

    def __setattr__(self, name, value):
        self.values[name] = value


class Descriptor:
    def __get__(self, owner, _):
        return owner.stored

    def __set__(self, owner, value):
        owner.stored = value


class Described:
    a = Descriptor()


class Number:
    def __init__(self, a):
        self.a = a

    def __float__(self):
        return float(self.a)

    def __bool__(self):
        return self.a > 2

    def __lt__(self, other):
        return self.a < other

    def __format__(self, spec):
        return format(self.a, spec)

    def __array__(self, dtype=None, copy=None):
        return np.full(3, float(self.a))


def holding(owner, a):
    owner.a = a
    return owner


def inheriting(value):
    class Base:
        a = value

        @classmethod
        def get(cls):
            return cls.a

    return type("Heir", (Base,), {})()


def closure(a):
    def get():
        return a

    def put(new):
        nonlocal a
        a = new

    return get, put


def defaulted(value):
    def get(a=value, *, b=value):
        return a, b

    return get


def cached(a):
    first = [a]

    @cache
    def settings():
        return SimpleNamespace(a=first[0])

    return settings


class Memo:
    def __init__(self, a):
        self.a, self._memo = a, {}
        self._cached = cache(lambda: self.a)

    def get(self):
        if "a" not in self._memo:
            self._memo["a"] = self.a
        return self._memo["a"]

    def put(self, a):
        self.a = a
        self._memo.clear()
        self._cached.cache_clear()


def variable(a):
    made = ContextVar("a")
    made.set(a)
    return made


def counting(a):
    while True:
        yield (a := a + 1)


def unpacked(items):
    first, *_ = items
    for at, item in enumerate(items):
        if at == 1:
            return item
    return first


def by_pattern(holder):
    match holder:
        case [found, *_] | {"a": found} | object(a=found):
            return found
    return None


def by_trial(holder):
    try:
        return holder["c"] if isinstance(holder, Mapping) else holder.c
    except (AttributeError, KeyError):
        return by_pattern(holder)


@contextmanager
def swapped(holder):
    holder.a, holder.b = holder.b, holder.a
    yield holder
    holder.a, holder.b = holder.b, holder.a


def while_swapped(holder):
    with swapped(holder) as inside:
        return inside.a


@singledispatch
def dispatched(value):
    return 2.0


dispatched.register(float, lambda value: 3.0)
dispatched.register(np.ndarray, lambda value: 5.0)


def matched(value):
    match value:
        case float():
            return 2.0
        case np.ndarray():
            return 3.0
        case Record() | [_, *_] | {"a": _}:
            return 5.0
    return 7.0


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()
