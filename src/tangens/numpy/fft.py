"""`numpy.fft`, for traced values as well as plain ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.algorithms.fourier import fourier
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.types import Function, Value
from tangens.numpy.creation import arange, check_device
from tangens.numpy.dispatch import as_dtype, as_operand, implements, store
from tangens.numpy.elementwise import where
from tangens.numpy.gathering import pad, roll
from tangens.numpy.products import conjugated
from tangens.numpy.reductions import floating
from tangens.numpy.shapes import checked_axes, reduced_axes, sliced

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

# The power of the length that a forward transform divides by. The inverse does the rest.
_SCALINGS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _transform(name: str, a: Any, n: int | None, axis: int, norm: str | None) -> Value:
    """A transform along one axis. The Hermitian ones are real ones with a conjugation."""
    kind = {"hfft": "irfft", "ihfft": "rfft"}.get(name, name)
    x = floating(conjugated(a) if name == "hfft" else a)
    (axis,) = checked_axes(axis, x.ndim)
    given = x.shape[axis]
    length = int((2 * (given - 1) if kind == "irfft" else given) if n is None else n)
    if length < 1 or norm not in _SCALINGS:
        cause = f"there is no {kind} of {length} points with norm={norm!r}"
        cure = "Use 1 point or more, and the norm 'backward', 'ortho' or 'forward'."
        raise ValueError(explain(cause, cure))
    if kind != "rfft":
        x = as_dtype(x, np.result_type(x.dtype, 1j))
    elif x.dtype.kind == "c":
        raise TypeError(explain("rfft takes real numbers", "Use fft, or pass the real part."))
    needed = length // 2 + 1 if kind == "irfft" else length
    widths = [(0, max(needed - given, 0) * (at == axis)) for at in range(x.ndim)]
    x = pad(sliced(x, axis, slice(needed)), widths)
    result = fourier(x, kind=kind, length=length, axis=axis)
    power = 1 - _SCALINGS[norm] if name.startswith("i") else _SCALINGS[norm]
    result = result * length**-power if power else result
    return conjugated(result) if name == "ihfft" else result


def _along_one(kind: str) -> Function:
    def traced(
        a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
    ) -> Value:
        return store(_transform(kind, a, n, axis, norm), out)

    return implements(getattr(np.fft, kind))(traced)


def _along_several(kind: str, suffix: str) -> Function:
    """The last axis gets `kind`, and the others the complex transform in the same direction."""
    other = "ifft" if kind.startswith("i") else "fft"

    def traced(
        a: Any,
        s: Sequence[int | None] | None = None,
        axes: Sequence[int] | None = (-2, -1) if suffix == "2" else None,
        norm: str | None = None,
        out: Any = None,
    ) -> Value:
        x = as_operand(a)
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        if s is not None and len(s) != len(axes):
            cause = f"the lengths {s} do not fit the axes {axes}"
            raise ValueError(explain(cause, "Give one length for each axis."))
        lengths = [x.shape[at] if n == -1 else n for n, at in zip(s or [None] * len(axes), axes)]
        kinds = [*[other] * (len(axes) - 1), kind]
        steps = list(zip(kinds, lengths, axes))
        for own, length, axis in steps if kind == "irfft" else steps[::-1]:
            x = _transform(own, x, length, axis, norm)
        return store(release(x), out)

    return implements(getattr(np.fft, kind + suffix))(traced)


_KINDS = ("fft", "ifft", "rfft", "irfft")
fft, ifft, rfft, irfft = map(_along_one, _KINDS)
fft2, ifft2, rfft2, irfft2 = (_along_several(kind, "2") for kind in _KINDS)
fftn, ifftn, rfftn, irfftn = (_along_several(kind, "n") for kind in _KINDS)
hfft, ihfft = _along_one("hfft"), _along_one("ihfft")


@implements(np.fft.fftfreq)
def fftfreq(n: int, d: Any = 1.0, device: Any = None) -> Value:
    check_device(device)
    k = arange(n)
    return where(2 * k < n, k, k - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: Any = 1.0, device: Any = None) -> Value:
    return arange(n // 2 + 1, device=device) * (1.0 / (n * d))


def _shifting(original: Function, direction: int) -> Function:
    def traced(x: Any, axes: Any = None) -> Value:
        x = as_operand(x)
        axes = reduced_axes(x, axes)
        return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)

    return implements(original)(traced)


fftshift, ifftshift = _shifting(np.fft.fftshift, 1), _shifting(np.fft.ifftshift, -1)
