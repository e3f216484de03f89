"""A case is one program at one size and precision, in one form, plain or compiled."""

from typing import NamedTuple

import numpy as np
import optree
import programs  # noqa: F401

from .catalog import PROGRAMS


class Case(NamedTuple):
    name: str
    size: str = "large"
    """One of the program's sizes, or "tenfold" for ten times the large one."""
    dtype: str = "float64"
    form: str = "gradient"
    mode: str = "compiled"

    def __str__(self):
        return " ".join(self)

    @property
    def program(self):
        return PROGRAMS[self.name]

    @property
    def dimensions(self):
        if self.size != "tenfold":
            return self.program.sizes[self.size]
        large, axis = self.program.sizes["large"], self.program.linear_in
        return large | {axis: 10 * large[axis]}

    def build(self, lib):
        """The function, not yet compiled, and its arguments, which are the same every time."""
        rng = np.random.default_rng(0)
        if self.program.group == "jobs":
            return self.program.build(lib, rng)
        model = self.program.build(lib, rng, **self.dimensions)
        args = (model.params, *model.data)
        if self.form == "hvp":
            args = (optree.tree_map(lambda x: rng.normal(size=np.shape(x)), model.params), *args)
        return in_form(lib, model, self.form), optree.tree_map(self.cast, args)

    def cast(self, leaf):
        leaf = np.asarray(leaf)
        return leaf.astype(self.dtype if leaf.dtype.kind == "f" else np.int32, order="C")


def in_form(lib, model, form):
    def hessian_product(direction, params, *data):
        return lib.jvp(lambda p: lib.grad(model.loss)(p, *data), (params,), (direction,))[1]

    if form == "gradient":
        return lib.grad(model.loss)
    return {"value": model.loss, "jacobian": model.jacobian, "hvp": hessian_product}[form]
