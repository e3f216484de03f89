"""Particle and molecular systems."""

import numpy as np
from harness.catalog import Model, program

from .common import jittered_lattice


@program({"atoms": 27}, {"atoms": 1000}, mapped=True)
def lennard_jones(lib, rng, atoms):
    """The energy of all pairs in a periodic box, with a cutoff."""
    xp = lib.numpy
    positions, box = jittered_lattice(rng, atoms, 1.1)

    def energy(x):
        offsets = x[:, None, :] - x[None, :, :]
        offsets = offsets - box * xp.round(offsets / box)
        r2 = xp.sum(offsets**2, axis=-1)
        counts = (r2 < 2.5**2) & ~xp.eye(atoms, dtype=bool)
        inverse6 = 1 / xp.where(counts, r2, 1.0) ** 3
        return 2 * xp.sum(xp.where(counts, inverse6**2 - inverse6, 0.0))

    return Model(energy, positions)


@program({"atoms": 22}, {"atoms": 50_000}, linear_in="atoms", mapped=True, symbolic=True)
def bonded_forces(lib, rng, atoms):
    """The bond, angle and torsion terms of a force field, over lists of atom indices."""
    xp = lib.numpy

    def dot(a, b):
        return xp.sum(a * b, axis=-1)

    def length(a):
        return xp.linalg.norm(a, axis=-1)

    def energy(x, bonds, angles, torsions, stiffness):
        stretch = length(x[bonds[:, 0]] - x[bonds[:, 1]]) - 1.5

        u, v = x[angles[:, 0]] - x[angles[:, 1]], x[angles[:, 2]] - x[angles[:, 1]]
        bend = xp.arccos(dot(u, v) / (length(u) * length(v))) - 1.91

        b1, b2, b3 = (x[torsions[:, k + 1]] - x[torsions[:, k]] for k in range(3))
        n1, n2 = xp.linalg.cross(b1, b2), xp.linalg.cross(b2, b3)
        twist = xp.arctan2(length(b2) * dot(b1, n2), dot(n1, n2))
        return (
            xp.sum(stiffness * stretch**2)
            + 50 * xp.sum(bend**2)
            + 1.4 * xp.sum(1 + xp.cos(3 * twist))
        )

    turn = 1.7 * np.arange(atoms)
    helix = np.cumsum(np.stack([np.cos(turn), np.sin(turn), np.cos(turn / 100)], axis=1), axis=0)
    lists = [np.arange(atoms - k + 1)[:, None] + np.arange(k) for k in (2, 3, 4)]
    positions = helix + 0.05 * rng.normal(size=(atoms, 3))
    return Model(energy, positions, (*lists, rng.uniform(200, 400, atoms - 1)))


@program({"bodies": 3, "steps": 100}, {"bodies": 32, "steps": 1000}, linear_in="steps", looped=True)
def gravity_orbits(lib, rng, bodies, steps):
    """Where leapfrog steps take a planetary system, in its masses and first velocities."""
    xp, dt = lib.numpy, 0.005

    def loss(params, start, target):
        def acceleration(x):
            offsets = x[None, :, :] - x[:, None, :]
            weights = params["mass"] * (xp.sum(offsets**2, axis=-1) + 0.01) ** -1.5
            return xp.einsum("ij,ijk->ik", weights, offsets)

        def step(state, _):
            x, v = state
            x = x + dt / 2 * v
            v = v + dt * acceleration(x)
            return (x + dt / 2 * v, v), None

        (x, _), _ = lib.scan(step, (start, params["velocity"]), None, length=steps)
        return xp.mean((x - target) ** 2)

    radius, phase = np.arange(1.0, bodies + 1)[:, None], rng.uniform(0, 2 * np.pi, bodies)
    tilt = 0.05 * rng.normal(size=bodies)
    start = radius * np.stack([np.cos(phase), np.sin(phase), tilt], axis=1)
    velocity = np.stack([-np.sin(phase), np.cos(phase), tilt], axis=1) / radius**0.5
    start[0] = velocity[0] = 0
    mass = np.r_[1.0, rng.uniform(1e-4, 1e-3, bodies - 1)]
    return Model(loss, {"mass": mass, "velocity": velocity}, (start, 1.01 * start))


@program({"atoms": 27}, {"atoms": 15_000}, linear_in="atoms", mapped=True, symbolic=True)
def embedded_atoms(lib, rng, atoms):
    """The energy of a metal cluster from a list of neighbouring pairs."""
    # At the top of the file, SciPy's import would be left out of every program's cold start.
    from scipy.spatial import KDTree

    xp = lib.numpy

    def energy(x, first, second):
        stretch = xp.linalg.norm(x[first] - x[second], axis=1) - 1
        taper = 0.5 + 0.5 * xp.cos(np.pi * xp.clip(stretch / 0.9, 0, 1))
        shared = taper * xp.exp(-4.6 * stretch)
        density = lib.at(xp.zeros(atoms, x.dtype))[first].add(shared)
        density = lib.at(density)[second].add(shared)
        return 0.17 * xp.sum(taper * xp.exp(-11 * stretch)) - 1.2 * xp.sum(xp.sqrt(density))

    positions, _ = jittered_lattice(rng, atoms, 1.0)
    pairs = KDTree(positions).query_pairs(1.9, output_type="ndarray")
    return Model(energy, positions, tuple(pairs.T.copy()))
