"""Code that is written for SciPy's sparse matrices gives SciPy's results on traced values."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import tangens as tg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

rng = np.random.default_rng(0)
ROWS, COLUMNS = np.array([[3, 0, 1, 0, 2, 3, 1, 0, 2, 1], [3, 1, 1, 0, 2, 0, 3, 1, 1, 2]])
VALUES, DENSE = rng.uniform(1, 2, 10), rng.uniform(1, 2, (4, 4))
VECTOR, OTHER = DENSE[0].copy(), np.triu(DENSE, -1)
FORMATS = "bsr", "coo", "csc", "csr", "dia", "dok", "lil"
KINDS = [getattr(sp, f"{x}_{sort}") for x in FORMATS for sort in ("array", "matrix")]


def make(kind, values):
    """A matrix in which the entry (0, 1) is the sum of two."""
    return kind(sp.coo_array((values, (ROWS, COLUMNS)), shape=(4, 4)))


def changed(change):
    def function(a, *rest):
        alias = a
        change(a, *rest)
        return alias

    return function


@changed
def assign(a, b, x):
    a[0, 0], a[2, 3], a[1, 1] = x[0], x[1], 0
    a[3, 3] += x[2]
    a[np.ix_([0, 2], [1, 2])] += np.outer(x[:2], x[2:])


@changed
def assign_rows(a, b, x):
    a[1, :] = 0
    a[[0, 2], [3, 3]] = x[:2]
    a[2:, :2] = b.tocsr()[:2, :2] * x[0]


@changed
def scale(a, b, x):
    a *= x[0]
    a /= x[1]


@changed
def write_data(a, b, x):
    a.data *= x[0]
    a.T.data[0] = x[1]


OPERATIONS = {
    "vector": lambda a, b, x: (a @ x, x @ a, a.dot(x), a @ x[:, None]),
    "dense": lambda a, b, x: (a @ (DENSE * x), (DENSE * x)[:3] @ a, a @ DENSE, VECTOR @ a),
    "sparse": lambda a, b, x: (a @ b, b @ a, a @ a.T, a * b, b * a),
    "star": lambda a, b, x: (a * x, x * a, a * (DENSE * x), (DENSE * x) * a),
    "scalar": lambda a, b, x: (a * x[0], x[0] * a, a / x[0], 2 * a, np.float64(2) * a, -a),
    "sum": lambda a, b, x: (a + b, b + a, a - b, b - a, a + 0, sum([a, b]), a + DENSE * x, x - a),
    "multiply": lambda a, b, x: (a.multiply(x), a.multiply(x[:, None]), a.multiply(b), a / x),
    "extremes": lambda a, b, x: (a.maximum(b), a.minimum(b), a.maximum(0)),
    "power": lambda a, b, x: (a**2, a.power(3), abs(a), a.astype(complex).conj(), a.real),
    "function": lambda a, b, x: (a.sqrt(), a.tanh(), a.max(), a.min()),
    "format": lambda a, b, x: [a.asformat(name) for name in FORMATS],
    "move": lambda a, b, x: (a.T, a.tocsc(), a.copy(), copy.deepcopy(a), a.reshape(2, 8)),
    "array": lambda a, b, x: (a.toarray(), a.todense(), a.diagonal(), a.diagonal(-2), a.trace()),
    "total": lambda a, b, x: (a.sum(), a.sum(0), a.sum(axis=-1), a.mean(), a.mean(axis=1)),
    "degrees": lambda a, b, x: sp.diags_array(np.asarray(1 / a.sum(axis=1)).ravel()) @ a,
    "slice": lambda a, b, x: (a[1:, :3], a[0, 1], a[0, 2], a[1], a[:, 1], a[::-1]),
    "select": lambda a, b, x: (a[[2, 0, 0]][:, [1, 3]], a[[0, 1], [1, 3]], a[VECTOR > 1.5]),
    "row": lambda a, b, x: (a[1] @ x, a[1] @ b, a[1].sum(), a[1].toarray()),
    "stack": lambda a, b, x: (sp.hstack([a, b]), sp.vstack([a, b, DENSE * x], format="csr")),
    "blocks": lambda a, b, x: (sp.block_array([[a, None], [b, a.T]]), sp.bmat([[a, b]], "csc")),
    "block_diag": lambda a, b, x: sp.block_diag([a, b, DENSE * x]),
    "kron": lambda a, b, x: (sp.kron(a, b), sp.kron(sp.eye(2), a, "csr"), sp.kronsum(a, b)),
    "triangle": lambda a, b, x: (sp.tril(a), sp.triu(a, 1, "csr")),
    "norm": lambda a, b, x: (spl.norm(a), spl.norm(a, 1), spl.norm(a, axis=0), spl.matrix_power(a, 3)),
    "data": lambda a, b, x: (np.sort(a.data, None) * 2, np.array([a.nnz, *a.shape, a.ndim])),
    "tests": lambda a, b, x: np.array([sp.issparse(a), sp.isspmatrix_csr(a), isinstance(a, sp.sparray)]),
    "assign": assign,
    "assign_rows": assign_rows,
    "setdiag": changed(lambda a, b, x: (a.setdiag(x), a.setdiag(2.0, -1))),
    "resize": changed(lambda a, b, x: a.resize(3, 5)),
    "scale": scale,
    "write_data": write_data,
}  # fmt: skip


def as_arrays(tree):
    is_leaf = lambda x: not isinstance(x, list | tuple)
    parts = tg.tree_leaves(tree, is_leaf)
    return [x.toarray() if sp.issparse(x) else np.asarray(x) for x in parts]


def assert_like_scipy(function, *args, run=None):
    """The same classes and values as a plain call's, and the derivatives of finite differences."""
    expected, is_leaf = function(*copy.deepcopy(args)), lambda x: not isinstance(x, list | tuple)
    found = (
        run(function)(*args) if run else tg.jvp(function, *(copy.deepcopy(args) for _ in "xt"))[0]
    )
    classes = ([type(x) for x in tg.tree_leaves(tree, is_leaf)] for tree in (found, expected))
    assert next(classes) == next(classes)
    for x, y in zip(as_arrays(found), as_arrays(expected), strict=True):
        np.testing.assert_allclose(x, y, 1e-12, 1e-12, strict=True)

    def total(*args):
        return sum(np.sum(np.sin(x.real * 1.0)) for x in as_arrays(function(*args)))

    ahead, behind = (total(*(x * (1 + h) for x in args)) for h in (1e-7, -1e-7))
    slopes = (run or (lambda f: f))(tg.grad(total, tuple(range(len(args)))))(*copy.deepcopy(args))
    slope = sum(map(np.vdot, slopes, args))
    assert slope == pytest.approx((ahead - behind) / 2e-7, 1e-5, 1e-5)


def works_in_scipy(operation, kind):
    try:
        operation(make(kind, VALUES), kind(OTHER), VECTOR.copy())
    except (AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
        return False
    return True


DROP_SOME_PADDING = {
    ("format", "dia"),
    ("extremes", "dia"),
    ("stack", "bsr"),
    ("block_diag", "dia"),
    ("kron", "dia"),
}
"""Their results hold zeros of which SciPy may keep some, and so cannot be returned."""
SWEEP = [(kind, None) for kind in KINDS] + [(sp.csr_array, tg.jit), (sp.lil_matrix, tg.jit)]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("kind", "run"), [pytest.param(*x, marks=[pytest.mark.slow] * (x != (sp.csr_array, None))) for x in SWEEP])  # fmt: skip
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_agrees_with_scipy(name, kind, run, is_constant):
    if (
        not works_in_scipy(operation := OPERATIONS[name], kind)
        or (name, kind.__name__[:3]) == ("data", "lil")
        # SciPy converts these two before it lets a traced number divide them.
        or (is_constant and name == "scalar" and kind.__name__[:3] in ("dok", "lil"))
        or (is_constant and "matrix" in kind.__name__ and name in "array total select")
    ):
        pytest.skip()

    def function(values, x):
        result = operation(make(kind, VALUES.copy() if is_constant else values), kind(OTHER), x)
        return as_arrays(result) if (name, kind.__name__[:3]) in DROP_SOME_PADDING else result

    assert_like_scipy(function, VALUES, VECTOR, run=run)


@pytest.mark.parametrize("run", [None, tg.jit])
@pytest.mark.parametrize("kind", [sp.coo_matrix, sp.csr_array])
def test_entries_that_are_collected_in_lists(kind, run):
    def assemble(springs):
        rows, columns, values = [], [], []
        for at, stiffness in enumerate(springs):
            for i, j in np.ndindex(2, 2):
                rows.append(at + i)
                columns.append(at + j)
                values.append(stiffness if i == j else -stiffness)
        return kind((values, (rows, columns)))

    assert_like_scipy(assemble, np.linspace(1, 2, 40), run=run)


@pytest.mark.parametrize("shape", [(30, 30), (20, 33), (33, 20)])
def test_each_form_of_the_compiled_product(shape):
    """By diagonals, by short rows and by long ones. A NaN reaches only the rows that read it."""
    stencil = sp.diags_array([1.0, 2, 3], offsets=[-2, 0, 3], shape=shape).tocsr()
    matrices = [stencil, *(sp.random_array(shape, density=x, rng=0).tocsr() for x in (0.1, 0.6))]
    x = np.random.default_rng(0).normal(size=(shape[1], 2))
    x[0, 1] = np.nan
    products = lambda x: [(a @ x, a @ x[:, 1]) for a in matrices]
    for found, expected in zip(*map(tg.tree_leaves, (tg.jit(products)(x), products(x)))):
        np.testing.assert_allclose(found, expected, 1e-13, 1e-13, strict=True)


def test_a_compiled_function_sees_changes_to_a_matrix_and_to_indices():
    matrix, rows = sp.csr_array(OTHER), ROWS.copy()

    def product(x):
        return matrix @ (sp.coo_array((x, (rows, COLUMNS)), shape=(4, 4)) @ VECTOR)

    compiled = tg.jit(product)
    for changed_in_place in (np.zeros(1), matrix.data, matrix.indices, rows):
        changed_in_place[0] = 2
        np.testing.assert_allclose(compiled(VALUES), product(VALUES))


def eliminated(a):
    a.eliminate_zeros()
    return a


def stored(x):
    a = sp.lil_array((2, 2))
    a[0, 0], a[1, 0], a[1, 1] = x
    return a.tocsr()


def from_values(x):
    return sp.csr_array((x, [0, 0, 1], [0, 1, 3]))


DROPS_ZEROS = {
    "dense": lambda x: sp.csr_array(x[None]),
    "sum": lambda x: (from_values(x) + from_values(2 * x)).T * 2,
    "product": lambda x: from_values(x) @ sp.eye_array(2),
    "multiply": lambda x: from_values(x).multiply(from_values(x)),
    "diagonals": lambda x: sp.diags_array(x).tocsr(),
    "eliminate_zeros": lambda x: eliminated(from_values(x)),
    "lil": stored,
}
SEES_ZEROS = [lambda a: a.data.mean(), lambda a: a.nnz * 1.0, lambda a: a.power(-1).sum()]


@pytest.mark.parametrize("name", DROPS_ZEROS)
def test_a_zero_that_scipy_drops_is_refused_where_it_would_show(name):
    make, full, holed = DROPS_ZEROS[name], np.array([1.0, 2, 4]), np.array([1.0, 0, 4])
    assert_like_scipy(lambda x: make(x).toarray(), holed)
    for use in SEES_ZEROS:
        f = lambda x, use=use: use(make(x))
        for run in [lambda x, f=f: tg.jvp(f, (x,), (x,))[0], *[tg.jit(f)] * (name == "sum")]:
            assert run(full) == pytest.approx(f(full))
            with pytest.raises(ValueError, match="zero that SciPy may drop"):
                run(holed)


def test_the_zeros_and_duplicates_that_scipy_keeps_are_kept():
    def f(x):
        a = make(sp.coo_array, x)
        return (2 * from_values(x[:3]).tocsc()).data, sp.tril(a, 1).data, sp.hstack([a, a]).data

    assert_like_scipy(f, VALUES * (np.arange(10) != 2))


HOLED = np.array([1.0, 0, 4])


def assert_same_entries(found, expected):
    assert (type(found), found.nnz) == (type(expected), expected.nnz)
    for name in ("data", "indices", "indptr"):
        parts = (getattr(x.tocsr().sorted_indices(), name) for x in (found, expected))
        np.testing.assert_array_equal(*parts)


def summed(x):
    return from_values(x) + from_values(x)


LEAVES_PRUNED = DROPS_ZEROS | {
    "cancelled": lambda x: -(from_values(x) - from_values(np.array([1.0, 1, 5]))) / 2,
    "stacked": lambda x: sp.hstack([summed(x), sp.eye_array(2, format="csr")], "coo"),
    "as lil": lambda x: stored(x).tolil(),
    "as dok": lambda x: summed(x).todok(),
    "dok plus 0": lambda x: from_values(x).todok() + 0,
    "kept": lambda x: from_values(x) * x[1],
    "cured": lambda x: eliminated(summed(x) * x[1]),
    "nested": lambda x: tg.jit(lambda a: a.T)(summed(x)),
    "branches": lambda x: tg.cond(x[0] > 0, summed, lambda x: summed(-x), x),
    "carried": lambda x: tg.fori_loop(0, 2, lambda _, a: a + a, summed(x)),
}


@pytest.mark.parametrize("name", LEAVES_PRUNED)
def test_a_result_has_the_entries_of_scipys(name):
    make = LEAVES_PRUNED[name]
    with tg.disable_jit():
        expected = make(HOLED.copy())
    assert_same_entries(tg.jit(make)(HOLED), expected)
    assert_same_entries(tg.jvp(make, (HOLED,), (HOLED,))[0], expected)


def test_a_change_in_place_keeps_the_duplicates_that_scipy_keeps():
    for change in (OPERATIONS["setdiag"], OPERATIONS["resize"]):
        f = lambda x, change=change: change(make(sp.coo_array, x * 1), None, x[:4])
        assert_same_entries(tg.jvp(f, (VALUES,), (VALUES,))[0], f(VALUES))


def by_while(x):
    a, count = from_values(x), x[0]
    while count < 3:
        a, count = a + a, count + 1
    return a


def by_if(x):
    return summed(x) if x[0] > 0 else from_values(x)


def zeroed_through_a_view(x):
    a = summed(x)
    view = a.T
    view *= x[1]
    return a


MAY_KEEP_SOME = {
    "scaled": lambda x: summed(x) * x[2],
    "stacked": lambda x: sp.hstack([summed(x), from_values(x)]),
    "loop": lambda x: tg.fori_loop(0, 2, lambda _, a: a + a, from_values(x)),
    "cond": lambda x: tg.cond(x[0] < 0, from_values, summed, x),
    "while": by_while,
    "if": by_if,
    "view": zeroed_through_a_view,
    "mapped": lambda x: tg.tree_map(lambda data: data * x[2], summed(x)),
}


@pytest.mark.parametrize("name", MAY_KEEP_SOME)
def test_a_result_is_refused_if_it_is_not_known_which_zeros_scipy_keeps(name):
    compiled, full = tg.jit(MAY_KEEP_SOME[name]), np.array([1.0, 2, 4])
    assert_same_entries(compiled(full), MAY_KEEP_SOME[name](full))
    with pytest.raises(ValueError, match="zero that SciPy may drop"):
        compiled(HOLED)


def test_a_later_step_of_a_loop_counts_no_zero_that_an_earlier_one_dropped():
    def step(_, state):
        return state[0] + state[0], state[1] + state[0].nnz

    count = tg.jit(lambda x: tg.fori_loop(0, 2, step, (from_values(x), 0))[1])
    assert count(HOLED + 1) == 6
    with pytest.raises(ValueError, match="zero that SciPy may drop"):
        count(HOLED)


def test_derivatives_keep_their_zeros():
    full = HOLED + 1
    _, tangent = tg.jvp(lambda x: summed(x) * x[0], (full,), (HOLED * [0, 0, 1],))
    np.testing.assert_array_equal(tangent.data, [0, 0, 16])
    gradient = tg.jit(lambda x: tg.grad(lambda a: a[1, 1])(summed(x)))(full)
    np.testing.assert_array_equal(gradient.data, [0, 0, 1])


def test_compiled_code_tells_an_argument_that_lacks_zeros_from_one_that_keeps_them():
    transposed = tg.jit(lambda a: a.T)
    for make in (summed, from_values, summed):
        found, _ = tg.jvp(lambda x, make=make: transposed(make(x)), (HOLED,), (HOLED,))
        assert_same_entries(found, make(HOLED).T)


def entries(a):
    """What tells two matrices of the same values apart."""
    return a.nnz, a.data * 1, (a.col if a.format == "coo" else a.indices) * 1


def assert_same_leaves(found, expected):
    for x, y in zip(*map(tg.tree_leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(np.array(x, float), np.array(y, float), 1e-13, strict=True)


def unsummed(format, values):
    if format == "coo":
        return sp.coo_array((values * 1, (ROWS, COLUMNS)))
    order, starts = np.argsort(ROWS, kind="stable"), np.r_[0, np.cumsum(np.bincount(ROWS))]
    return sp.csr_array((values[order], COLUMNS[order], starts))


MAY_SUM_IN_PLACE = {
    "abs": abs,
    "sum": lambda a: a.sum(),
    "mean": lambda a: a.mean(),
    "max": lambda a: a.max(),
    "todia": lambda a: a.todia().sum(),
    "norm": spl.norm,
    "norm 1": lambda a: spl.norm(a, 1),
    "spsolve": lambda a: spl.spsolve(a, VECTOR),
    "add": lambda a: a + a,
    "multiply": lambda a: a.multiply(DENSE),
    "kron": lambda a: sp.kron(a, a, "coo"),
    "astype": lambda a: a.astype(np.float32),
}


@pytest.mark.parametrize("format", ["coo", "csr"])
@pytest.mark.parametrize("name", MAY_SUM_IN_PLACE)
def test_duplicates_are_summed_just_where_scipy_sums_them(name, format):
    def f(x):
        result = MAY_SUM_IN_PLACE[name](a := unsummed(format, x))
        return entries(a), entries(result) if sp.issparse(result) else result

    assert_same_leaves(tg.jvp(f, (VALUES,), (VALUES,))[0], f(VALUES))


def test_duplicates_are_summed_in_an_argument_and_in_a_constant():
    def f(a):
        constant = unsummed("csr", VALUES)
        x = spl.spsolve(constant, VECTOR * a.sum())
        return x, entries(a), entries(a.T * 2), entries(constant)

    assert_same_leaves(tg.jit(f)(unsummed("coo", VALUES)), f(unsummed("coo", VALUES)))


def test_a_matrix_that_is_summed_still_shares_its_data_with_its_transpose():
    def f(x):
        a = sp.csr_array((x * 1, [0, 1, 0], [0, 1, 3]))
        view = a.T
        a *= a.sum()
        return view.toarray()

    assert_like_scipy(f, HOLED + 1)


def test_the_entries_are_refused_if_a_branch_may_have_summed_them():
    def f(x):
        a = unsummed("coo", x)
        return tg.cond(x[0] > 0, lambda: a.sum(), lambda: x[0]) * a.nnz

    with pytest.raises(tg.TracerError, match="block that may not run"):
        tg.jit(f)(VALUES)


def in_blocks(x):
    return sp.dia_array((np.outer(x[[1, 1, 1, 2, 1, 0, 1]], np.ones(4)), np.arange(-3, 4)), (4, 4))


LAID_OUT_BY_VALUES = {
    "blocks": lambda x: in_blocks(x).tobsr(),
    "scaled blocks": lambda x: (in_blocks(x).tobsr() * x[0]).T,
    "sum of blocks": lambda x: in_blocks(x).tobsr() + in_blocks(2 * x).tobsr(),
    "kron": lambda x: sp.kron(sp.eye_array(2), x[[[0, 1], [1, 1]]]),
    "last column": lambda x: sp.diags_array(x[:2]).tocsr().todia(),
}


@pytest.mark.parametrize("name", LAID_OUT_BY_VALUES)
def test_a_zero_that_would_change_scipys_layout_is_refused(name):
    make = LAID_OUT_BY_VALUES[name]
    assert_like_scipy(lambda x: make(x).toarray(), HOLED)
    for f in (make, lambda x: make(x).data):
        assert_like_scipy(f, HOLED + 1)
        with pytest.raises(ValueError, match="zero that SciPy may drop"):
            tg.jvp(f, (HOLED,), (HOLED,))


def test_a_zero_from_underflow_is_not_taken_for_one_that_scipy_drops():
    def f(x):
        return (summed(x) * 1e-200).T.tocoo()

    compiled, tiny = tg.jit(f), np.array([1.0, 1e-200, 4])
    assert_same_entries(compiled(HOLED), f(HOLED))
    np.testing.assert_array_equal(tg.jit(lambda x: f(x).toarray())(tiny), f(tiny).toarray())
    with pytest.raises(ValueError, match="zero that SciPy may drop"):
        compiled(tiny)


def test_a_lil_that_is_scaled_by_zero_counts_no_entries():
    with pytest.raises(ValueError, match="zero that SciPy may drop"):
        tg.jvp(lambda x: (from_values(x + 1).tolil() * x[1]).nnz * x, (HOLED,), (HOLED,))


def test_a_branch_and_a_loop_can_close_over_a_traced_matrix():
    def f(x):
        a = unsummed("csr", x)
        y = tg.fori_loop(0, 2, lambda _, y: spl.spsolve(a, a.T @ y), VECTOR)
        return tg.cond(x[0] > 0, lambda: a @ y / a.sum(), lambda: y)

    with tg.disable_jit():
        expected = f(VALUES)
    np.testing.assert_allclose(tg.jit(f)(VALUES), expected)
