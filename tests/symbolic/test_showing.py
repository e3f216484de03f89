"""Text, LaTeX, graphs, plots and SymPy."""

import runpy
from pathlib import Path

import matplotlib
import mpmath
import numpy as np
import pytest
import sympy
from matplotlib import pyplot
from matplotlib.mathtext import MathTextParser

import tangens as tg
import tangens.numpy as tnp
from tangens.symbolic import (
    D2,
    D3,
    Complex,
    Quaternion,
    from_sympy,
    infix,
    jacobian,
    latex,
    matrix,
    pi,
    plot,
    prefix,
    stack,
    to_graphviz,
    to_sympy,
    var,
    vector,
)

matplotlib.use("agg")
x, y = var("x"), var("y")
a, v = matrix("a", D2, D3), vector("v", D3)
z = y * (tnp.sin(x * y) - x)
ODD_NAME = r"<b>_$\frac{1}&lt;"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_text():
    assert str(z) == repr(z) == infix(z) == "y*(sin(x*y) - x)"
    assert prefix(x ** (y + 1)) == "(** x (+ y 1))"
    assert str(x * (a @ v) + stack(x, 1)) == "x*(a @ v) + [x, 1]"
    assert str(2 * var("a + b")) == "2*'a + b'"


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (z, r"y \left(\sin\left(x y\right) - x\right)"),
        (
            -tnp.sqrt(var("theta_0")) / (2 * (x + y) ** 2),
            r"-\frac{\sqrt{\theta_{0}}}{2 \left(x + y\right)^{2}}",
        ),
        (3 * 2**x, r"3 \cdot 2^{x}"),
        (tnp.exp(x) ** 2 * pi, r"\pi \left(e^{x}\right)^{2}"),
        (v @ a.T @ (a @ v), r"\left(a v\right)^{\top} \left(a v\right)"),
        (var(ODD_NAME) ** 2, r"{\text{<b>}\_\$\backslash \text{frac}\{\text{1}\}\&\text{lt;}}^{2}"),
    ],
)
def test_latex(formula, text):
    assert latex(formula) == text and text in formula._repr_latex_()
    if "&" not in text:  # Matplotlib's parser lacks that escape.
        assert MathTextParser("path").parse(f"${text}$").width > 0


def test_a_graph_shares_nodes_and_keeps_names_as_text():
    shared = tnp.sin(var(ODD_NAME))
    source = to_graphviz(shared * tnp.exp(shared)).source
    assert source.count("label=sin") == 1 and source.count("->") == 4
    assert r'label="<b>_$\\frac{1}&amp;lt;"' in source


def test_exchange_with_sympy():
    u, w = sympy.symbols("x y")
    assert to_sympy(z / 3 + pi) == w * (sympy.sin(u * w) - u) / 3 + sympy.pi
    assert to_sympy(jacobian([x * y, x], x, y)) == sympy.Matrix([[w, u], [1, 0]])
    q, odd = var("q", Quaternion), var("__import__('os')")
    for formula in [
        z,
        odd**2,
        q * var("p", Quaternion) * x,
        1j * var("c", Complex),
        tnp.where(x < y, abs(x), 0.1),
        tg.special.polygamma(2, x),
        stack(x, y),
    ]:
        assert from_sympy(to_sympy(formula)) is formula
    values = {"a": np.arange(6.0).reshape(2, 3), "v": np.arange(3.0)}
    assert from_sympy(to_sympy(a @ v))(**values).tolist() == [5, 14]
    assert (
        from_sympy(sympy.integrate(sympy.exp(-(u**2)), u)) is tnp.sqrt(pi) * tg.special.erf(x) / 2
    )
    with pytest.raises(TypeError, match="zeta has no counterpart"):
        from_sympy(sympy.zeta(u))
    with pytest.raises(sympy.SympifyError):
        from_sympy("x + 1")


def gaps(formula, low, high):
    (axes,) = plot(formula, (x, low, high)).axes
    points, values = axes.lines[0].get_data()
    return np.unique(points[np.isnan(values)].round(2)).tolist(), axes.get_ylim()


def test_curves_break_at_poles_and_jumps_alone():
    found, (bottom, top) = gaps(tnp.tan(x), -5, 5)
    assert found == [-4.71, -1.57, 1.57, 4.71] and -50 < bottom < -3 and 3 < top < 50
    assert gaps(1 / (x - 1) ** 2, -2, 3)[0] == [1] and gaps(tnp.floor(x), 0.5, 2.5)[0] == [1, 2]
    for smooth in (tnp.sin(x) / x, tnp.tanh(300 * x), abs(x), x * 0 + 1):
        assert gaps(smooth, -3, 3)[0] == []
    assert gaps(1 / (1e-4 + x**2), -3, 3)[1][1] > 9990


def test_a_curve_is_right_where_floats_fail_throughout():
    (axes,) = plot((1 - tnp.cos(x)) / x**2, (x, -1e-9, 1e-9), samples=20).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 0.5)


def test_labels_are_text():
    odd = var(ODD_NAME)
    figure = plot({"_$\\bad{$": odd**2}, (odd, 0, 1), title="$\\bad$")
    figure.canvas.draw()
    (axes,) = figure.axes
    assert axes.get_xlabel() == ODD_NAME and axes.get_legend().texts[0].get_text() == "_$\\bad{$"


def test_surfaces_leave_out_poles_but_not_peaks():
    for formula, low, high in [
        (1 / (x - y - 0.3), 1, 60),
        (5 * tnp.exp(-30 * (x**2 + y**2)), 4, 6),
    ]:
        (axes,) = plot(formula, (x, -2, 2), (y, -2, 2), samples=41).axes
        assert low < axes.get_zlim()[1] < high and axes.get_ylabel() == "y"


def test_bad_plots():
    with pytest.raises(ValueError, match="no range for y"):
        plot(z, (x, 0, 1))
    with pytest.raises(ValueError, match="cannot range"):
        plot(x, (x, 1, 0))
    with pytest.raises(TypeError, match="one or two ranges"):
        plot(x)


def test_the_example_is_right_near_zero():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/plot_derivatives.py"))
    lines = [line for axes in example["draw"]().axes for line in axes.lines]
    assert len(lines) == 12 and not any(np.isnan(line.get_ydata()).any() for line in lines)
    points, values = lines[-1].get_data()

    def wiggle(u):
        return mpmath.sin(mpmath.sin(mpmath.sin(u))) / u + u * mpmath.sin(u) + mpmath.cos(u) + u

    with mpmath.workdps(50):
        for at in np.argsort(abs(points))[:6]:
            assert values[at] == pytest.approx(float(mpmath.diff(wiggle, points[at], 5)), abs=0.01)
