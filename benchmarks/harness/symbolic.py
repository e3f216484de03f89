"""CasADi as a library: a program runs on NumPy arrays of its scalars, with every loop unrolled."""

import operator
from functools import cache, partial, partialmethod, reduce
from types import SimpleNamespace

import numpy as np
import optree

from .libraries import Library


class Scalar:
    """One of CasADi's scalars, kept from taking over the NumPy operations that it appears in."""

    dtype = np.dtype(object)

    def __init__(self, expression):
        self.expression = expression

    def apply(self, function, *others):
        if any(isinstance(other, np.ndarray) for other in others):
            return NotImplemented
        return Scalar(function(self.expression, *(getattr(x, "expression", x) for x in others)))


for name in ["add", "sub", "mul", "truediv", "pow", "neg"]:
    function = getattr(operator, name)
    setattr(Scalar, f"__{name}__", partialmethod(Scalar.apply, function))
    setattr(Scalar, f"__r{name}__", partialmethod(Scalar.apply, lambda a, b, f=function: f(b, a)))

ELEMENTWISE = {name: name for name in ["sin", "cos", "exp", "log", "sqrt", "tanh"]} | {
    "abs": "fabs",
    "arccos": "acos",
    "arctan2": "atan2",
    "maximum": "fmax",
    "minimum": "fmin",
}


def elementwise(function):
    """One of CasADi's functions, on arrays that mix its scalars with numbers."""

    def on_scalars(*args):
        return Scalar(
            function(*(x.expression if isinstance(x, Scalar) else float(x) for x in args))
        )

    return lambda *args: np.frompyfunc(on_scalars, len(args), 1)(*args)


def array_functions(casadi):
    """The parts of `numpy` and `special` that the symbolic programs use."""
    xp = SimpleNamespace(**vars(np))
    vars(xp).update({name: elementwise(getattr(casadi, own)) for name, own in ELEMENTWISE.items()})
    erf = elementwise(casadi.erf)

    def logsumexp(x, axis=None, keepdims=False):
        rows = np.ravel(x) if axis is None else np.moveaxis(x, axis, 0)
        most = reduce(xp.maximum, rows)
        total = most + xp.log(np.sum(xp.exp(rows - most), axis=0))
        return np.expand_dims(total, axis) if keepdims else total

    xp.logaddexp = lambda a, b: xp.maximum(a, b) + xp.log(1 + xp.exp(-xp.abs(a - b)))
    xp.clip = lambda x, low, high: xp.minimum(xp.maximum(x, low), high)
    xp.linalg = SimpleNamespace(cross=np.cross, norm=lambda x, axis: xp.sqrt(np.sum(x * x, axis)))
    return xp, SimpleNamespace(
        expit=lambda x: 1 / (1 + xp.exp(-x)),
        ndtr=lambda x: (1 + erf(x / 2**0.5)) / 2,
        logsumexp=logsumexp,
        log_softmax=lambda x, axis: x - logsumexp(x, axis, keepdims=True),
    )


class Updates:
    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        return SimpleNamespace(add=partial(self.added, index))

    def added(self, index, values):
        result = self.array.copy()
        np.add.at(result, index, values)
        return result


def stack(items):
    return optree.tree_map(lambda *leaves: np.stack(leaves), *items)


def offsets(leaves):
    return np.cumsum([leaf.size for leaf in leaves])[:-1]


def shaped_like(tree, flat):
    leaves, structure = optree.tree_flatten(tree)
    pieces = np.split(flat, offsets(leaves))
    return structure.unflatten(piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves))


def scan(step, carry, xs, length=None, reverse=False):
    outputs = [None] * (length or len(optree.tree_leaves(xs)[0]))
    for t in range(len(outputs))[:: -1 if reverse else 1]:
        carry, outputs[t] = step(carry, optree.tree_map(operator.itemgetter(t), xs))
    return carry, stack(outputs)


class Casadi(Library):
    """With `native`, CasADi writes C and compiles it. Without, its own interpreter runs."""

    def __init__(self, native=False):
        import casadi

        numpy, special = array_functions(casadi)
        compiler = {
            "jit": True,
            "compiler": "shell",
            "jit_options": {"flags": ["-O1", "-march=native"]},
        }
        super().__init__(
            casadi=casadi,
            options={"cse": True} | (compiler if native else {}),
            numpy=numpy,
            special=special,
            at=Updates,
            scan=scan,
            vmap=lambda function: lambda *args: stack([function(*row) for row in zip(*args)]),
        )

    def column(self, tree):
        return self.casadi.vcat(
            [x.expression for leaf in optree.tree_leaves(tree) for x in np.ravel(leaf)]
        )

    def scalars(self, expression, shape):
        return np.array([Scalar(x) for x in self.casadi.vertsplit(expression)]).reshape(shape)

    def symbols(self, array):
        return self.scalars(self.casadi.SX.sym("x", array.size), array.shape)

    def substituted(self, derive, function, point):
        """`derive(outputs, inputs)` of a function of one tree, at a point that may be symbolic."""
        variables = optree.tree_map(self.symbols, point)
        inputs = self.column(variables)
        found = self.casadi.densify(derive(self.column(function(variables)), inputs))
        found = self.casadi.substitute(found, inputs, self.column(point))
        return self.scalars(self.casadi.vec(found.T), found.shape)

    def grad(self, function):
        def gradient(params, *data):
            flat = self.substituted(self.casadi.gradient, lambda p: function(p, *data), params)
            return shaped_like(params, flat)

        return gradient

    def jvp(self, function, primals, tangents):
        def product(outputs, inputs):
            return self.casadi.jtimes(outputs, inputs, self.column(tangents))

        # Only Hessian products come here, whose result is shaped like the parameters.
        return None, shaped_like(primals[0], self.substituted(product, function, primals[0]))

    def jacfwd(self, function, argnums=0):
        """The Jacobians of a vector in leading arguments that are vectors."""
        if argnums == 0:
            return lambda *args: self.jacfwd(function, (0,))(*args)[0]

        def jacobians(*args):
            vectors, rest = args[: len(argnums)], args[len(argnums) :]
            whole = self.substituted(self.casadi.jacobian, lambda v: function(*v, *rest), vectors)
            return tuple(np.split(whole, offsets(vectors), axis=1))

        return jacobians

    jacrev = jacfwd

    def stage(self, case, function, args):
        # Indices stay numbers, since the graph is built from them.
        traced = optree.tree_map(lambda x: self.symbols(x) if x.dtype.kind == "f" else x, args)
        pairs = [
            pair
            for pair in zip(*map(optree.tree_leaves, (traced, args)))
            if pair[0].dtype == object
        ]

        @cache
        def built():
            outputs = optree.tree_leaves(function(*traced))
            columns = (
                [self.column(symbols) for symbols, _ in pairs],
                list(map(self.column, outputs)),
            )
            compiled = self.casadi.Function("program", *columns, self.options)
            # Buffers spare each call CasADi's conversions, which would take longer than the work.
            buffer, evaluate = compiled.buffer()
            results = [np.empty(np.shape(output)) for output in outputs]
            for i, (_, array) in enumerate(pairs):
                buffer.set_arg(i, memoryview(array.reshape(-1)))
            for i, array in enumerate(results):
                buffer.set_res(i, memoryview(array.reshape(-1)))
            return evaluate, results, buffer

        def call():
            evaluate, results, _ = built()
            evaluate()
            return results

        return call, ()
