"""Linear algebra in mpmath, on arrays of objects, as the oracle for values and two derivatives."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 260
STEP = mp.mpf(10) ** -50


def exact(a):
    return np.frompyfunc(mp.mpmathify, 1, 1)(np.asarray(a).astype(object))


def _array(matrix):
    return np.array(matrix.tolist(), object)


def _matrix(a):
    return mp.matrix(a.tolist())


def adjoint(a):
    return np.frompyfunc(mp.conj, 1, 1)(a).T


def _eliminated(a, b):
    """The determinant, and the solution. mpmath's own would call a badly scaled matrix singular."""
    rows, size, det = np.column_stack([a, b]), len(a), 1
    for k in range(size):
        best = max(range(k, size), key=lambda i: abs(rows[i, k]))
        rows[[k, best]] = rows[[best, k]]
        det *= rows[k, k] if best == k else -rows[k, k]
        if not det:
            return det, None
        rows[k] = rows[k] / rows[k, k]
        for i in set(range(size)) - {k}:
            rows[i] = rows[i] - rows[k] * rows[i, k]
    return det, rows[:, size:]


def det(a):
    return _eliminated(a, a[:, :0])[0]


def inv(a):
    return _eliminated(a, exact(np.eye(len(a))))[1]


def pinv(a):
    return inv(adjoint(a) @ a) @ adjoint(a) if len(a) >= len(a.T) else adjoint(pinv(adjoint(a)))


def cholesky(a):
    factor = a * 0
    for i, j in zip(*np.tril_indices(len(a))):
        rest = a[i, j] - mp.fdot(factor[i, :j], factor[j, :j], conjugate=True)
        factor[i, j] = mp.sqrt(rest.real) if i == j else rest / factor[j, j]
    return factor


def qr(a):
    """With a positive diagonal in R."""
    r = adjoint(cholesky(adjoint(a) @ a))
    return a @ inv(r), r


def eigh(a):
    w, v = mp.eigh(_matrix(a))
    return _array(w)[:, 0], _array(v)


def eigvals(a):
    scale = max(abs(a).flat)
    return np.array(mp.eig(_matrix(a / scale), right=False), object) * scale


def svdvals(a):
    return eigh(adjoint(a) @ a)[0][::-1] ** 0.5


def expm(a):
    return _array(mp.expm(_matrix(a)))


def taylor(function, a, direction):
    """The value and two derivatives along a direction, by differences of more than 90 digits."""
    a, direction = exact(a), exact(direction)
    before, here, after = (
        np.array(function(a + direction * (k * STEP)), object) for k in (-1, 0, 1)
    )
    orders = here, (after - before) / (2 * STEP), (after - 2 * here + before) / STEP**2
    return [np.asarray(x, object) for x in orders]
