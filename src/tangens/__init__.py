"""Tangens differentiates NumPy-style programs, maps them, and compiles them to native code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tangens import numpy as numpy
from tangens.control.call import checkpoint, trace
from tangens.control.callback import callback
from tangens.control.cond import cond, switch
from tangens.control.execution import disable_jit
from tangens.control.jacobian import hessian, jacfwd, jacobian, jacrev
from tangens.control.scan import fori_loop, scan, while_loop
from tangens.control.vmap import vmap
from tangens.core.errors import EscapedTracerError, TracerError
from tangens.core.primitive import Primitive, bind
from tangens.numpy.indexing import at
from tangens.primitives.elementwise import elementwise
from tangens.transforms.check_grads import check_grads
from tangens.transforms.custom import custom_jvp, custom_vjp
from tangens.transforms.derivatives import grad, jvp, linearize, stop_gradient, value_and_grad, vjp
from tangens.tree.containers import (
    register_tree,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_map_with_path,
    tree_structure,
    tree_unflatten,
)
from tangens.tree.frozen import freeze, is_frozen, unfreeze

__all__ = [
    "EscapedTracerError",
    "Primitive",
    "TracerError",
    "at",
    "bind",
    "callback",
    "check_grads",
    "checkpoint",
    "cond",
    "constraints",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "disable_jit",
    "elementwise",
    "expectation",
    "fori_loop",
    "freeze",
    "get_num_threads",
    "grad",
    "hessian",
    "is_frozen",
    "is_nondiff",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "least_squares",
    "linearize",
    "minimize",
    "odeint",
    "optim",
    "random",
    "register_tree",
    "root",
    "scan",
    "set_num_threads",
    "special",
    "stop_gradient",
    "switch",
    "trace",
    "tree_equal",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_with_path",
    "tree_mask",
    "tree_ravel",
    "tree_structure",
    "tree_unflatten",
    "tree_unmask",
    "unfreeze",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# These load on first use, so that plain derivatives do not wait for LLVM.
if TYPE_CHECKING:
    from tangens import constraints, optim, random, special
    from tangens.compiler.jit import jit
    from tangens.compiler.native.pool import get_num_threads, set_num_threads
    from tangens.models.masks import is_nondiff, tree_mask, tree_unmask
    from tangens.models.values import tree_equal, tree_ravel
    from tangens.solvers.expectation import expectation
    from tangens.solvers.least_squares import least_squares
    from tangens.solvers.minimize import minimize
    from tangens.solvers.odeint import odeint
    from tangens.solvers.root import custom_root, root
else:
    _MODULES = {"constraints", "optim", "random", "special", "symbolic"}
    _FUNCTIONS = {
        "custom_root": "solvers.root",
        "expectation": "solvers.expectation",
        "get_num_threads": "compiler.native.pool",
        "is_nondiff": "models.masks",
        "tree_mask": "models.masks",
        "tree_unmask": "models.masks",
        "tree_equal": "models.values",
        "tree_ravel": "models.values",
        "jit": "compiler.jit",
        "least_squares": "solvers.least_squares",
        "minimize": "solvers.minimize",
        "odeint": "solvers.odeint",
        "root": "solvers.root",
        "set_num_threads": "compiler.native.pool",
    }

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"tangens.{name}")
        if name not in _FUNCTIONS:
            raise AttributeError(f"module 'tangens' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"tangens.{_FUNCTIONS[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
