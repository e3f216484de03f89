"""Fit the special functions' series with mpmath, and write `special/coefficients.py`."""

from functools import cache, partial
from itertools import count
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
DESTINATION = Path(__file__).parent.parent / "src/tangens/special/coefficients.py"
HEADER = '''"""Constants of the special functions, written by scripts/fit_special.py.

Polynomials list their lowest power first. The script says what each one approximates.
"""

# fmt: off
'''
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
TAIL_INTERVAL = (0.19, 0.635)
ORDERS, LARGE, TOLERANCE = 15, 10, 5e-17


def fit(function, interval, terms):
    return mp.chebyfit(cache(function), interval, terms)[::-1]


def shortest_fit(function, interval, tolerance):
    fits = (mp.chebyfit(function, interval, terms, error=True) for terms in count(1))
    return next(polynomial[::-1] for polynomial, error in fits if error < tolerance)


def chebyshev(function, interval, terms):
    """The Chebyshev series that interpolates a function."""
    low, high = map(mp.mpf, interval)
    angles = [mp.pi * (k + 0.5) / terms for k in range(terms)]
    values = [function((high + low + (high - low) * mp.cos(angle)) / 2) for angle in angles]
    return [
        mp.fdot(values, (mp.cos(k * angle) for angle in angles)) * (2 if k else 1) / terms
        for k in range(terms)
    ]


def erf_excess(square):
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square) - 1


def erfcx_excess(u):
    """`(1 + 2x) erfcx(x) - 1`, where `u = (x - 4) / (x + 4)`."""
    x = 4 * (1 + u) / (1 - u)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def central_quantile(shifted):
    """`ndtri(p) / (p - 1/2)`, where `shifted + 3.125 = w = -log(4p(1 - p))`."""
    y = mp.sqrt(-mp.expm1(-shifted - 3.125))
    return mp.sqrt(8) * mp.erfinv(y) / y


def tail_quantile(v):
    """`|ndtri(p)| / sqrt(w)`, where `v = w**(-1/4)`."""
    w = v**-4
    log_p = -w - mp.log(2 + 2 * mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) - log_p, mp.sqrt(2 * w)) / mp.sqrt(w)


def digamma_ratio(z):
    return mp.digamma(z + 1.5) / (z + 1.5 - DIGAMMA_ROOT)


def stirling_remainder(inverse_square):
    x = 1 / mp.sqrt(inverse_square)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def scaled_bessel(order):
    """`sqrt(x) exp(-x) I(x)` from `x = 8` on, as a function of `u = 16 / x - 1`."""

    def function(u):
        x = 16 / (u + 1)
        return mp.sqrt(x) * mp.exp(-x) * mp.besseli(order, x)

    return function


def scaled_bessel_k(order):
    """`sqrt(x) exp(x) K(x)` from `x = 1` on, as a function of `u = 2 / sqrt(x) - 1`."""

    def function(u):
        x = 4 / (u + 1) ** 2
        return mp.sqrt(x) * mp.exp(x) * mp.besselk(order, x)

    return function


def near_zero(function):
    """A function of `x` up to 5, as one of `u = 2 x**2 / 25 - 1`."""
    return lambda u: function(5 * mp.sqrt((u + 1) / 2))


def bessel_y_regular(order, x):
    """What `Y(x) / x**order` is without its logarithm and its pole."""
    singular = 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)
    return (mp.bessely(order, x) - singular) / x**order


def bessel_k_regular(order, square):
    """What `K(x) / x**order` is without its logarithm and its pole, as a function of `x**2`."""
    x = mp.sqrt(square)
    singular = (2 * order - 1) * mp.log(x) * mp.besseli(order, x) + order / x
    return (mp.besselk(order, x) - singular) / x**order


def hankel_amplitude(order, is_q, u):
    """`P` or `x Q` from `x = 5` on, where `u = 10 / x - 1`.

    They are given by `J + iY = (P + iQ) sqrt(2 / (pi x)) exp(i (x - order pi / 2 - pi / 4))`.
    """
    x = 10 / (u + 1)
    wave = mp.expj(x - order * mp.pi / 2 - mp.pi / 4) * mp.sqrt(2 / (mp.pi * x))
    amplitude = mp.mpc(mp.besselj(order, x), mp.bessely(order, x)) / wave
    return x * amplitude.imag if is_q else amplitude.real


def debye_polynomials(count):
    """Row k is Debye's `u_k(p) / p**k`, as a polynomial in `p**2`."""
    rows = [[mp.mpf(1)]]
    for k in range(count - 1):
        row = [mp.mpf(0)] * (k + 2)
        for j, coefficient in enumerate(rows[-1]):
            n = mp.mpf(k + 2 * j)
            row[j] += coefficient * (n / 2 + 1 / (8 * (n + 1)))
            row[j + 1] -= coefficient * (n / 2 + 5 / (8 * (n + 3)))
        rows.append(row)
    return rows


def bessel_constants():
    def both(function, terms, interval=(-1, 1)):
        return [fit(function(order), interval, terms) for order in (0, 1)]

    yield "BESSEL_TAILS", both(scaled_bessel, 27)
    yield "BESSEL_J0", fit(near_zero(lambda x: (mp.j0(x) - 1) / x**2), [-1, 1], 12)
    yield "BESSEL_J1", fit(near_zero(lambda x: (mp.j1(x) / x - 0.5) / x**2), [-1, 1], 12)
    yield "BESSEL_Y", both(lambda n: near_zero(partial(bessel_y_regular, n)), 13)
    yield "BESSEL_P", both(lambda n: partial(hankel_amplitude, n, False), 19)
    yield "BESSEL_Q", both(lambda n: partial(hankel_amplitude, n, True), 19)
    yield "BESSEL_K", both(lambda n: partial(bessel_k_regular, n), 9, [0, 1])
    yield "BESSEL_K_TAILS", both(scaled_bessel_k, 26)
    yield "DEBYE", debye_polynomials(14)


def quotient(top, bottom):
    """Of two power series."""
    found = []
    for coefficient in top:
        found.append((coefficient - mp.fdot(found[::-1], bottom[1:])) / bottom[0])
    return found


def square_root(series):
    """Of a power series that starts with 1."""
    found = [mp.mpf(1)]
    for coefficient in series[1:]:
        found.append((coefficient - mp.fdot(found[1:], found[:0:-1])) / 2)
    return found


def derivative(series):
    return [k * coefficient for k, coefficient in enumerate(series)][1:]


def large_shape_table(source, gauge):
    """Solve `a (e**t - 1) y - y' = source(t) + c(a) gauge(t)` as `y = sum(y_k(t) / a**(k + 1))`.

    There is just one `c(a)` that leaves each `y_k` finite at `t = 0`. Row k is `y_k`'s polynomial,
    with just the terms that matter from `a = LARGE` on.
    """
    growth = [1 / mp.factorial(k + 1) for k in range(len(source))]
    rows = []
    for order in range(ORDERS):
        row = quotient([s - source[0] * g for s, g in zip(source, gauge)][1:], growth)
        function = cache(partial(mp.polyval, row[::-1]))
        rows.append(shortest_fit(function, [-1, 1], TOLERANCE * LARGE**order))
        source = derivative(row)
    return rows


def large_shape_tables():
    """With `x = a e**t` and `D = x**a exp(-x) / gamma(a)`, these are the `y` of two equations.

    The slope is `-(dP/da) / D`. The remainder is `(Q - ndtr(-eta sqrt(a))) / D`, where
    `eta**2 / 2 = e**t - 1 - t`.
    """
    length = 2 * ORDERS + 60
    one, t = ([mp.mpf(k == power) for k in range(length)] for power in (0, 1))
    eta = [0, *square_root([2 / mp.factorial(k + 2) for k in range(length)])]
    yield "LARGE_SHAPE_SLOPE", large_shape_table(t, one)
    yield "LARGE_SHAPE_REMAINDER", large_shape_table(one, derivative(eta))


def legendre_rule(count):
    """Nodes and weights on [0, 1]."""
    nodes, weights = mp.gauss_quadrature(count, "legendre01")
    return [[node, weight] for node, weight in zip(nodes, weights)]


def both_fits(name, function, interval, terms, float32_terms):
    yield name, fit(function, interval, terms)
    yield f"{name}_FLOAT32", fit(function, interval, float32_terms)


def constants():
    yield from both_fits("ERF", erf_excess, [0, 1], 13, 7)
    yield from both_fits("ERFCX", erfcx_excess, [-1, 1 - mp.mpf(10) ** -15], 25, 12)
    yield from both_fits("QUANTILE", central_quantile, [-3.125, 3.125], 24, 11)
    yield "QUANTILE_TAIL_INTERVAL", TAIL_INTERVAL
    yield "QUANTILE_TAIL", chebyshev(tail_quantile, TAIL_INTERVAL, 38)
    yield from both_fits("GAMMALN", lambda z: mp.loggamma(2 + z) / z, [-0.5, 0.5], 18, 10)
    yield from both_fits("STIRLING", stirling_remainder, [0, 0.01], 7, 2)
    yield "DIGAMMA_ROOT", [DIGAMMA_ROOT, DIGAMMA_ROOT - float(DIGAMMA_ROOT)]
    yield from both_fits("DIGAMMA", digamma_ratio, [-0.5, 0.5], 22, 11)
    yield "BERNOULLI", [mp.bernoulli(2 * k) for k in range(1, 11)]
    yield "EXP_REMAINDER", fit(lambda t: mp.hyp1f1(1, 3, t) / 2, [-1, 1], 15)
    yield from bessel_constants()
    yield "LEGENDRE", legendre_rule(32)
    yield from large_shape_tables()


def lines(numbers, indent):
    if isinstance(numbers[0], list):
        for row in numbers:
            if len(row) <= 3:
                yield f"{indent}{tuple(map(float, row))},"
            else:
                yield from (f"{indent}(", *lines(row, indent + "    "), f"{indent}),")
        return
    for start in range(0, len(numbers), 3):
        yield indent + " ".join(f"{float(x)!r}," for x in numbers[start : start + 3])


def main():
    blocks = ["\n".join([f"{name} = (", *lines(x, "    "), ")\n"]) for name, x in constants()]
    DESTINATION.write_text(HEADER + "".join(blocks))


if __name__ == "__main__":
    main()
