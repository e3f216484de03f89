"""CasADi as a library: a program runs on NumPy arrays of its scalars, with every loop unrolled."""

import operator
from functools import cache, partialmethod
from types import SimpleNamespace

import numpy as np
import optree

from .libraries import Library, identity


class Scalar:
    """One of CasADi's scalars, kept from taking over the NumPy operations that it appears in."""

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
for name in ["sin", "cos", "exp", "log", "sqrt"]:
    setattr(Scalar, name, partialmethod(Scalar.apply, operator.methodcaller(name)))


def stack(items):
    return optree.tree_map(lambda *leaves: np.stack(leaves), *items)


def offsets(leaves):
    return np.cumsum([leaf.size for leaf in leaves])[:-1]


def shaped_like(tree, flat):
    leaves, structure = optree.tree_flatten(tree)
    pieces = np.split(flat, offsets(leaves))
    return structure.unflatten(piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves))


def scan(step, carry, xs):
    outputs = []
    for x in xs:
        carry, output = step(carry, x)
        outputs.append(output)
    return carry, stack(outputs)


class Casadi(Library):
    """With `native`, CasADi writes C and compiles it. Without, its own interpreter runs."""

    def __init__(self, native=False):
        import casadi

        numpy = vars(np) | {"linalg": SimpleNamespace(cross=np.cross)}
        compiler = {
            "jit": True,
            "compiler": "shell",
            "jit_options": {"flags": ["-O1", "-march=native"]},
        }
        super().__init__(
            casadi=casadi,
            options={"cse": True} | (compiler if native else {}),
            numpy=SimpleNamespace(**numpy),
            jit=identity,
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

    def jacfwd(self, function, argnums):
        """The Jacobians of a vector in leading arguments that are vectors."""

        def jacobians(*args):
            vectors, rest = args[: len(argnums)], args[len(argnums) :]
            whole = self.substituted(self.casadi.jacobian, lambda v: function(*v, *rest), vectors)
            return tuple(np.split(whole, offsets(vectors), axis=1))

        return jacobians

    jacrev = jacfwd

    def prepare(self, case):
        function, args = case.build(self)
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
