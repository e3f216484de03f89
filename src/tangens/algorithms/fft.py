"""Fast Fourier transforms, unscaled, along the middle axis of `(rows, length, columns)`."""

from itertools import count

import numpy as np

from tangens.algorithms.butterflies import butterflies, roots_of_unity
from tangens.core.types import Value
from tangens.primitives.complex import imaginary_part, make_complex, real_part
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import concatenate, read_span
from tangens.primitives.linear import full, positions, reshape

_ODD_RADICES = 3, 5, 7, 11, 13


def radices_of(length: int) -> list[int] | None:
    """The radix of each pass, if the length has only small factors.

    A first pass of 4 leaves the later ones enough columns for the lanes.
    """
    twos = (length & -length).bit_length() - 1
    radices = [4] * (twos // 2) + [2] * (twos % 2)
    if twos % 2 and twos >= 5:
        radices[-2:] = [8]
    length >>= twos
    for radix in _ODD_RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices if length == 1 else None


def fft(z: Value) -> Value:
    radices = radices_of(z.shape[1])
    return _bluestein(z) if radices is None else _stockham(z, radices)


def ifft(z: Value) -> Value:
    return _swapped(fft(_swapped(z)))


def _swapped(z: Value) -> Value:
    return make_complex(imaginary_part(z), real_part(z))


def _stockham(z: Value, radices: list[int]) -> Value:
    """Stockham's transform, whose results need no reordering.

    Each pass turns a transform into `radix` shorter ones, and lays those side by side as columns.
    """
    (rows, length, columns), re, im = z.shape, real_part(z), imaginary_part(z)
    for radix in radices:
        groups = length // radix
        roots = roots_of_unity(np.outer(np.arange(1, radix), np.arange(groups)), length)
        twiddles = [np.array([roots.real, roots.imag], re.dtype)] if groups > 1 else []
        re, im = butterflies(
            *(reshape(x, (rows, radix, groups, columns)) for x in (re, im)), *twiddles
        )
        length, columns = groups, columns * radix
    return make_complex(reshape(re, z.shape), reshape(im, z.shape))


def _bluestein(z: Value) -> Value:
    """Bluestein's transform of any length: a convolution with a chirp, padded to an easy length."""
    length = z.shape[1]
    padded = next(n for n in count(2 * length + -2 * length % 16, 16) if _is_easy(n))
    chirp = roots_of_unity(np.arange(length) ** 2 % (2 * length), 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    chirp, response = (x.astype(z.dtype)[:, None] for x in (chirp, np.fft.fft(kernel) / padded))
    convolved = ifft(fft(_padded(z * chirp, padded)) * response)
    return read_span(convolved, 1, range(length)) * chirp


def _is_easy(length: int) -> bool:
    return pow(30, length.bit_length(), length) == 0


def _padded(z: Value, length: int) -> Value:
    rows, given, columns = z.shape
    return concatenate([z, full((rows, length - given, columns), 0, z.dtype)], 1)


def rfft(x: Value) -> Value:
    """The even and the odd points are transformed at once, as the two parts of a complex signal."""
    length = x.shape[1]
    half = length // 2
    if length % 2:
        z = fft(make_complex(x, 0))
        first = make_complex(real_part(read_span(z, 1, range(1))), 0)
        return concatenate([first, read_span(z, 1, range(1, half + 1))], 1)
    z = fft(make_complex(*(read_span(x, 1, range(start, length, 2)) for start in (0, 1))))
    first = read_span(z, 1, range(1))
    re, im = real_part(first), imaginary_part(first)
    a, b = (read_span(z, 1, span) for span in (range(1, half), range(half - 1, 0, -1)))
    inner = _with_mirror_image(a, b, -1j * roots_of_unity(np.arange(1, half), length), 0.5)
    return concatenate([make_complex(re + im, 0), inner, make_complex(re - im, 0)], 1)


def irfft(spectrum: Value, length: int) -> Value:
    """Undoes each step of `rfft`. The first term, and an even length's last, count as real."""
    (rows, _, columns), half = spectrum.shape, length // 2
    if length % 2:
        doubled = spectrum * multiplicities(length).astype(spectrum.real.dtype)[:, None]
        return real_part(ifft(_padded(doubled, length)))
    is_real = positions((rows, half, columns), 1) == 0
    terms = (read_span(spectrum, 1, span) for span in (range(half), range(half, 0, -1)))
    a, b = (make_complex(real_part(x), select(is_real, 0, imaginary_part(x))) for x in terms)
    z = ifft(_with_mirror_image(a, b, 1j * roots_of_unity(-np.arange(half), length), 1))
    pairs = [reshape(x, (rows, half, 1, columns)) for x in (real_part(z), imaginary_part(z))]
    return reshape(concatenate(pairs, 2), (rows, length, columns))


def _with_mirror_image(a: Value, mirrored: Value, roots: Value, scale: float) -> Value:
    """Combines each term `k` with the conjugate of the `mirrored` one, `half - k`."""
    b = mirrored.conj()
    both = a + b
    turned = (scale * roots).astype(a.dtype)[:, None] * (a - b)
    return make_complex(scale * real_part(both), scale * imaginary_part(both)) + turned


def multiplicities(length: int) -> Value:
    """How often each term of half a spectrum occurs in the whole, counting its conjugate."""
    return np.where(2 * np.arange(length // 2 + 1) % length, 2, 1)
