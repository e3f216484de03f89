"""Pieces that several programs use."""

import numpy as np


def dense_layer(rng, inputs, outputs):
    return {"w": rng.normal(size=(inputs, outputs)) / inputs**0.5, "b": np.zeros(outputs)}


def affine(layer, x):
    return x @ layer["w"] + layer["b"]


def cross_entropy(lib, logits, labels):
    log_p = lib.special.log_softmax(logits, axis=-1)
    return -lib.numpy.mean(lib.numpy.take_along_axis(log_p, labels[..., None], axis=-1))


def runge_kutta(slope, x, u, dt):
    k1 = slope(x, u)
    k2 = slope(x + dt / 2 * k1, u)
    k3 = slope(x + dt / 2 * k2, u)
    k4 = slope(x + dt * k3, u)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def gaussian_misfit(lib, covariance, y):
    """The negative log density of a centred normal at `y`, less its constant."""
    xp = lib.numpy
    factor = xp.linalg.cholesky(covariance)
    white = lib.solve_triangular(factor, y, lower=True)
    return 0.5 * xp.sum(white**2) + xp.sum(xp.log(xp.diag(factor)))


def bilinear(xp, image, y, x):
    """An image's values between its pixels, held constant beyond its edges."""
    height, width = image.shape
    y, x = xp.clip(y, 0, height - 1.001), xp.clip(x, 0, width - 1.001)
    top, left = xp.floor(y), xp.floor(x)
    i, j, down, right = xp.astype(top, xp.int32), xp.astype(left, xp.int32), y - top, x - left
    upper = (1 - right) * image[i, j] + right * image[i, j + 1]
    lower = (1 - right) * image[i + 1, j] + right * image[i + 1, j + 1]
    return (1 - down) * upper + down * lower


def smooth_image(height, width, shift=0.0):
    y, x = np.mgrid[:height, :width] + shift
    return np.sin(x / 5) * np.cos(y / 7) + 0.5 * np.sin((x + 2 * y) / 11)


def jittered_lattice(rng, count, spacing):
    """Positions near the sites of a cubic lattice, and the side of the box that holds them."""
    side = int(np.ceil(count ** (1 / 3) - 1e-9))
    sites = np.indices((side,) * 3).reshape(3, -1).T[:count]
    return spacing * (sites + rng.uniform(-0.05, 0.05, (count, 3))), side * spacing
