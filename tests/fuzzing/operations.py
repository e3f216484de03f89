"""The operations that programs are made of, as Python source with holes.

`holes.py` says what each hole stands for. `{x}` is the main operand, whose dtype is of one of the
group's kinds. NumPy decides whether a filled line is well typed. To fuzz a function, add a line.
"""

from typing import NamedTuple


class Group(NamedTuple):
    weight: float
    kinds: str
    lines: list[str]
    is_tame: bool = True
    """Whether finite operands give finite values and derivatives."""
    is_wild: bool = True
    """Whether its results are defined for NaN, infinities and extreme integers."""
    is_exact: bool = False
    """Whether it is correctly rounded, so that nothing excuses a difference."""
    has_differences: bool = True
    """Whether finite differences should match its derivative."""


def group(weight, kinds, text, **flags):
    lines = (part.strip() for line in text.splitlines() for part in line.split(" ;; "))
    return Group(weight, kinds, list(filter(None, lines)), **flags)


def calls(names, arguments):
    return "\n" + "\n".join(f"{name}({arguments})" for name in names.split()) + "\n"


def numpys(names, arguments):
    return calls(" ".join(f"tnp.{name}" for name in names.split()), arguments)


ANY, NUMBERS, REALS, FLOATS = "biufc", "iufc", "iuf", "fc"

# fmt: off
GROUPS = [
    group(14, NUMBERS, """
        {x} + {y} ;; {x} - {y} ;; {y} - {x} ;; {x} * {y} ;; -{x} ;; {x} * {y} + {z}
        {x} * {y} - {z} * {x} ;; tnp.square({x}) ;; tnp.abs({x})
    """, is_exact=True),
    group(2, FLOATS, "{x} / away({y}) ;; tnp.reciprocal(away({x})) ;; {x} ** 3 ;; tnp.sqrt(away({x})) ;; abs(away({x})) ** -1.5"),
    group(6, "biuf", """
        tnp.where({c}, {x}, {y}) ;; tnp.where({x} > {y}, {z}, {x}) ;; tnp.clip({x}, {y}, {z})
        {x} < {y} ;; {x} <= {y} ;; {x} == {y} ;; {x} != {y} ;; {x} > {y} ;; {x} >= {y}
        tnp.select([{c}, {x} > {y}], [{x}, {z}], 1) ;; tnp.isfinite({x}) ;; tnp.isnan({x})
    """ + numpys("maximum minimum fmax fmin logical_and logical_xor", "{x}, {y}"), is_exact=True),
    group(3, "f", """
        tnp.where({x} > 0.1, tnp.sqrt({x}), {y}) ;; tnp.where({x} > 0.2, tnp.log({x}) * {y}, 0)
        tnp.where(abs({x}) < 0.9, tnp.arcsin({x}), {x}) ;; tnp.where({x} == 0, 1, {y} / {x})
    """),
    group(2, "f", numpys("floor ceil trunc rint sign", "{x} * 3") + """
        tnp.copysign({x}, {y} - 0.37 > 0) ;; tnp.heaviside({x}, {y}) ;; tnp.nan_to_num({x})
        tnp.modf({x})[0] ;; tnp.frexp({x})[0] ;; tnp.ldexp({x}, 3) ;; tnp.round({x}, 1)
    """, is_exact=True),
    group(1, "f", numpys("remainder fmod floor_divide", "{x} * 5, away({y})"), is_exact=True),
    group(2, REALS, numpys("remainder fmod floor_divide divide", "{x}, {y}"), is_tame=False, is_exact=True),
    group(4, "iu", """
        {x} & {y} ;; {x} | {y} ;; {x} ^ {y} ;; ~{x} ;; {x} << {y} ;; {x} >> {y} ;; {x} << 3 ;; {x} >> 1
        {x} // {y} ;; {x} % {y} ;; tnp.fmod({x}, {y}) ;; {x} ** ({y} & 3) ;; tnp.sign({x})
        tnp.gcd({x} >> 1, {y} >> 1) ;; tnp.bitwise_count({x})
    """, is_exact=True),
    group(1, "b", "{x} & {c} ;; {x} | {c} ;; {x} ^ {c} ;; ~{x} ;; {x} + {c} ;; {x} * {c}", is_exact=True),
    group(2, "biu", "tnp.astype({x}, {dtype})", is_exact=True),
    group(2, "f", """
        tnp.astype({x}, {float}) ;; tnp.astype({x}, bool)
        tnp.astype(tnp.where(abs({x}) < 9, abs({x}) * 7.31, 0), {dtype})
    """, is_exact=True),
    group(7, FLOATS, numpys("sin cos tanh exp expm1 exp2 sinh cosh", "{x}") + numpys("tan arcsin arccos arctanh log1p arctan arcsinh", "near({x})") + numpys("log log2 log10", "away({x})") + """
        tnp.arccosh(1 + away({x})) ;; away({x}) ** near({y}) ;; tnp.sinc({x}) ;; tnp.deg2rad({x})
    """),
    group(2, "f", numpys("logaddexp logaddexp2", "{x}, {y}") + """
        tnp.arctan2({x}, away({y})) ;; tnp.arctan2(away({x}), {y}) ;; tnp.hypot({x}, away({y})) ;; tnp.hypot({x}, {y}) ** 2
        tnp.cbrt(-away({x})) ;; tnp.arctan({x}) ;; tnp.arcsinh({x})
    """),
    group(7, "f", numpys("sqrt cbrt tan arcsin arccos arctanh arccosh log log2 log10 log1p reciprocal", "{x}") + numpys("power arctan2 hypot nextafter", "{x}, {y}"), is_tame=False),
    group(1.5, FLOATS, """
        {x} + 1j * {y} ;; tnp.real({x}) ;; tnp.imag({x}) ;; tnp.conj({x}) ;; tnp.angle(away({x}))
        tnp.sign(away({x})) ;; tnp.where({c}, {x}, {y}) ;; {x} == {y}
    """, is_wild=False),
    # Views and other ways to move elements.
    group(12, ANY, """
        {x}[{basic}] ;; {x}[{basic}] ;; {x}[{basic}] ;; tg.at({x})[{key}].get() ;; tnp.asarray({x})[{key}]
        {x}.T ;; tnp.transpose({x}, {order}) ;; tnp.reshape({x}, {reshaped}) ;; tnp.ravel({x})
        tnp.broadcast_to({x}, {wider}) ;; tnp.flip({x}, {axis}) ;; tnp.diagonal({x}) ;; tnp.array({x})
    """, is_exact=True),
    group(5, ANY, """
        tnp.concatenate([{x}, {like}, {x}[{basic}]], {axis}) ;; tnp.concatenate([{like}, {x}], {axis})
        tnp.stack([{x}, {like}], {axis}) ;; tnp.stack([{x}, {like}, {x}]) ;; tnp.roll({x}, {small}, {axis})
        tnp.tile({x}, 2) ;; tnp.repeat({x}, 2, {axis}) ;; tnp.pad({x}, 1) ;; tnp.pad({x}, (2, 1), {padding})
        tnp.tril({x}) ;; tnp.diag({x}) ;; tnp.take({x}, {index}, 0) ;; tnp.zeros_like({x})
        tnp.take({x}, {integers}, 0, mode='clip') ;; tnp.take({x}, {integers} % 999 - tnp.int64(500), 0, mode='wrap' if len({x}) else 'clip')
        tnp.arange(len({x})) ;; tg.at({x})[{key}].set({part})
    """, is_exact=True),
    # Stencils, whose rows' ends are peeled, and sums over pairs of points.
    group(3, NUMBERS, """
        tnp.roll({x}, 1, {axis}) * {like} - tnp.roll({x}, {small}, {axis}) ;; tnp.roll(tnp.roll({x}, 2, 0) + {like}, {small}, -1)
        tnp.diff(tnp.pad({x}, 1), 2, {axis}) ;; tnp.diff(tnp.pad({x}, (1, 2), {padding}), 1, {axis})
        tnp.pad({x}, (1, 3), constant_values=2)[{basic}] + 1 ;; tnp.flip(tnp.pad({x}, (3, 0))) + tnp.pad({like}, (1, 2))
        tnp.concatenate([{x}[1:], {like}[:1]]) - tnp.concatenate([{like}[-2:], {x}[:-2]])
        tnp.sum(tnp.pad({x}, 1) * tnp.pad({like}, (2, 0)), {axes}) ;; tnp.prod(tnp.roll({x}, {small}, {axis}), {axes})
        tg.at({x})[1:-1].set(1) * tg.at({like})[..., :-1].set({like}[..., -1:])
        tg.vmap(lambda a, b: a * b + tnp.sum({x} * a))(tnp.roll({x}, {small}, 0), {like})
    """),
    group(1, REALS, """
        tnp.max(tnp.roll({x}, {small}, {axis}) - {like}, {axes}) ;; tnp.argmin(tnp.pad({x}, 1, constant_values=1), {axis})
        tnp.where((tnp.roll({x}, 1, {axis}) > {x}) & ({x} > {y}) | ({like} < 0), {x}, {like})
    """, is_exact=True),
    group(0.5, "f", """
        tnp.sum(tnp.cos(tnp.sum(({points}[:, None] - {points}) ** 2, -1)), 0)
        tg.grad(lambda p: tnp.sum(tnp.cos(tnp.sum((p[:, None] - p) ** 2, -1))) / len(p))({points})
    """, is_wild=False),
    # Slices whose length is known only at run time.
    group(3, NUMBERS, """
        tnp.sum(tnp.asarray({x})[{span}], 0) ;; tnp.sum(tnp.asarray({x})[{span}] * tnp.flip(tnp.asarray({like})[{span}]))
        tnp.asarray({x})[{span}].T @ tnp.asarray({like})[{span}] ;; tnp.prod(near(tnp.asarray({x})[{span}]), 0)
        tg.at({x})[{span}].set(tnp.asarray({like})[{span}][::-1]) ;; tg.at({x})[{span}].add(1)
        tnp.sum(tnp.asarray({x})[tnp.flip(tnp.arange(len({x})))[{span}]], 0) ;; tnp.sum(tnp.asarray({x})[{span}][1::2])
        tnp.sum(tnp.asarray({x})[{span}] * tnp.sum(tnp.outer(tnp.ravel({x})[{span}], tnp.ravel({like})[{span}])))
    """, is_wild=False),
    group(3, REALS, """
        tg.at({x})[{key}].add({part}) ;; tg.at({x})[{key}].add({part}) ;; tg.at({x})[{key}].max({part})
        tg.at({x})[{key}].multiply({part})
    """),
    group(7, ANY, numpys("sum sum mean prod", "{x}, {axes}") + """
        tnp.sum({x} * {y}, {axes}, keepdims=True) ;; {x} - tnp.mean({x}, {axis}, keepdims=True)
        tnp.var({x}, {axes}) ;; tnp.cumsum({x}, {axis}) ;; tnp.cumprod({x}, {axis}) ;; tnp.diff({x}, axis={axis})
    """),
    group(4, "biuf", numpys("max min any all count_nonzero", "{x}, {axes}") + numpys("argmax argmin", "{x}, {axis}"), is_exact=True),
    group(1, "f", numpys("nansum nanmax ptp", "{x}, {axes}") + "tnp.std({x} + ramp({x}), None)"),
    group(1, REALS, """
        tnp.sort({x}, {axis}) ;; tnp.argsort({x}, {axis}, stable=True)
        tnp.searchsorted(tnp.sort(tnp.ravel({x})), {y}, 'right')
        tnp.partition({x}, 0, {axis}) ;; tnp.argpartition({x}, -1, {axis})
        tnp.quantile(tnp.resize({x}, 2000), 0.3, method='lower')
    """, is_exact=True),
    group(4, NUMBERS, """
        {x} @ {factor} ;; {x} @ {factor} ;; tnp.matrix_transpose({x}) @ {x} ;; tnp.vecdot({x}, {like}) ;; tnp.outer({x}, {y})
        tnp.einsum('...i,...i->i', {x}, {like}) ;; tnp.trace({x}) ;; tnp.convolve({x}, {y})
    """, is_wild=False),
    group(0.6, "f", """
        tnp.median({x}, {axis}) ;; tnp.interp({x}, [-1, 0.3, 2], tnp.resize({y}, 3))
        tnp.polyval(tnp.resize({y}, 3), {x}) ;; tnp.linalg.norm({x} + ramp({x}))
    """, is_wild=False),
    group(0.6, FLOATS, calls("tnp.linalg.inv tnp.linalg.det tnp.linalg.pinv tnp.linalg.svdvals", "regular({matrix})") + """
        tnp.linalg.solve(regular({matrix}), {matrix}) ;; tnp.linalg.slogdet(regular({matrix}))[1]
        tnp.linalg.cholesky(definite({matrix})) ;; tnp.linalg.eigvalsh(definite({matrix}))
        tg.jvp(tnp.linalg.eigvalsh, (definite({matrix}),), (definite({matrix}),))[1]
        abs(tnp.linalg.eigh(definite({matrix}))[1]) ** 2 ;; tnp.matmul(*tnp.linalg.svd(regular({matrix}))[::2])
        abs(tnp.linalg.qr(regular({matrix}))[1]) ** 2 ;; tnp.sum(tnp.linalg.eig(regular({matrix}))[0].real ** 2, -1)
        tnp.linalg.solve_triangular(regular({matrix}), {matrix}) ;; tnp.linalg.det({matrix})
    """, is_wild=False),
    group(0.5, FLOATS, numpys("fft.fft fft.ifft fft.rfft fft.irfft", "{x}, axis={axis}"), is_wild=False),
    group(1, "f", calls("erf erfc expit log_expit ndtr log_ndtr i0e i1e j0 j1", "{x}") + calls("erfinv erfcx i0 i1", "near({x})") + calls("ndtri logit erfcinv", "0.5 + 0.8 * near({x})") + calls("gamma gammaln digamma y0 y1 k0 k1 k0e k1e entr", "away({x})") + calls("rel_entr kl_div", "away({x}), away({y})") + """
        ndtri_exp(-away({x})) ;; xlogy({x}, away({y})) ;; xlog1py({x}, near({y})) ;; logsumexp({x}, {axis})
        softmax({x}, {axis}) ;; log_softmax({x}, {axis})
    """, is_wild=False),
    group(0.015, "f", calls("gammainc gammaincc betaln beta jv yv iv kv ive kve", "away({x}), away({y})") + calls("gammaincinv gammainccinv", "away({x}), 0.5 + 0.8 * near({y})") + """
        betainc(away({x}), away({y}), 0.5 + 0.8 * near({z})) ;; betaincinv(away({x}), away({y}), 0.3)
        betaincc(away({x}), away({y}), 0.3) ;; betainccinv(away({x}), away({y}), 0.3) ;; Beta(away({x}), 2.0).log_sf(0.7)
        spherical_jn(2, {x}) ;; spherical_yn(1, away({x}))
        polygamma(1, away({x})) ;; InverseGamma(away({x})).log_cdf(0.7)
        Gamma(away({x})).log_cdf(0.7) ;; Beta(away({x}), 2.0).log_cdf(0.7)
    """, is_wild=False),
    group(0.8, "f", """
        with_forward_rule({x}) ;; with_reverse_rule({x}) ;; through_python({x}) ;; with_effect({x})
        users_primitive({x}) ;; tg.checkpoint(near)({x})
    """),
    group(0.3, "f", """
        relaxed(tg, tnp.resize({x}, 83), {integers}) ;; along_paths(tg, tnp.resize({x}, (259, 2)), {y})
        eliminated(tg, tnp.resize({x}, (9, 9)), {integers})
    """),
    group(0.4, FLOATS, "tg.stop_gradient({x}) * {x}", has_differences=False),
    # Draws. `{rng}` is a generator, and `draw` moves it on.
    group(1.2, "f", """
        draw(Normal({x}, away({y}), dtype={float})) ;; draw(Uniform({x}, {x} + 2, dtype={float}))
        draw(Uniform(dtype={float}), {wider}) ;; draw(Normal(), {wider}) ;; draw(Exponential(away({x})))
        draw(Bernoulli(0.5 + 0.9 * near({x}))) ;; draw(Integers(-3, 50), {wider}) ;; draw(Bits(dtype=u8), {wider})
        {rng}.at(Normal(tnp.mean({x})), abs({index})) ;; {rng}.derive('noise').draw(Logistic({x}))[0]
        {rng}.split(3)[1].draw(Uniform(), {wider})[0] * {x}
    """, is_wild=False),
    group(0.1, "f", """
        draw(Laplace({x})) ;; draw(Gumbel({x})) ;; draw(Weibull(1 + away({x}))) ;; draw(LogNormal(near({x})))
        draw(Rayleigh(away({x}))) ;; draw(Triangular(-1, near({x}), 1)) ;; draw(Categorical(logits={x}))
        draw(TruncatedNormal(near({x}), 1, -1, 2)) ;; {rng}.permutation({x})[0]
    """, is_wild=False),
    # The derivative of a draw by rejection is that of its quantile, not of its path.
    group(0.02, "f", """
        draw(Gamma(away({x}))) ;; draw(Beta(away({x}), 2.0)) ;; draw(Poisson(9 * away({x})))
        draw(Binomial(30, 0.5 + 0.8 * near({x}))) ;; draw(StudentT(4 + away({x})))
    """, is_wild=False, has_differences=False),
]
# fmt: on

WRITES = [
    "{x}[{key}] = {part}",
    "{x}[{key}] = {part}",
    "{x}[{key}] += {part}",
    "{x}[{key}] *= {part}",
    "{x}[{basic}] = {part}",
    "{x}[{basic}] -= {part}",
    "{x}[{span}] += tnp.flip({x}[{span}])",
    "{x}[{span}] = tnp.copy(tnp.asarray({like})[{span}])",
    "{x} += {y}",
    "{x} *= {y}",
    "{x}[...] = {x}[::-1]",
    "{x}[1:] = {x}[:-1]",
    "{x}[:-1] += {x}[1:]",
    "{x}[1:-1] = 1",
    "{x} += tnp.roll({x}, {small}, {axis})",
    "{x}[{x}.real > {like}.real] = 1",
    "tnp.multiply({like}, {x}, out={x})",
    "tnp.add.at({x}, {index}, 1)",
]
