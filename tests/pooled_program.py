"""A user's script that maps its transformed functions over a pool. It prints the results."""

import functools
import json
import multiprocessing
import sys

import numpy as np

import tangens as tg


def cube(x):
    return x**3


def passing(function):
    return functools.wraps(function)(lambda *args: function(*args))


@tg.jit
def compiled(x):
    return x**3


@tg.jit
@passing
@tg.grad
@tg.grad
def stacked(x):
    return x**3


@tg.jacfwd
def decorated(x):
    return x**3


@tg.custom_jvp
def doubled_slope(x):
    return x


doubled_slope.defjvps(lambda tangent, *_: 2 * tangent)


@tg.custom_vjp
def reversed_slope(x):
    return x


reversed_slope.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))


class Model:
    scale = 5.0

    def plain(self, x):
        return self.scale * x

    renamed = tg.jit(plain)

    @tg.jit
    def compiled(self, x):
        return self.scale * x

    @functools.partial(tg.grad, argnums=1)
    def slope(self, x):
        return self.scale * x * x

    @staticmethod
    @tg.jit
    def static(x):
        return -x

    @classmethod
    @tg.jit
    def of_class(cls, x):
        return cls.scale + x


FUNCTIONS = {
    "jit": compiled,
    "stacked": stacked,
    "decorated": decorated,
    "grad": tg.grad(cube),
    "value_and_grad": tg.value_and_grad(function=cube),
    "grad of jit": tg.grad(compiled),
    "nested": tg.jit(tg.jacrev(tg.jacobian(tg.checkpoint(cube, prevent_cse=False)))),
    "hessian": tg.hessian(cube),
    "vmap": tg.vmap(cube, None, axis_size=2),
    "bcmap": tg.bcmap(cube),
    "custom_jvp": tg.grad(doubled_slope),
    "custom_vjp": tg.grad(reversed_slope),
    "method": Model().compiled,
    "renamed method": Model().renamed,
    "method's gradient": Model().slope,
    "gradient of a method": tg.grad(Model().plain),
    "static method": Model.static,
    "class method": Model.of_class,
}

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        results = {name: pool.map_async(f, [2.0]).get(100)[0] for name, f in FUNCTIONS.items()}
    print(json.dumps({name: np.asarray(x).tolist() for name, x in results.items()}))
