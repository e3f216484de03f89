"""SciPy's distributions on traced values, against SciPy on plain ones."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from scipy_checks import cases, check, check_refused

import tangens as tg
from tangens.scipy.adapting import adapted
from tangens.scipy.stats.families import FAMILIES

SHAPES = {
    "beta": (0.8, 2.5), "chi2": (5.0,), "erlang": (3.0,), "gamma": (2.5,), "invgamma": (3.5,), "invweibull": (2.5,),
    "lognorm": (0.7,), "pareto": (2.5,), "t": (3.5,), "triang": (0.3,), "truncnorm": (-0.5, 1.5), "weibull_min": (1.5,),
    "bernoulli": (0.3,), "binom": (12, 0.4), "nbinom": (2.5, 0.3), "poisson": (3.5,), "randint": (-2, 5),
}  # fmt: skip
COSTLY = "beta", "binom", "nbinom", "t"  # Their incomplete beta functions are long to compile.
LEVELS = np.array([1e-6, 0.2, 0.55, 0.999, 0, 1, -0.1, np.nan])


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x in COSTLY)) for x in FAMILIES])  # fmt: skip
def test_values_at_the_ends_and_for_invalid_parameters(name):
    family, shapes = getattr(stats, name), SHAPES.get(name, ())
    is_count = isinstance(family, stats.rv_discrete)
    # Each row is a setting: a valid one, and then each parameter made negative, and the scale 0.
    settings = [(*shapes, 2) if is_count else (*shapes, 1.0, 2.0)]
    for at in range(len(settings[0])):
        settings += [(*settings[0][:at], x, *settings[0][at + 1 :]) for x in (-1, 0)[: 1 + (at > len(shapes))]]  # fmt: skip
    parameters = np.array(settings, float).T[..., None]
    x = np.array([*family(*settings[0]).ppf(LEVELS[:4]), -50, 1.0, 2.5, 3.0, 40, -1e3, np.nan])
    methods = ["pmf", "logpmf"] if is_count else ["pdf", "logpdf"]
    methods += ["cdf", "logcdf", "sf", "logsf"]

    def results(family, x, q):
        frozen = family(*parameters)
        found = {m: getattr(family, m)(x, *parameters) for m in methods}
        return found | {"ppf": frozen.ppf(q), "isf": frozen.isf(q), "mean": frozen.mean(), "std": family.std(*parameters)}  # fmt: skip

    found, expected = results(adapted(family), x, LEVELS), results(family, x, LEVELS)
    for method, value in expected.items():
        if method.startswith("log"):  # Some of SciPy's take the log of what has underflowed.
            value = np.where((value == -np.inf) & (found[method] < -700), found[method], value)
        if method == "logcdf":  # That of a count is 0 above the support, whatever the parameters.
            value = np.where(np.isnan(expected["cdf"]), np.nan, value)
        np.testing.assert_allclose(found[method], value, 1e-8, 1e-14, err_msg=method, strict=True)


X, COUNTS = np.array([0.4, 1.1, 2.3]), np.array([0, 2, 7])
MEAN, COV = np.array([1.0, -2]), np.array([[2, 0.6], [0.6, 1]])
FROZEN, FROZEN_NORMAL = stats.gamma(2.5, scale=2), stats.multivariate_normal(MEAN, COV)
POINTS = np.array([[0.3, 0.1], [1.0, -1], [2, 0.5]])


@cases({
    "norm": (lambda x, m, s: (stats.norm.logpdf(x, m, s), stats.norm(m, scale=s).logsf(x), stats.norm.isf(q=s / 3, loc=m)), X, 0.3, 1.5),
    "gamma": (lambda x, a, s: (stats.gamma.pdf(x=x, a=a, scale=s), stats.gamma(a).var()), X, 2.5, 1.5),
    "poisson": (lambda k, mu: (stats.poisson.logpmf(k=k, mu=mu), stats.poisson(mu).sf(k)), COUNTS, 2.5),
    "frozen outside": (lambda x: FROZEN.logpdf(x), X),
    "multivariate_normal": (lambda x, m, c: stats.multivariate_normal.logpdf(x, m, c), POINTS, MEAN, COV),
})  # fmt: skip
def test_compiled_and_mapped(case):
    check(*case)


@cases({
    "interval": (lambda c, s: (stats.norm.interval(c, 0, s), stats.expon(scale=s).median()), 0.9, 1.5),
    "lognorm": (lambda x, s, m, w: stats.lognorm.logcdf(x, s, m, w), X, 0.7, 0.1, 1.5),
    "triang": (lambda x, c, m, w: stats.triang.sf(x, c, m, w), X, 0.3, 0.1, 2.5),
    "truncnorm": (lambda x, a, w: (stats.truncnorm.logpdf(x, a, np.inf, 0, w), stats.truncnorm.var(a, np.inf)), X, -0.3, 2.5),
    "beta": (lambda x, a, w: stats.beta.pdf(x, a, 2, scale=w), X, 1.5, 2.5),
    "a density from 0": (lambda a, s: stats.gamma.pdf(np.arange(3), a, scale=s), 2.5, 1.5),
    "binom": (lambda p: (stats.binom.pmf(COUNTS, 9, p), stats.binom.logcdf(COUNTS, 9, p)), 0.3),
    "t is normal at last": (lambda x: stats.t.logpdf(x, np.inf), X),
    "normal of one variable": (lambda x, c: stats.multivariate_normal.pdf(x, cov=c), X, 2.0),
    "normal with a diagonal": (lambda c: stats.multivariate_normal(MEAN, c).logpdf(POINTS[0]), X[:2]),
    "frozen normal": (lambda x: FROZEN_NORMAL.pdf(x), POINTS),
    "normal's entropy": (lambda c: stats.multivariate_normal.entropy(cov=c), COV),
    "dirichlet": (lambda x, a: (stats.dirichlet.logpdf(x, a), stats.dirichlet(a).pdf(x[:, 0]), stats.dirichlet.var(a)), POINTS.T**2 / 9, X),
})  # fmt: skip
def test_derivatives(case):
    check(*case, compiles=False)


def test_a_frozen_distribution_is_a_tree():
    frozen = tg.jit(lambda m: stats.norm(m, scale=2.0))(1.0)
    assert tg.grad(lambda d: d.logpdf(3.0))(frozen).args == (0.5,)


def test_a_point_off_the_simplex_raises_or_gives_nan():
    density = lambda x: stats.dirichlet.logpdf(x, [1.0, 2])
    with pytest.raises(ValueError, match="simplex"):
        tg.grad(density)(X[:2])
    assert np.isnan(tg.jit(density)(X[:2]))


def test_refusals():
    check_refused(lambda x: stats.skewnorm.pdf(x, 2), 1.0, match="scipy.stats.skewnorm")
    check_refused(lambda x: stats.norm(x).rvs(), 1.0, match="scipy.stats.norm.rvs")
    check_refused(lambda x: stats.gamma.entropy(x), 1.0, match="scipy.stats.gamma.entropy")
    check_refused(lambda c: stats.multivariate_normal(MEAN, c, True), COV, match="allow_singular")


def test_the_gradient_of_students_log_cdf_compiles_one_incomplete_beta():
    def total(p, x):
        return np.sum(stats.t.logcdf(x, p[0], p[1]))

    def exact(df, loc):
        tail = lambda z: mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
        return sum(mp.log(tail(z) if z < 0 else 1 - tail(z)) for z in (mp.mpf(y) - loc for y in x))

    p, x, gradient = np.array([4.0, 0.25]), np.array([-30, -2, 0, 0.5, 3]), tg.jit(tg.grad(total))
    expected = [float(mp.diff(exact, tuple(p), order)) for order in [(1, 0), (0, 1)]]
    np.testing.assert_allclose(gradient(p, x), expected, 1e-12)
    assert str(gradient.inspect(p, x).schedule).count("beta_factor") == 2  # Its value and a slope.
