"""Derivatives at the edge of a domain: the limit from inside, or at least no other number."""

import mpmath as mp
import numpy as np
import pytest
from support import MODES, as_is

import tangens as tg
import tangens.numpy as tnp
from tangens import random, special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
e, inf = np.e, np.inf


def derivatives(function, point, places):
    """In both modes, plain and compiled."""

    def both(*point):
        found = []
        for mode in MODES:
            derivative = function
            for place in places:
                derivative = mode(derivative, place)
            found.append(derivative(*point))
        return found

    return np.array([run(both)(*map(float, point)) for run in (as_is, tg.jit)])


# Each is a function, an end of its domain, and an equal function that is smooth across that end.
# fmt: off
SMOOTH = {
    "gammainc": (lambda x: special.gammainc(2.0, x), 0, lambda x: 1 - (1 + x) * mp.exp(-x)),
    "gammaincc": (lambda x: special.gammaincc(3.0, x), 0, lambda x: (1 + x + x * x / 2) * mp.exp(-x)),
    "near the end": (lambda x: special.gammainc(2.0, x), 1e-18, lambda x: 1 - (1 + x) * mp.exp(-x)),
    "Exponential": (random.Exponential(2.0).cdf, 0, lambda x: 1 - mp.exp(-x / 2)),
    "Rayleigh": (random.Rayleigh(2.0).cdf, 0, lambda x: 1 - mp.exp(-x * x / 8)),
    "Weibull": (random.Weibull(2.0).cdf, 0, lambda x: 1 - mp.exp(-x * x)),
    "Pareto": (random.Pareto(2.0).cdf, 1, lambda x: 1 - x**-2),
    "Triangular": (random.Triangular(0.0, 1.0, 1.0).cdf, 1, lambda x: x * x),
    "Uniform": (lambda high: random.Uniform(0.0, high).log_cdf(1.0), 1, lambda high: -mp.log(high)),
    "quantile": (random.Exponential(2.0).icdf, 0, lambda q: -2 * mp.log(1 - q)),
}
# fmt: on


@pytest.mark.parametrize("name", SMOOTH)
def test_the_limit_from_inside(name):
    function, end, exact = SMOOTH[name]
    order = 3 if "gamma" in name or "near" in name else 2
    with mp.workdps(50):
        for n in range(2 if order == 3 else 1, order + 1):
            expected = float(mp.diff(exact, end, n))
            np.testing.assert_allclose(
                derivatives(function, [end], [0] * n), expected, 1e-13, 1e-30
            )


def test_the_ends_of_betainc():
    """Its density is `12 x (1 - x)**2`."""
    for mode in MODES:
        second = mode(mode(lambda x: special.betainc(2.0, 3.0, x)))
        np.testing.assert_allclose([second(0.0), second(1.0), mode(second)(1.0)], [12, 0, 24])


def test_the_ends_of_a_truncated_normal():
    d, ends = random.TruncatedNormal(0.0, 1.0, 40.0, 40.5), [40.0, 40.5]
    with mp.workdps(50):
        density = [float(mp.npdf(x) / (mp.ncdf(-40) - mp.ncdf(-40.5))) for x in ends]
    assert d.cdf(ends).tolist() == [0, 1]
    np.testing.assert_allclose([tg.grad(d.cdf)(x) for x in ends], density, 1e-11)


def test_a_fixed_end_leaves_the_parameters_derivatives_finite():
    """Censored data has such points, and so has a mixture with an atom at zero."""

    def likelihood(p):
        d = random.Weibull(p[0], p[1])
        return d.cdf(np.array([0, inf])).sum() + tnp.logaddexp(d.log_prob(0.0), 0) + d.log_cdf(inf)

    np.testing.assert_array_equal(tg.grad(likelihood)(np.array([2.0, 3.0])), 0)
    np.testing.assert_array_equal(tg.jacfwd(likelihood)(np.array([2.0, 3.0])), 0)


def mixture(w):
    d = random.Bernoulli(w)
    return tnp.logaddexp(d.log_prob(1) + 1, d.log_prob(0))


def summed_out(w):
    return special.logsumexp(random.Binomial(2, w).log_prob(np.arange(3)) + np.arange(3))


# Each is the function, the point, the operands to differentiate by in turn, and the limit.
# fmt: off
RIGHT_OR_LOUD = {
    "mixture at 0": (mixture, [0], [0], e - 1),
    "mixture at 1": (mixture, [1], [0], 1 - 1 / e),
    "summed out": (summed_out, [0], [0], 2 * (e - 1)),
    "Poisson": (lambda rate: tnp.exp(random.Poisson(rate).log_prob(2)), [0], [0, 0], 1),
    "Categorical": (lambda w: tnp.exp(random.Categorical(tnp.stack([w, 1.0])).log_prob(0)), [0], [0], 1),
    "density": (lambda x: tnp.exp(random.Rayleigh().log_prob(x)), [0], [0], 1),
    "log_cdf": (random.Exponential().log_cdf, [0], [0], inf),
    "log_prob": (random.LogNormal().log_prob, [0], [0], inf),
    "icdf": (random.Logistic().icdf, [1], [0], inf),
    "no scale": (lambda scale: random.Cauchy(0.0, scale).cdf(1.0), [0], [0], -1 / np.pi),
    "xlogy": (special.xlogy, [0, 0], [1, 0], inf),
    "shape and point": (special.gammainc, [1, 0], [0, 1], -inf),
    "betaln": (special.betaln, [1, inf], [0], -inf),
}
# fmt: on


@pytest.mark.parametrize("name", RIGHT_OR_LOUD)
def test_no_wrong_number(name):
    function, point, places, limit = RIGHT_OR_LOUD[name]
    found = derivatives(function, point, places)
    assert np.all(np.isnan(found) | np.isclose(found, limit)), found
