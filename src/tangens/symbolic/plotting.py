"""Curves and surfaces of expressions, drawn with Matplotlib."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.extras import import_extra
from tangens.core.types import Value
from tangens.symbolic.arrays import constant
from tangens.symbolic.binding import as_variables
from tangens.symbolic.calls import all_entries
from tangens.symbolic.entrywise import as_number
from tangens.symbolic.expression import Expression
from tangens.symbolic.nodes import Var
from tangens.symbolic.sampling import sample, usual_range, values_at

Range = tuple[Expression, Any, Any]
_LONGEST_LABEL = 48


def plot(
    expressions: Any,
    *ranges: Range,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    samples: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw curves over one range `(x, low, high)`, or surfaces over two, and return the figure.

    It takes one expression, a list or a vector of them, or a dict from labels to them. Lines break
    at poles and jumps. `samples` is the least number of points on each axis, and `ax` the
    Matplotlib axes to draw on.
    """
    if isinstance(expressions, Mapping):
        labels, expressions = labels or list(expressions), list(expressions.values())
    formulas = list(map(as_number, all_entries(constant(expressions))))
    variables, limits = _checked(formulas, ranges)
    labels = list(map(_label, formulas) if labels is None else labels)
    if len(labels) != len(formulas):
        cause = f"there are {len(labels)} labels for {len(formulas)} expressions"
        raise ValueError(explain(cause, "Give one for each."))
    if ax is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(layout="constrained")
        ax = figure.add_subplot(projection="3d" if len(ranges) == 2 else None)
    if len(ranges) == 1:
        handles = _curves(ax, formulas, variables[0], *limits[0], samples or 500)
    else:
        handles = _surfaces(ax, formulas, variables, limits, samples or 120)
    # Matplotlib reads `$` as mathematics and hides labels that start with `_`. So the legend is
    # made with dummy labels, which are then replaced by plain text.
    for handle, label in zip(handles, labels):
        handle.set_label(label)
    place = {"loc": "best" if len(ranges) == 1 else "upper left"}
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(handles) > 3 else place
    for text, label in zip(ax.legend(handles, ["."] * len(handles), **beside).get_texts(), labels):
        text.set(text=label, parse_math=False)
    for setter, variable in zip([ax.set_xlabel, ax.set_ylabel], variables):
        setter(variable.name, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False)
    return ax.figure


def _checked(
    formulas: Sequence[Expression], ranges: Sequence[Range]
) -> tuple[list[Var], list[tuple[float, float]]]:
    are_triples = all(isinstance(x, tuple | list) and len(x) == 3 for x in ranges)
    if len(ranges) not in (1, 2) or not are_triples:
        cure = "Give (x, low, high) for curves, and (y, low, high) as well for surfaces."
        raise TypeError(explain("plot needs one or two ranges", cure))
    variables = as_variables([variable for variable, _, _ in ranges])
    limits = [(float(low), float(high)) for _, low, high in ranges]
    for variable, (low, high) in zip(variables, limits):
        if variable.shape or not -math.inf < low < high < math.inf:
            cause = f"{variable} cannot range from {low} to {high}"
            raise ValueError(explain(cause, "Give a scalar variable, then finite limits in order."))
    if free := {x.name for y in formulas for x in y.variables if x not in set(variables)}:
        cause = f"the plot has no range for {', '.join(sorted(free))}"
        raise ValueError(explain(cause, f"Give it a value first, as in z({min(free)}=1.0)."))
    return variables, limits


def _label(formula: Expression) -> str:
    text = str(formula).splitlines()[-1]
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _curves(
    ax: Any, formulas: Sequence[Expression], variable: Var, low: float, high: float, count: int
) -> list[Any]:
    curves = [sample(formula, variable, low, high, max(count, 2)) for formula in formulas]
    lines = [ax.plot(curve.x, curve.y)[0] for curve in curves]
    if any(curve.view for curve in curves):
        shown = np.concatenate([curve.view or curve.y for curve in curves])
        ax.set_ylim(np.nanmin(shown), np.nanmax(shown))
    ax.set_xlim(low, high)
    ax.grid(alpha=0.3)
    return lines


def _surfaces(
    ax: Any,
    formulas: Sequence[Expression],
    variables: Sequence[Var],
    limits: Sequence[tuple[float, float]],
    count: int,
) -> list[Any]:
    x, y = np.meshgrid(*(np.linspace(low, high, count) for low, high in limits))
    surfaces = []
    for place, formula in enumerate(formulas):
        z = _without_poles(formula, variables, x, y)
        style = {"cmap": "viridis"} if len(formulas) == 1 else {"color": f"C{place}", "alpha": 0.7}
        surfaces.append(ax.plot_surface(x, y, z, rcount=count, ccount=count, linewidth=0, **style))
    return surfaces


def _without_poles(formula: Expression, variables: Sequence[Var], x: Value, y: Value) -> Value:
    """The heights, with NaN around each pole.

    To tell a pole from a peak, it zooms in on the largest value. Only at a pole does that keep
    growing.
    """

    def height(x: Value, y: Value) -> Value:
        return values_at(formula, dict(zip(variables, (x, y))))

    z = height(x, y)
    if np.isnan(z).all():
        return z
    peak = np.unravel_index(np.nanargmax(abs(z - np.nanmedian(z))), z.shape)
    centre, step = np.array([x[peak], y[peak]]), np.array([x[0, 1] - x[0, 0], y[1, 0] - y[0, 0]])
    offsets = np.mgrid[-1:1:8j, -0.937:0.981:8j].reshape(2, -1)  # Uneven, to miss round numbers.
    reached: list[float] = []
    for zoom in range(8):
        points = centre[:, None] + offsets * step[:, None] / 4**zoom
        points = np.clip(points, [[x.min()], [y.min()]], [[x.max()], [y.max()]])
        sizes = np.nan_to_num(abs(height(*points) - np.nanmedian(z)))
        centre, reached = points[:, sizes.argmax()], [*reached, sizes.max()]
    if max(reached[4:]) < 2 * max(reached[:2]):
        return z
    low, high = usual_range(z)
    z = np.where((z < low) | (z > high), np.nan, z)
    for axis in (0, 1):  # No face joins the two sides of a pole.
        jumps = abs(np.diff(z, axis=axis, append=np.nan)) > (high - low) / 2
        z = np.where(jumps, np.nan, z)
    return z
