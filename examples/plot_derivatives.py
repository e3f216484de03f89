"""Plot a function with its first five derivatives. Give a file name to save the picture."""

import sys

from matplotlib import pyplot

from tangens.numpy import cos, sin
from tangens.symbolic import d, latex, plot, var


def draw():
    x = var("x")
    y = sin(sin(sin(x))) / x + x * sin(x) + cos(x) + x
    curves = {"y": y}
    for order in "¹²³⁴⁵":
        y = d(y) / d(x)
        curves[f"d{order}y/dx{order}".replace("¹", "")] = y

    figure, (wide, close) = pyplot.subplots(
        1, 2, figsize=(11, 4.5), width_ratios=[2, 1], layout="constrained"
    )
    figure.suptitle(f"$y = {latex(curves['y'])}$")
    plot(curves, (x, -10, 10), ax=wide)
    # Near 0 the terms of each derivative are huge and cancel, so `plot` computes with more digits.
    plot(curves, (x, -0.1, 0.1), ax=close, title="Near 0")
    wide.get_legend().remove()
    return figure


if __name__ == "__main__":
    figure = draw()
    if len(sys.argv) > 1:
        figure.savefig(sys.argv[1], dpi=90)
    else:
        pyplot.show()
