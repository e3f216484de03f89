"""Special functions with SciPy's names, which can be differentiated, mapped and compiled."""

from tangens.special.bessel import i0e, i1e
from tangens.special.declaration import Special as _Special
from tangens.special.elementary import expit, log_expit, logit, xlog1py, xlogy
from tangens.special.gamma_family import betaln, digamma, gamma, gammaln, polygamma
from tangens.special.incomplete_beta import betainc
from tangens.special.incomplete_gamma import gammainc, gammaincc
from tangens.special.inverses import betaincinv, gammainccinv, gammaincinv
from tangens.special.log_space import log_softmax, logsumexp, softmax
from tangens.special.normal import erf, erfc, log_ndtr, ndtr
from tangens.special.normal_quantile import erfinv, ndtri, ndtri_exp

__all__ = [
    "betainc",
    "betaincinv",
    "betaln",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "gammaln",
    "i0e",
    "i1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "ndtri_exp",
    "polygamma",
    "softmax",
    "xlog1py",
    "xlogy",
]

# `help` cannot see the docstring under an assignment, and would show that of the class.
for _name in __all__:
    if isinstance(_function := globals()[_name], _Special):
        _function.__doc__ = f"`scipy.special.{_name}`, for traced values as well as plain ones."
