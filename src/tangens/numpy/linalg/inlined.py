"""Algorithms on one small matrix, written out element by element.

They hold no loop, branch or traced index, so the elements stay in registers, and a map of them
runs across SIMD lanes. Where `lapack` has a function of the same name, they do the same.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import cache, reduce

import numpy as np

from tangens.core.types import Shape, Value
from tangens.numpy.linalg.matrices import conjugate, flip, identity_like, nan_unless
from tangens.primitives.arithmetic import maximum, sqrt
from tangens.primitives.complex import magnitude, real_part
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import read_row, stack_rows
from tangens.primitives.linear import without

Grid = list[list[Value]]


def _rows(a: Value) -> list[Value]:
    return [read_row(a, index) for index in np.arange(len(a))]


def as_grid(a: Value) -> Grid:
    return list(map(_rows, _rows(a)))


def as_matrix(grid: Iterable[Sequence[Value]]) -> Value:
    return stack_rows(list(map(stack_rows, grid)))


def _all(conditions: Iterable[Value]) -> Value:
    return reduce(operator.and_, conditions)


def _less_products(start: Value, xs: Iterable[Value], ys: Iterable[Value]) -> Value:
    return reduce(operator.sub, map(operator.mul, xs, ys), start)


def _eliminate(grid: Grid) -> list[Value]:
    """Gaussian elimination with row pivoting, in place. Returns whether each exchange was made.

    What is left below the diagonal has no meaning.
    """
    exchanges = []
    for j, top in enumerate(grid):
        for row in grid[j + 1 :]:
            larger = magnitude(row[j]) > magnitude(top[j])
            exchanges.append(larger)
            for k in range(j, len(row)):
                top[k], row[k] = select(larger, row[k], top[k]), select(larger, top[k], row[k])
        pivot = select(top[j] == 0, 1, top[j])  # The column is zero already.
        for row in grid[j + 1 :]:
            factor = row[j] / pivot
            row[j + 1 :] = [x - factor * y for x, y in zip(row[j + 1 :], top[j + 1 :])]
    return exchanges


def _substitute(grid: Grid, sides: list[Value], lower: bool, unit: bool) -> Value:
    """Solve a triangular system, whose right-hand sides are rows."""
    solved: dict[int, Value] = {}
    for i in sorted(range(len(grid)), reverse=not lower):
        rest = _less_products(sides[i], (grid[i][k] for k in solved), solved.values())
        solved[i] = rest if unit else rest / grid[i][i]
    x = stack_rows([solved[i] for i in range(len(grid))])
    return x if unit else nan_unless(_all(grid[i][i] != 0 for i in solved), x)[0]


def solve(a: Value, b: Value, transposed: bool) -> Value:
    grid = [[*row, side] for row, side in zip(as_grid(flip(a) if transposed else a), _rows(b))]
    _eliminate(grid)
    return _substitute(grid, [row[-1] for row in grid], lower=False, unit=False)


def solve_triangular(a: Value, b: Value, transposed: bool, lower: bool, unit: bool) -> Value:
    return _substitute(as_grid(flip(a) if transposed else a), _rows(b), lower != transposed, unit)


def pivots(a: Value) -> tuple[Value, Value]:
    grid = as_grid(a)
    is_odd = reduce(operator.xor, _eliminate(grid), np.False_)
    return stack_rows([row[i] for i, row in enumerate(grid)]), is_odd


def determinant(a: Value) -> Value:
    factors, is_odd = pivots(a)
    size = _product_in_range(_rows(factors))
    return select(is_odd, 0 - size, size)


def _product_in_range(factors: Sequence[Value]) -> Value:
    """A product that overflows or underflows only if its result does.

    While it is above 1 it takes a factor below 1, if one is left, and the other way round.
    """
    result, *rest = factors
    while rest:
        is_large, chosen = magnitude(result) > 1, rest.pop()
        for at, x in enumerate(rest):
            helps = is_large ^ (magnitude(x) > 1)
            chosen, rest[at] = select(helps, x, chosen), select(helps, chosen, x)
        result = result * chosen
    return result


def cholesky(a: Value) -> Value:
    factor: Grid = []
    roots: list[Value] = []
    for i, given in enumerate(as_grid(a)):
        row: list[Value] = []
        for element, earlier, root in zip(given, factor, roots):
            row.append(_less_products(element, row, map(conjugate, earlier)) / root)
        roots.append(sqrt(real_part(_less_products(given[i], row, map(conjugate, row)))))
        factor.append([*row, convert(roots[i], a.dtype), *[a.dtype.type(0)] * (len(a) - i - 1)])
    return nan_unless(roots[-1] > 0, as_matrix(factor))[0]  # A failure spreads to the last root.


def qr(a: Value, width: int) -> tuple[Value, Value]:
    """Of a real matrix, by Householder's reflections. The grids hold columns."""
    zero, one = a.dtype.type(0), a.dtype.type(1)
    r = as_grid(flip(a))
    q = [[one if i == j else zero for i in range(len(a))] for j in range(width)]
    mirrors = []
    for j, column in enumerate(r[: len(a) - 1]):
        head, normal, weight = _householder(*column[j:])
        column[j:] = [head, *[zero] * len(normal)]
        mirrors.append((j, normal, weight))
        _reflect(r[j + 1 :], *mirrors[-1])
    for mirror in reversed(mirrors):
        _reflect(q[mirror[0] :], *mirror)
    return as_matrix(zip(*q)), as_matrix(list(zip(*r))[:width])


def _householder(head: Value, *tail: Value) -> tuple[Value, list[Value], Value]:
    """The reflection that clears the tail, with LAPACK's signs.

    Returns the new head, the mirror's normal after its leading 1, and the weight of that.
    """
    largest = reduce(maximum, map(abs, tail))
    is_clear, scale = largest == 0, maximum(largest, abs(head))
    length = scale * sqrt(reduce(operator.add, ((x / scale) ** 2 for x in (head, *tail))))
    image = select((head < 0) | (1 / head < 0), length, -length)  # -0.0 counts as negative.
    normal = [select(is_clear, 0, x / (head - image)) for x in tail]
    return select(is_clear, head, image), normal, select(is_clear, 0, (image - head) / image)


def _reflect(columns: Grid, start: int, normal: list[Value], weight: Value) -> None:
    for column in columns:
        head, *tail = column[start:]
        step = weight * reduce(operator.add, map(operator.mul, normal, tail), head)
        column[start:] = [head - step, *(x - step * v for x, v in zip(tail, normal))]


def cofactors(a: Value) -> Value:
    """`det(a) * inv(a).T` by elimination, with each zero pivot cancelled between the two.

    Where back substitution would divide a row by zero, it multiplies all else by zero instead.
    """
    grid = [[*row, side] for row, side in zip(as_grid(a), _rows(identity_like(a)))]
    is_odd = reduce(operator.xor, _eliminate(grid), np.False_)
    solved: dict[int, Value] = {}
    divisors: list[Value] = []
    has_zero: Value = np.False_
    for i, row in reversed(list(enumerate(grid))):
        side, is_zero = select(has_zero, 0, row[-1]), row[i] == 0
        rest = _less_products(side, (row[k] for k in solved), solved.values())
        divisors.append(select(is_zero, 1, row[i]))
        solved = {k: select(is_zero, 0, x) for k, x in solved.items()} | {i: rest / divisors[-1]}
        has_zero = has_zero | is_zero
    # The determinant may be out of range where the cofactors are not, so its root is used twice.
    root = _product_in_range([sqrt(magnitude(x)) for x in divisors])
    phase = reduce(operator.mul, (x / magnitude(x) for x in divisors))
    inverse = stack_rows([solved[i] for i in range(len(a))])
    return flip(inverse) * root * (select(is_odd, -root, root) * phase)


def expanded_cofactors(a: Value) -> Value:
    """By Laplace's expansion: a polynomial, so its derivatives hold at every matrix."""
    grid, everything = as_grid(a), tuple(range(len(a)))

    @cache
    def minor(rows: Shape, columns: Shape) -> Value:
        if not rows:
            return a.dtype.type(1)
        terms = [
            grid[rows[0]][j] * minor(rows[1:], without(columns, at)) for at, j in enumerate(columns)
        ]
        return reduce(lambda rest, term: term - rest, reversed(terms))

    others = list(enumerate(without(everything, i) for i in everything))
    return as_matrix([(-1) ** (i + j) * minor(r, c) for j, c in others] for i, r in others)
