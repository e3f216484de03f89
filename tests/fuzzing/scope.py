"""The variables of a function that is being written, each with an example of its value."""

import math
from dataclasses import dataclass, field
from random import Random

import numpy as np
from support import in_python

from fuzzing.prelude import DTYPES, NAMES

# Registers hold 16 elements, and a packet 2 to 16 lanes. A loop over 256 paths becomes a map.
LENGTHS = {0: 1, 1: 3, 2: 6, 3: 8, 4: 4, 5: 4, 7: 3, 8: 2, 9: 2, 15: 1, 16: 2, 17: 4, 21: 4, 31: 1}
LENGTHS |= {32: 1, 33: 2, 37: 2, 64: 1, 65: 1, 131: 1, 259: 2, 1031: 0.5}
LARGE_LENGTHS = [613, 4099, 70001, 300007]
SHARES = {"f64": 24, "f32": 4, "i64": 4, "c128": 1.5, "c64": 0.4, "bool": 2}
NAME_OF = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


class UnfitError(Exception):
    """The line that was being written is no good, and another is to be tried."""


@dataclass
class Setting:
    """What holds for a whole program."""

    random: Random
    is_wild: bool = False
    """Whether inputs hold NaN, infinities and extremes. If not, values stay finite and modest."""
    has_ties: bool = False
    is_large: bool = False
    arguments: dict = field(default_factory=dict)
    groups: list = field(default_factory=list)
    """Those of the operations used so far."""
    count: int = 0
    repeats: int = 1
    """How many more times over the program may run, for the rows of maps and for derivatives."""

    def __post_init__(self):
        self.lengths = self.random.choices(list(LENGTHS), LENGTHS.values(), k=3)
        self.most_elements = 700_000 if self.is_large else 2500
        if self.is_large:
            self.lengths[0] = self.random.choice(LARGE_LENGTHS)
        self.rng = np.random.default_rng(self.random.getrandbits(32))

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def shape(self):
        while True:
            shape = self.random.choices(
                self.lengths, k=self.random.choice([0, 1, 1, 1, 2, 2, 2, 3])
            )
            if math.prod(shape) <= self.most_elements:
                return tuple(shape)

    def dtype(self, kinds="biufc"):
        kinds = kinds.replace("c", "") if self.is_wild else kinds
        names = [name for dtype, name in NAME_OF.items() if dtype.kind in kinds]
        weights = [
            SHARES.get(name, 0.5) * (name in SHARES or 1 + 3 * self.is_wild) for name in names
        ]
        return np.dtype(DTYPES[self.random.choices(names, weights)[0]])

    def sample(self, shape, dtype):
        rng, kind = self.rng, dtype.kind
        if kind in "fc":
            values = rng.uniform(-1.5, 1.5, shape) + (
                kind == "c" and 1j * rng.uniform(-1, 1, shape)
            )
            values = np.round(2 * values) / 2 if self.has_ties else values
        else:
            values = rng.integers(-9 * (kind == "i"), 2 if kind == "b" else 10, shape)
        values = np.asarray(values).astype(dtype)
        if self.is_wild and kind != "b":
            values = np.where(rng.random(shape) < 0.2, rng.choice(_extremes(dtype), shape), values)
        return values[()]


def _extremes(dtype):
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, info.max - 1, info.min + 1, 0, info.bits], dtype)
    info = np.finfo(dtype)
    sizes = [0, 1, 2, np.inf, info.max, info.tiny, info.smallest_subnormal, 1e-9, 40, 1e12]
    return np.array([*[np.nan] * 5, *sizes, *(-float(x) for x in sizes)], dtype)


class Scope:
    def __init__(self, setting, parent=None):
        self.setting, self.random = setting, setting.random
        self.values = dict(parent.values if parent else NAMES)
        self.names = list(parent.names) if parent else []
        self.rng = parent and parent.rng
        """The name of the latest generator."""
        self.depth = parent.depth + 1 if parent else 0
        self.lines, self.own, self.writable = [], [], set()

    def __getitem__(self, name):
        return self.setting.arguments[name] if name not in self.values else self.values[name]

    def add(self, name, value, is_writable=False):
        self.values[name] = value
        self.names.append(name)
        self.own.append(name)
        if is_writable and value.shape:
            self.writable.add(name)
        return name

    def argument(self, shape, dtype):
        """A new argument of the whole program, which bodies close over."""
        if math.prod(shape) > self.setting.most_elements:
            raise UnfitError
        name = self.setting.name("a")
        self.setting.arguments[name] = self.setting.sample(shape, dtype)
        self.values[name] = self.setting.arguments[name].copy()
        self.names.insert(0, name)
        if not self.depth and shape:
            self.writable.add(name)
        return name

    def find(self, fits):
        """A variable whose value fits, and most likely a recent one."""
        names = [name for name in self.names if fits(self[name])]
        weights = [2**at for at in range(len(names))]
        return self.random.choices(names, weights)[0] if names else None

    def pick(self, kinds="biufc"):
        found = self.find(lambda x: x.dtype.kind in kinds)
        if found and self.random.random() < 0.93:
            return found
        return self.argument(self.setting.shape(), self.setting.dtype(kinds))

    def shaped(self, shape, dtype):
        """An expression of exactly this type."""
        found = self.find(lambda x: (x.shape, x.dtype) == (shape, dtype))
        return found if found and self.random.random() < 0.7 else self.argument(shape, dtype)

    def fitted(self, name, shape, dtype):
        """An expression of exactly this type, which depends on this variable."""
        value, text = self[name], name
        if value.dtype.kind == "c" and dtype.kind != "c":
            text = f"tnp.real({text})"
        if value.dtype.kind in "fc" and dtype.kind in "iu":
            text = f"({text} > 0.137)"
        if value.dtype != dtype:
            text = f"tnp.astype({text}, {NAME_OF[dtype]})"
        if value.shape == shape:
            return text
        if broadcasts(value.shape, shape):
            return f"tnp.broadcast_to({text}, {shape})"
        if not value.size:
            return self.shaped(shape, dtype)
        if value.size < math.prod(shape):
            return f"tnp.resize({text}, {shape})"
        start = self.random.randint(0, value.size - math.prod(shape))
        if not shape:
            return f"tnp.ravel({text})[{start}]"
        return f"tnp.ravel({text})[{start}:{start + math.prod(shape)}].reshape({shape})"

    def run(self, lines, results=()):
        """Run these lines on the examples, and keep them if their results are good."""
        for name, value in self.setting.arguments.items():
            self.values.setdefault(name, value.copy())
        try:
            in_python(exec)("\n".join(lines), self.values)
        except (ArithmeticError, IndexError, MemoryError, TypeError, ValueError) as error:
            raise UnfitError from error
        if not all(self._is_good(self.values[name]) for name in results):
            raise UnfitError
        self.lines += lines
        for name in results:
            self.add(name, self.values[name])

    def _is_good(self, x):
        if not isinstance(x, np.ndarray | np.generic) or x.dtype not in NAME_OF:
            return False
        if x.size > self.setting.most_elements or x.ndim > 4:
            return False
        if self.setting.is_wild:
            return x.dtype.kind != "c"
        return bool(np.all(np.abs(x) < 300)) or (x.dtype.kind in "iu" and x.dtype.itemsize == 1)


def broadcasts(shape, to):
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1]))
