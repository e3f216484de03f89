"""Tangens differentiates NumPy-style programs, maps them, and compiles them to native code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tangens import numpy
from tangens.control.call import checkpoint, trace
from tangens.control.callback import callback
from tangens.control.cond import cond, switch
from tangens.control.execution import disable_jit
from tangens.control.jacobian import hessian, jacfwd, jacobian, jacrev
from tangens.control.scan import fori_loop, scan, while_loop
from tangens.control.vmap import vmap
from tangens.core.errors import EscapedTracerError, TracerError
from tangens.core.errors import explain as _explain
from tangens.core.primitive import Primitive, bind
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
    "ConvergenceWarning",
    "EscapedTracerError",
    "Estimate",
    "Fit",
    "Partial",
    "Primitive",
    "TracerError",
    "TreeClass",
    "at",
    "autoinit",
    "bcmap",
    "bind",
    "callback",
    "check_grads",
    "checkpoint",
    "cond",
    "constraints",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "debug_nans",
    "debug_print",
    "disable_jit",
    "elementwise",
    "expectation",
    "field",
    "fields",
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
    "leafwise",
    "least_squares",
    "linearize",
    "load",
    "minimize",
    "numpy",
    "odeint",
    "optim",
    "random",
    "register_tree",
    "root",
    "save",
    "scan",
    "set_num_threads",
    "special",
    "stop_gradient",
    "switch",
    "symbolic",
    "trace",
    "tree_diagram",
    "tree_equal",
    "tree_flatten",
    "tree_graph",
    "tree_leaves",
    "tree_map",
    "tree_map_with_path",
    "tree_mask",
    "tree_mermaid",
    "tree_ravel",
    "tree_repr",
    "tree_str",
    "tree_structure",
    "tree_summary",
    "tree_unflatten",
    "tree_unmask",
    "unfreeze",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# These load on first use, so that importing is quick and plain derivatives do not wait for LLVM.
if TYPE_CHECKING:
    from tangens import constraints, optim, random, special, symbolic
    from tangens.compiler.jit import jit
    from tangens.compiler.native.pool import get_num_threads, set_num_threads
    from tangens.control.debug_nans import debug_nans
    from tangens.control.debug_print import debug_print
    from tangens.models.classes import TreeClass
    from tangens.models.diagrams import tree_diagram, tree_graph, tree_mermaid, tree_summary
    from tangens.models.fields import autoinit, field, fields
    from tangens.models.functions import Partial, bcmap, leafwise
    from tangens.models.masks import is_nondiff, tree_mask, tree_unmask
    from tangens.models.paths import at
    from tangens.models.printing import tree_repr, tree_str
    from tangens.models.saving import load, save
    from tangens.models.values import tree_equal, tree_ravel
    from tangens.solvers.expectation import Estimate, expectation
    from tangens.solvers.fit import ConvergenceWarning, Fit
    from tangens.solvers.least_squares import least_squares
    from tangens.solvers.minimize import minimize
    from tangens.solvers.odeint import odeint
    from tangens.solvers.root import custom_root, root
else:
    _MODULES = {"constraints", "optim", "random", "special", "symbolic"}
    _HOMES = {
        "compiler.jit": ["jit"],
        "compiler.native.pool": ["get_num_threads", "set_num_threads"],
        "control.debug_nans": ["debug_nans"],
        "control.debug_print": ["debug_print"],
        "models.classes": ["TreeClass"],
        "models.diagrams": ["tree_diagram", "tree_graph", "tree_mermaid", "tree_summary"],
        "models.fields": ["autoinit", "field", "fields"],
        "models.functions": ["Partial", "bcmap", "leafwise"],
        "models.masks": ["is_nondiff", "tree_mask", "tree_unmask"],
        "models.paths": ["at"],
        "models.printing": ["tree_repr", "tree_str"],
        "models.saving": ["load", "save"],
        "models.values": ["tree_equal", "tree_ravel"],
        "solvers.expectation": ["Estimate", "expectation"],
        "solvers.fit": ["ConvergenceWarning", "Fit"],
        "solvers.least_squares": ["least_squares"],
        "solvers.minimize": ["minimize"],
        "solvers.odeint": ["odeint"],
        "solvers.root": ["custom_root", "root"],
    }

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"tangens.{name}")
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"tangens.{home}"), name))
        cause = f"module 'tangens' has no attribute {name!r}"
        if not name.startswith("_") and hasattr(numpy, name):
            cause = _explain(cause, f"Write `import tangens.numpy as tnp`, and then tnp.{name}.")
        raise AttributeError(cause)

    def __dir__() -> list[str]:
        return __all__
