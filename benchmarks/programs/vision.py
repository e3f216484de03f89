"""Residuals from computer vision."""

import numpy as np
from harness.catalog import Model, program

from .common import bilinear, smooth_image


@program(
    {"sightings": 20, "cameras": 2},
    {"sightings": 50_000, "cameras": 50},
    linear_in="sightings",
    mapped=True,
    residuals=True,
    symbolic=True,
)
def bundle_adjustment(lib, rng, sightings, cameras):
    """Robust reprojection error with radial distortion. The Jacobian is a block a sighting."""
    xp = lib.numpy

    def residual(camera, point, pixel):
        angle = xp.sqrt(xp.sum(camera[:3] ** 2))
        axis, cos, sin = camera[:3] / angle, xp.cos(angle), xp.sin(angle)
        turned = (
            point * cos + xp.linalg.cross(axis, point) * sin + axis * (axis @ point) * (1 - cos)
        )
        seen = turned + camera[3:6]
        plane = -seen[:2] / seen[2]
        r2 = xp.sum(plane**2)
        return plane * camera[6] * (1 + r2 * (camera[7] + r2 * camera[8])) - pixel

    def each_sighting(function, params, camera_of, point_of, pixels):
        return lib.vmap(function)(params["cameras"][camera_of], params["points"][point_of], pixels)

    def loss(*args):
        return xp.sum(xp.log(1 + xp.sum(each_sighting(residual, *args) ** 2, axis=1)))

    def jacobian(*args):
        return each_sighting(lib.jacrev(residual, argnums=(0, 1)), *args)

    points = sightings // 5
    typical = np.array([0, 0, 0, 0, 0, -10, 5, 0, 0])
    params = {
        "cameras": typical + 0.2 * rng.normal(size=(cameras, 9)),
        "points": rng.normal(size=(points, 3)),
    }
    indices = rng.integers(cameras, size=sightings), np.arange(sightings) // 5
    return Model(loss, params, (*indices, rng.normal(size=(sightings, 2))), jacobian)


@program(
    {"height": 16, "width": 16},
    {"height": 480, "width": 640},
    linear_in="height",
    mapped=True,
    residuals=True,
)
def image_alignment(lib, rng, height, width):
    """The photometric error of a homography, with gain and bias."""
    xp = lib.numpy

    def residuals(p, image, template):
        y = xp.arange(height, dtype=p.dtype)[:, None]
        x = xp.arange(width, dtype=p.dtype)[None, :]
        depth = 1 + p[6] * x / width + p[7] * y / height
        across = ((1 + p[0]) * x + p[1] * y + p[2]) / depth
        down = (p[3] * x + (1 + p[4]) * y + p[5]) / depth
        return ((1 + p[8]) * bilinear(xp, image, down, across) + p[9] - template).ravel()

    images = smooth_image(height, width), smooth_image(height, width, shift=0.7)
    return Model.of_residuals(lib, residuals, 0.01 * rng.normal(size=10), images)


@program(
    {"height": 12, "width": 16}, {"height": 384, "width": 512}, linear_in="height", mapped=True
)
def optical_flow(lib, rng, height, width):
    """Brightness constancy and edge-aware smoothness, under Charbonnier's penalty."""
    xp = lib.numpy

    def penalty(squares):
        return xp.sqrt(squares + 1e-3)

    def loss(flow, before, after):
        y = xp.arange(height, dtype=flow.dtype)[:, None] + flow[..., 0]
        x = xp.arange(width, dtype=flow.dtype) + flow[..., 1]
        total = xp.sum(penalty((bilinear(xp, after, y, x) - before) ** 2))
        for axis in (0, 1):
            weight = xp.exp(-5 * xp.abs(xp.diff(before, axis=axis)))
            total += 0.2 * xp.sum(weight * penalty(xp.sum(xp.diff(flow, axis=axis) ** 2, axis=-1)))
        return total

    images = smooth_image(height, width), smooth_image(height, width, shift=0.7)
    return Model(loss, rng.normal(size=(height, width, 2)), images)
