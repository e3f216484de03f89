"""Counter-based random numbers that compile, map and differentiate."""

from typing import TYPE_CHECKING, NoReturn

from tangens.core.errors import explain
from tangens.random.discrete import (
    Bernoulli,
    Binomial,
    Bits,
    Categorical,
    Integers,
    NegativeBinomial,
    Poisson,
)
from tangens.random.distribution import Distribution
from tangens.random.elementary import (
    Cauchy,
    Exponential,
    Frechet,
    Gumbel,
    HalfCauchy,
    Laplace,
    Logistic,
    Pareto,
    Rayleigh,
    Triangular,
    Uniform,
    Weibull,
)
from tangens.random.gamma_family import Beta, ChiSquare, Gamma, InverseGamma, StudentT
from tangens.random.generator import (
    ChaCha,
    Generator,
    Philox2x32,
    Philox2x64,
    Philox4x32,
    Philox4x64,
    Threefry2x32,
    Threefry2x64,
    Threefry4x32,
    Threefry4x64,
)
from tangens.random.multivariate import Dirichlet, MultivariateNormal
from tangens.random.normal_family import HalfNormal, LogNormal, Normal, TruncatedNormal
from tangens.random.stateful import Stateful

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Bits",
    "Categorical",
    "Cauchy",
    "ChaCha",
    "ChiSquare",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Frechet",
    "Gamma",
    "Generator",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Integers",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Philox2x32",
    "Philox2x64",
    "Philox4x32",
    "Philox4x64",
    "Poisson",
    "Rayleigh",
    "Stateful",
    "StudentT",
    "Threefry2x32",
    "Threefry2x64",
    "Threefry4x32",
    "Threefry4x64",
    "Triangular",
    "TruncatedNormal",
    "Uniform",
    "Weibull",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        cure = (
            "Make a generator, and draw from it: x, rng = Philox4x32(seed).draw(Normal(), shape)."
        )
        raise AttributeError(explain(f"tangens.random has no {name!r}", cure))
