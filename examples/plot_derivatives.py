"""Plot a function with its first five derivatives."""

from importlib.util import find_spec

from tangens.numpy import cos, sin
from tangens.symbolic import d, latex, plot, var


def draw():
    from matplotlib.figure import Figure

    x = var("x")
    y = sin(sin(sin(x))) / x + x * sin(x) + cos(x) + x
    curves = {"y": y}
    for order in "¹²³⁴⁵":
        y = d(y) / d(x)
        curves[f"d{order}y/dx{order}".replace("¹", "")] = y

    figure = Figure(figsize=(11, 4.5), dpi=90, layout="constrained")
    wide, close = figure.subplots(1, 2, width_ratios=[2, 1])
    figure.suptitle(f"$y = {latex(curves['y'])}$")
    plot(curves, (x, -10, 10), ax=wide)
    # Near 0 the terms of each derivative are huge and cancel, so `plot` computes with more digits.
    plot(curves, (x, -0.1, 0.1), ax=close, title="Near 0")
    wide.get_legend().remove()
    return figure


if __name__ == "__main__":
    if not find_spec("matplotlib"):
        raise SystemExit('To draw this, run: pip install ".[plot]"')
    draw().savefig("plot_derivatives.png")
    print("figure: plot_derivatives.png")
