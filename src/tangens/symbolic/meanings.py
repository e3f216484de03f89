"""What each function is, in the terms that mpmath and SymPy share."""

import re
from collections.abc import Callable
from typing import Any

from tangens.core.interpreter import Params


def _named(name: str) -> Callable[..., Any]:
    return lambda m, *args: getattr(m, name)(*args)


def _ndtr(m: Any, x: Any) -> Any:
    return m.erfc(-x / m.sqrt(2)) / 2


def _betaln(m: Any, a: Any, b: Any) -> Any:
    return m.log(m.abs(m.beta(a, b)))


def _ndtri(m: Any, p: Any) -> Any:
    return m.sqrt(2) * m.erfinv(2 * p - 1)


_SHARED = "cos cosh digamma erf erfc erfinv exp expm1 gamma log log1p sin sinh sqrt tan tanh"
_INVERSES = "cos cosh sin sinh tan tan2 tanh"

MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: _named(name) for name in _SHARED.split()},
    **{f"arc{name}": _named(f"a{name}") for name in _INVERSES.split()},
    "betainc": lambda m, a, b, x: m.betainc(a, b, x),
    "betaln": _betaln,
    "cbrt": lambda m, x: m.real_root(x, 3),
    "exp2": lambda m, x: 2**x,
    "gammainc": lambda m, a, x: m.lowergamma(a, x) / m.gamma(a),
    "gammaincc": lambda m, a, x: m.uppergamma(a, x) / m.gamma(a),
    "gammaln": lambda m, x: m.gammaln(x),
    "gap": lambda m, x, y: x - y,
    "hypot": lambda m, x, y: m.sqrt(x * x + y * y),
    "i0e": lambda m, x: m.besseli(0, x) * m.exp(-m.abs(x)),
    "i1e": lambda m, x: m.besseli(1, x) * m.exp(-m.abs(x)),
    "log10": lambda m, x: m.log(x) / m.log(10),
    "log2": lambda m, x: m.log(x) / m.log(2),
    "log_beta_kernel": lambda m, a, b, x: a * m.log(x) + b * m.log1p(-x) - _betaln(m, a, b),
    "log_expit": lambda m, x: -m.log1p(m.exp(-x)),
    "log_gamma_kernel": lambda m, a, x: a * m.log(x) - x - m.gammaln(a),
    "log_ndtr": lambda m, x: m.log1p(-_ndtr(m, -x)) if m.is_positive(x) else m.log(_ndtr(m, x)),
    "log_ndtr_slope": lambda m, x: m.exp(-x * x / 2) / m.sqrt(2 * m.pi) / _ndtr(m, x),
    "logaddexp": lambda m, x, y: m.log(m.exp(x) + m.exp(y)),
    "logaddexp2": lambda m, x, y: m.log(2**x + 2**y) / m.log(2),
    "logistic": lambda m, x: 1 / (1 + m.exp(-x)),
    "logit": lambda m, p: m.log(p / (1 - p)),
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    "ndtri_exp": lambda m, x: _ndtri(m, m.exp(x)),
    "power": lambda m, x, y: x**y,
    "sech_squared": lambda m, x: m.sech(x) ** 2,
    "sinc": lambda m, x: m.sinc(m.pi * x),
    "times_pi": lambda m, x: m.pi * x,
    "xlog1py": lambda m, x, y: x if x == 0 else x * m.log1p(y),
    "xlogy": lambda m, x, y: x if x == 0 else x * m.log(y),
}


def origin(name: str, params: Params) -> tuple[str, list[int]]:
    """The function that this one is a derivative of, and the argument that each is taken in."""
    if found := re.fullmatch(r"polygamma(\d+)", name):
        return "digamma", [0] * int(found[1])
    if name == "sinc":
        return name, [0] * params.get("order", 0)
    stem, *places = re.split(r"_d(?=\d)", name)
    return stem, list(map(int, places))
