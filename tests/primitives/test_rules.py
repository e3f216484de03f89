"""No primitive lacks a rule that it needs, unless it says so by giving False for that rule."""

import gc
import importlib
import inspect
import pkgutil

import mpmath
import numpy as np
import pytest

import tangens as tg
from tangens.compiler.passes.split import split_complex
from tangens.core.primitive import Primitive
from tangens.core.staging import stage
from tangens.core.types import Type
from tangens.numpy.linalg.primitive import MatrixPrimitive
from tangens.primitives.elementwise import Elementwise
from tangens.symbolic import var
from tangens.symbolic.entrywise import _RULES as REWRITTEN
from tangens.symbolic.exact import EXACT_FUNCTIONS
from tangens.symbolic.systems import Multiprecision

for module in pkgutil.walk_packages(tg.__path__, "tangens."):
    importlib.import_module(module.name)
BUILTIN = [x for x in gc.get_objects() if issubclass(type(x), Primitive) and x.is_builtin]
BUILTIN.sort(key=str)
ELEMENTWISE = [x for x in BUILTIN if isinstance(x, Elementwise)]
COMPLEX = Type((), np.dtype(complex))


def takes_complex_numbers_in_numpy(primitive):
    ufunc = getattr(primitive, "ufunc", None) or getattr(primitive, "function", None)
    return isinstance(ufunc, np.ufunc) and any("D" in types for types in ufunc.types)


def test_what_numpy_does_to_complex_numbers_has_a_complex_rule():
    needing = [x for x in BUILTIN if x.is_native and takes_complex_numbers_in_numpy(x)]
    assert len(needing) > 30
    assert not [x for x in needing if x.expand_complex is None and not x.is_partwise]


@pytest.mark.parametrize(
    "primitive",
    [x for x in ELEMENTWISE if x.expand_complex and len(x.partials) == 1],
    ids=str,
)
def test_the_partials_of_a_complex_function_have_complex_rules(primitive):
    params = {"n": 3} if primitive.name == "whole_power" else {}
    slope = lambda f: lambda z: tg.jvp(f, (z,), (z,))[1]
    second = slope(slope(lambda z: primitive(z, **params)))
    graph = split_complex(stage(lambda z: [second(z)], [COMPLEX], "test").graph)
    assert not any(x.primitive.expand_complex and x.type == COMPLEX for x in graph.walk())


def test_a_function_without_a_complex_rule_says_so():
    for function in (np.maximum, np.less):
        with pytest.raises(TypeError, match=f"{function.__name__} does not take complex"):
            tg.jit(function)(np.complex128(1j), np.complex128(2))
    for run in (tg.special.erf, tg.jit(tg.special.erf)):
        with pytest.raises(TypeError, match="does not take complex"):
            run(1j)


def test_what_calls_a_library_has_a_gpu_routine_with_the_same_parameters():
    def calls_library(x):
        source = inspect.getsource(type(x).expand)
        return isinstance(x, MatrixPrimitive) or "by_numpy(" in source or "routine(" in source

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return {x.name for x in found if x.kind is x.POSITIONAL_OR_KEYWORD} - {"xp", "out"}

    needing = list(filter(calls_library, BUILTIN))
    assert len(needing) > 10
    assert not [x for x in needing if x.evaluate_on_gpu is None]
    for x in (x for x in BUILTIN if x.evaluate_on_gpu):
        assert parameters(getattr(x, "plain", x.evaluate)) <= parameters(x.evaluate_on_gpu), x


def test_what_an_expression_can_call_has_a_meaning():
    handled = {*REWRITTEN, *EXACT_FUNCTIONS}
    needing = [x for x in ELEMENTWISE if x.partials and x.name not in handled]
    assert len(needing) > 40
    assert not [x for x in needing if x.meaning is None]


def test_each_meaning_is_the_function_that_numpy_evaluates():
    m = Multiprecision().mp
    for x in (x for x in ELEMENTWISE if x.meaning and x.cost < 200 and not getattr(x, "origin", 0)):
        args = {"arccosh": [1.4], "ndtri_exp": [-0.4]}.get(x.name, [0.4, 1.7, 0.3])
        args, params = args[: len(x.partials)], {"halves": 3} if x.name == "half_power" else {}
        exact = x.meaning(m, *map(mpmath.mpf, args), **params)
        assert x(*map(np.float64, args), **params) == pytest.approx(float(exact), 1e-12), x


def test_a_function_without_a_meaning_says_so():
    with pytest.raises(TypeError, match="gammaincinv is computed only in floating point"):
        tg.special.gammaincinv(2, var("p"))(p=mpmath.mpf(0.5))
