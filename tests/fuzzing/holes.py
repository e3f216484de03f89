"""Fills the holes in a line. Each has one value in a line, however often it occurs."""

import numpy as np

from fuzzing.scope import NAME_OF, UnfitError, broadcasts

INT64 = np.dtype(np.int64)
GENERATORS = ["Philox4x32"] * 8 + ["Philox2x32", "Philox2x64", "Philox4x64", "ChaCha"]
GENERATORS += ["Threefry2x32", "Threefry4x32", "Threefry2x64", "Threefry4x64"]


class Holes(dict):
    def __init__(self, scope, x, kinds):
        super().__init__(x=x)
        self.scope, self.random, self.kinds = scope, scope.random, kinds
        self.shape, self.dtype_of_x = scope[x].shape, scope[x].dtype
        self.part_shape = ()

    def __missing__(self, hole):
        self[hole] = getattr(self, hole)()
        return self[hole]

    def _chance(self, probability):
        return self.random.random() < probability

    def _within(self, shape):
        """A shape that broadcasts to this one."""
        if self._chance(0.5):
            return shape
        return tuple(
            1 if self._chance(0.2) else n for n in shape[self.random.randint(0, len(shape)) :]
        )

    def _partner(self, kinds, shape):
        found = self.scope.find(
            lambda y: (
                y.dtype.kind in kinds and (broadcasts(y.shape, shape) or broadcasts(shape, y.shape))
            )
        )
        if found and self._chance(0.4 if found == self["x"] else 0.85):
            return found
        is_alike = self.dtype_of_x.kind in kinds and self._chance(0.7)
        dtype = self.dtype_of_x if is_alike else self.scope.setting.dtype(kinds)
        return self.scope.argument(self._within(shape), dtype)

    def y(self):
        """An operand that broadcasts with `x`, or a Python number."""
        if self._chance(0.15):
            floats = ["0.0", "1.0", "0.5", "(-1.25)", "0.1"] if self.dtype_of_x.kind in "fc" else []
            return self.random.choice(["0", "1", "2", "(-1)", *floats])
        return self._partner(self.kinds, self.shape)

    z = y

    def c(self):
        """A condition that broadcasts with `x`."""
        name = self._partner("biuf", self.shape)
        return name if self.scope[name].dtype == bool else f"({name} > 0.137)"

    def like(self):
        return self.scope.shaped(self.shape, self.dtype_of_x)

    def factor(self):
        """What `x` can be multiplied by, as a matrix."""
        shape = (*self.shape[-1:], *self.scope.setting.shape()[:1])
        return self.scope.shaped(shape, self.dtype_of_x)

    def matrix(self):
        if len(self.shape) > 1 and 0 < self.shape[-1] == self.shape[-2] < 22:
            return self["x"]
        size = self.random.choice([1, 2, 2, 3, 3, 4, 9, 18])
        shape = (*[self.random.choice([1, 3, 5])] * self._chance(0.2), size, size)
        return self.scope.fitted(self["x"], shape, self.dtype_of_x)

    def points(self):
        shape = self.random.choice([6, 9, 21, 70]), self.random.choice([2, 3, 4])
        return self.scope.fitted(self["x"], shape, self.dtype_of_x)

    def dtype(self):
        return NAME_OF[self.random.choice([x for x in NAME_OF if x.kind != "c"])]

    def float(self):
        return self.random.choice(["f32", "f64"])

    def small(self):
        return self.random.randint(-3, 5)

    def padding(self):
        return repr(self.random.choice(["edge", "wrap", "reflect", "symmetric"]))

    def axis(self):
        if not self.shape:
            raise UnfitError
        return self.random.randrange(-len(self.shape), len(self.shape))

    def axes(self):
        if self._chance(0.3):
            return None
        return tuple(self.order()[: self.random.randint(1, 2)])

    def order(self):
        return self.random.sample(range(len(self.shape)), len(self.shape))

    def reshaped(self):
        lengths = [self.shape[axis] for axis in self.order()]
        if len(lengths) > 1 and self._chance(0.5):
            lengths[:2] = [lengths[0] * lengths[1]]
        elif factors := [n for n in (2, 3, 4, 7) if lengths and lengths[-1] % n == 0]:
            lengths[-1:] = lengths[-1] // factors[-1], factors[-1]
        return tuple(lengths or [1])

    def wider(self):
        return (*self.scope.setting.shape()[:1], *self.shape)

    def integers(self, shape=None):
        """An expression of int64, known only at run time."""
        if shape is None:
            shape = self.scope.setting.shape()[:2] if self._chance(0.5) else ()
        found = self.scope.find(lambda k: k.shape == shape and k.dtype.kind in "iuf")
        name = found if found and self._chance(0.8) else self.scope.argument(shape, INT64)
        if self.scope[name].dtype.kind == "f":
            return f"tnp.astype(tnp.where(abs({name}) < 9, {name} * 7.31, 0), i64)"
        return name if self.scope[name].dtype == INT64 else f"tnp.astype({name}, i64)"

    def index(self, length=None, shape=None):
        """Integers in range for the first axis, perhaps from its end."""
        length = length or (self.shape and self.shape[0])
        if not length:
            raise UnfitError
        return f"{self.integers(shape)} % {self.random.choice([length, length, -length])}"

    def _slice(self, length):
        ends = [
            self.random.choice(["", "", 1, 2, -1, self.random.randint(-length, length)])
            for _ in "ab"
        ]
        step = self.random.choice(["", "", "", "", ":2", ":3", ":-1", ":-1", ":-2"])
        return self.random.choice(
            [":", f"{ends[0]}:{step}", f":{ends[1]}{step}", f"{ends[0]}:{ends[1]}{step}"]
        )

    def span(self):
        """A slice of the first axis whose bounds are computed, and may lie beyond its ends."""
        if not self.shape:
            raise UnfitError
        reach = self.shape[0] + 2
        start, stop = (f"{self.integers(())} % {2 * reach} - {reach}" for _ in "ab")
        step = self.random.choice(["", "", "", ":2", ":-1", ":-3", f":({start}) % 2 * 3 - 1"])
        ends = [f"{start}:", f":{stop}", f"{start}:{stop}", f"{start}:{start} + 3"]
        return self.random.choice(ends) + step

    def _key(self, is_dynamic):
        if not self.shape:
            raise UnfitError
        shape = self.scope.setting.shape()[:2] if self._chance(0.5) else ()
        count, from_end = self.random.randint(1, len(self.shape)), self._chance(0.25)
        items = ["..."] * from_end
        for length in self.shape[-count:] if from_end else self.shape[:count]:
            items += ["None"] * self._chance(0.05)
            if length and is_dynamic and self._chance(0.55):
                items.append(self.index(length, shape))
            elif length and self._chance(0.25):
                items.append(str(self.random.randrange(-length, length)))
            else:
                items.append(self._slice(length))
        key = ", ".join(items)
        trial = {**self.scope.setting.arguments, **self.scope.values}
        self.part_shape = np.shape(eval(f"{self['x']}[{key}]", trial))
        return key

    def basic(self):
        """Slices and constants, which give a view."""
        return self._key(is_dynamic=False)

    def key(self):
        """The same, or integers and arrays of them that are computed."""
        return self._key(is_dynamic=True)

    def part(self):
        """What can be written at the key. NumPy misses the overlap of rows with unequal strides."""
        part = self.scope.fitted(self.scope.pick(), self._within(self.part_shape), self.dtype_of_x)
        return f"tnp.copy({part})" if len(self.part_shape) == 1 else part

    def rng(self):
        return self.scope.rng or f"{self.random.choice(GENERATORS)}({self.random.randrange(99)})"
