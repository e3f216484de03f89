"""Other libraries' solvers. Each runs in units of our choice, and only proposes a candidate."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from tangens.core.extras import import_extra
from tangens.core.types import Value
from tangens.solvers.fitting.bounds import Bounds
from tangens.solvers.fitting.constrained.optimality import Conditions
from tangens.solvers.fitting.constrained.program import Candidate, Program
from tangens.solvers.rounding import finite

_TOUCHING = 1e-7
"""A row this near its limit, in the solver's units, is taken to be active."""
_FARTHEST = 1e100
"""An iterate beyond this has run away, and SciPy's arithmetic is about to overflow."""


class Units(NamedTuple):
    """A solver's unknowns are `(x - origin) / lengths`. It sees the values times `weights`."""

    origin: Value
    lengths: Value
    weights: Value


class Scaled:
    """A program as a solver sees it. `goes_on(x)` is called after each iteration."""

    def __init__(self, program: Program, units: Units, goes_on: Callable[[Value], bool]) -> None:
        self.program, self.units, self._goes_on = program, units, goes_on
        self.bounds = Bounds(*map(self.z, program.bounds))
        self.limits = Bounds(*(side * units.weights[1:] for side in program.limits))
        self._latest: dict[str, tuple[bytes, Any]] = {}
        jacobian, hessian = program.jacobian_pattern, program.hessian_pattern
        self._factors = units.weights[jacobian.rows] * units.lengths[jacobian.indices]
        """What each entry of the Jacobian is multiplied by."""
        self._lengths = units.lengths[hessian.rows], units.lengths[hessian.indices]
        """And each entry of the Hessian. The product of the two might overflow."""

    def z(self, x: Value) -> Value:
        return (x - self.units.origin) / self.units.lengths

    def x(self, z: Value) -> Value:
        return self.program.bounds.nearest(self.units.origin + self.units.lengths * z)

    def goes_on(self, z: Value) -> bool:
        return self._goes_on(self.x(z))

    def values(self, z: Value) -> Value:
        return self._once("values", z, lambda x: self.program.values(x) * self.units.weights)

    def loss(self, z: Value) -> Value:
        """SciPy's methods step back from a high value, but not from NaN."""
        return self.values(z)[0] if np.isfinite(self.values(z)).all() else 1e50

    def jacobian_entries(self, z: Value) -> Value:
        return self._once("jacobian", z, lambda x: self.program.jacobian_entries(x) * self._factors)

    def hessian_entries(self, z: Value, weights: Value) -> Value:
        entries = self.program.hessian_entries(self.x(z), weights * self.units.weights)
        return entries * self._lengths[0] * self._lengths[1]

    def jacobian(self, z: Value) -> Any:
        return self.program.jacobian_pattern.to_scipy(self.jacobian_entries(z))

    def gradient(self, z: Value) -> Value:
        return self.program.gradient(self.jacobian_entries(z))

    def hessian(self, z: Value, weights: Value) -> Any:
        return self.program.hessian_pattern.to_scipy(self.hessian_entries(z, weights))

    def _once(self, name: str, z: Value, compute: Callable[[Value], Any]) -> Any:
        """Solvers ask for the loss and for the constraints apart."""
        if self._latest.get(name, [None])[0] != (key := z.tobytes()):
            self._latest[name] = key, compute(self.x(z))
        return self._latest[name][1]

    def candidate(self, z: Value, multipliers: Value) -> Candidate:
        """After a barrier method, a row is active if its multiplier exceeds its slack."""
        low, high = map(np.concatenate, zip(self.limits, self.bounds))
        _, lengths, weights = self.units
        rows = np.concatenate([self.values(z)[1:], z])
        is_active = np.minimum(rows - low, high - rows) < np.maximum(abs(multipliers), _TOUCHING)
        sides = np.where(rows - low <= high - rows, -1, 1) * is_active
        scales = np.concatenate([weights[1:], 1 / lengths]) / weights[0]
        return Candidate(self.x(z), multipliers * scales * is_active, sides)


def by_slsqp(scaled: Scaled, z: Value, options: dict[str, Any]) -> Candidate:
    """It takes equations, and inequalities of the form `c(z) >= 0`."""
    low, high = scaled.limits

    def constraint(kind: str, sign: int, limit: Value, is_used: Value) -> dict[str, Any]:
        return {
            "type": kind,
            "fun": lambda z: sign * np.nan_to_num(scaled.values(z)[1:] - limit)[is_used],
            "jac": lambda z: sign * scaled.jacobian(z).toarray()[1:][is_used],
        }

    kinds = [
        ("eq", 1, low, _independent(scaled, z, low == high)),
        ("ineq", 1, low, (low < high) & (low > -np.inf)),
        ("ineq", -1, high, (low < high) & (high < np.inf)),
    ]
    constraints = [constraint(*kind) for kind in kinds if kind[-1].any()]
    start = scaled.x(z)
    z, _ = _by_scipy(scaled, z, "slsqp", {"ftol": 1e-12} | options, constraints=constraints)
    # Rough multipliers give each unknown the length that lets its slope count in the second fit.
    rough = scaled.candidate(z, _multipliers(scaled, z, 1))
    lengths = Conditions(scaled.program, rough, start).lengths / scaled.units.lengths
    return scaled.candidate(z, _multipliers(scaled, z, lengths / lengths.max()))


def _independent(scaled: Scaled, z: Value, is_equation: Value) -> Value:
    """The equations less the redundant ones, which make SLSQP's subproblem singular.

    One is left out if the others span its gradient in the same way at two points. The answer is
    still checked against all of them.
    """
    if is_equation.sum() < 2:
        return is_equation
    nearby = z + 0.01 * (1 + abs(z)) * np.cos(np.arange(len(z)))
    normals = np.hstack([scaled.jacobian(x).toarray()[1:][is_equation] for x in (nearby, z)])
    if not np.isfinite(normals).all():
        return is_equation
    for axis in (1, 0, 1):
        normals = finite(normals / np.max(abs(normals), axis, keepdims=True))
    triangle, order = linalg.qr(normals.T, mode="r", pivoting=True)
    is_used = np.zeros_like(is_equation)
    is_used[np.flatnonzero(is_equation)[order[: np.sum(abs(triangle.diagonal()) > 1e-12)]]] = True
    return is_used


def _multipliers(scaled: Scaled, z: Value, lengths: Value) -> Value:
    """By least squares, with the signs that the limits allow.

    Without them, Newton's method would miss the constraints' curvature.
    """
    jacobian, (low, high) = finite(scaled.jacobian(z).toarray() * lengths), scaled.program.rows
    normals = np.vstack([jacobian[1:], finite(np.eye(len(z)) * lengths)])
    sides = scaled.candidate(z, multipliers := np.zeros(len(normals))).sides
    if (is_active := sides != 0).any():
        units = finite(sides / np.linalg.norm(normals, axis=1))[is_active]
        least, size = np.where(low == high, -np.inf, 0)[is_active], np.max(abs(jacobian[0])) or 1
        # The ridge picks the least multipliers for redundant constraints.
        matrix = np.vstack([normals[is_active].T * units, 1e-8 * np.eye(len(units))])
        aim = np.pad(-jacobian[0] / size, (0, len(units)))
        found = optimize.lsq_linear(matrix, aim, (least, np.inf), "bvls")
        multipliers[is_active] = found.x * units * size
    return multipliers


def by_trust_constr(scaled: Scaled, z: Value, options: dict[str, Any]) -> Candidate:
    count = len(scaled.limits.low)
    constraint = optimize.NonlinearConstraint(
        lambda z: finite(scaled.values(z)[1:]),
        *scaled.limits,
        lambda z: scaled.jacobian(z)[1:],
        lambda z, multipliers: scaled.hessian(z, np.r_[0, multipliers]),
    )
    derivatives = {
        "hess": lambda z: scaled.hessian(z, np.r_[1, np.zeros(count)]),
        "constraints": [constraint],
    }
    z, found = _by_scipy(scaled, z, "trust-constr", options, **derivatives)
    multipliers = np.concatenate(found.v) if hasattr(found, "v") else np.zeros(0)
    return scaled.candidate(z, np.pad(multipliers, (0, count + len(z) - len(multipliers))))


def _by_scipy(
    scaled: Scaled, z: Value, method: str, options: dict[str, Any], **settings: Any
) -> tuple[Value, Any]:
    """The last iterate, and SciPy's result if it got that far."""
    found = None

    def callback(latest: Value, *_: Any) -> None:
        nonlocal z
        if not np.all(abs(latest) < _FARTHEST):
            raise _Stopped
        z = latest.copy()
        if not scaled.goes_on(z):
            raise _Stopped

    if np.isfinite(scaled.bounds).any():
        settings["bounds"] = optimize.Bounds(*scaled.bounds)
    settings |= {"jac": scaled.gradient, "callback": callback, "options": options}
    with suppress(_Stopped), warnings.catch_warnings():
        # The check of the answer has the last word.
        warnings.filterwarnings("ignore", module="scipy")
        found = optimize.minimize(scaled.loss, z, (), method, **settings)
    return found.x if found and np.isfinite(found.x).all() else z, found


class _Stopped(Exception):
    """A limit, a runaway iterate or the user's callback has ended the search."""


def by_uno(scaled: Scaled, z: Value, options: dict[str, Any]) -> Candidate:
    """A sparse interior-point method with a filter, as in IPOPT."""
    uno = import_extra("unopy", "optimize")
    jacobian, hessian = scaled.program.jacobian_pattern, scaled.program.hessian_pattern
    first, is_lower = jacobian.indptr[1], hessian.rows >= hessian.indices

    def filling(compute: Callable[..., Value]) -> Callable[..., None]:
        """Uno passes the arguments, an array for the result, and a context."""
        return lambda *args: np.copyto(args[-2], compute(*args[:-2]))

    model = uno.Model(uno.PROBLEM_NONLINEAR, len(z), *scaled.bounds)
    model.set_objective(uno.MINIMIZE, lambda z, _: scaled.values(z)[0], filling(scaled.gradient))
    model.set_constraints(
        len(scaled.limits.low),
        filling(lambda z: scaled.values(z)[1:]),
        *scaled.limits,
        jacobian.nnz - first,
        jacobian.rows[first:] - 1,
        jacobian.indices[first:],
        filling(lambda z: scaled.jacobian_entries(z)[first:]),
    )
    model.set_lagrangian_sign_convention(uno.MULTIPLIER_POSITIVE)
    model.set_lagrangian_hessian(
        int(is_lower.sum()),
        uno.LOWER_TRIANGLE,
        hessian.rows[is_lower],
        hessian.indices[is_lower],
        filling(lambda z, own, others: scaled.hessian_entries(z, np.r_[own, others])[is_lower]),
    )
    model.set_initial_primal_iterate(z)
    solver = uno.UnoSolver()
    solver.set_preset("ipopt")
    solver.set_option("logger", "INFO" if options.get("disp") else "SILENT")
    solver.set_option("max_iterations", options["maxiter"])
    # Scaling each linear system takes a fifth of the time, and few problems need it.
    solver.set_option("MUMPS_use_scaling", bool(np.any(scaled.units.weights != 1)))
    solver.set_option("iterative_refinement_min_steps", 0)  # It refines where that is needed.
    solver.set_termination_callback(lambda latest, *_: not scaled.goes_on(latest[: len(z)]))
    found = solver.optimize(model)
    of_bounds = np.add(found.lower_bound_dual_solution, found.upper_bound_dual_solution)
    multipliers = np.concatenate([found.constraint_dual_solution, of_bounds[: len(z)]])
    return scaled.candidate(np.array(found.primal_solution)[: len(z)], multipliers)


SOLVERS = {"slsqp": by_slsqp, "trust-constr": by_trust_constr, "uno": by_uno}
