"""Optimal control."""

import numpy as np
from harness.catalog import Model, program

from .common import runge_kutta


@program({"steps": 30}, {"steps": 10_000}, linear_in="steps", looped=True, symbolic=True)
def cartpole_shooting(lib, rng, steps):
    """The cost of swinging a pole up from a cart, in the force at each step."""
    xp, cart, pole, length, gravity = lib.numpy, 1.0, 0.2, 0.5, 9.81

    def slope(state, force):
        _, angle, speed, spin = state
        sin, cos = xp.sin(angle), xp.cos(angle)
        push = (force + pole * sin * (length * spin**2 + gravity * cos)) / (cart + pole * sin**2)
        return xp.stack([speed, spin, push, -(push * cos + gravity * sin) / length])

    def loss(forces, start):
        def step(state, force):
            state = runge_kutta(slope, state, force, 2.0 / steps)
            return state, state[0] ** 2 + 1 + xp.cos(state[1]) + 0.01 * force**2

        end, costs = lib.scan(step, start, forces)
        return xp.mean(costs) + xp.sum(end[2:] ** 2)

    return Model(loss, rng.normal(size=steps), (np.array([0.0, 0.3, 0.0, 0.0]),))


@program(
    {"knots": 5}, {"knots": 10_000}, linear_in="knots", mapped=True, residuals=True, symbolic=True
)
def quadrotor_defects(lib, rng, knots):
    """Multiple shooting for a quadrotor of 13 states. The Jacobian is a block an interval."""
    xp, cross = lib.numpy, lib.numpy.linalg.cross

    def advance(state, thrusts, inertia):
        def slope(state, u):
            velocity, w, (x, y, z), spin = state[3:6], state[6], state[7:10], state[10:]
            lift = xp.sum(u)
            acceleration = xp.stack(
                [
                    2 * (x * z + w * y) * lift,
                    2 * (y * z - w * x) * lift,
                    (1 - 2 * (x**2 + y**2)) * lift - 9.81,
                ]
            )
            torque = 0.1 * xp.stack([u[1] - u[3], u[2] - u[0], 0.2 * (u[0] - u[1] + u[2] - u[3])])
            turning = [
                xp.stack([-(state[7:10] @ spin) / 2]),
                (spin * w + cross(state[7:10], spin)) / 2,
            ]
            spin_up = (torque - cross(spin, inertia * spin)) / inertia
            return xp.concatenate([velocity, acceleration, *turning, spin_up])

        return runge_kutta(slope, state, thrusts, 0.05)

    def each_interval(function, params, inertia):
        return lib.vmap(lambda x, u: function(x, u, inertia))(params["x"][:-1], params["u"])

    def loss(params, inertia):
        defects = each_interval(advance, params, inertia) - params["x"][1:]
        return 100 * xp.sum(defects**2) + xp.sum(params["u"] ** 2)

    def jacobian(params, inertia):
        return each_interval(lib.jacfwd(advance, argnums=(0, 1)), params, inertia)

    params = {
        "x": np.eye(13)[6] + 0.1 * rng.normal(size=(knots + 1, 13)),
        "u": rng.uniform(2, 3, (knots, 4)),
    }
    return Model(loss, params, (np.array([0.02, 0.025, 0.04]),), jacobian)


@program(
    {"steps": 15, "states": 4, "inputs": 1},
    {"steps": 500, "states": 20, "inputs": 6},
    linear_in="steps",
    looped=True,
    residuals=True,
)
def inverse_lqr(lib, rng, steps, states, inputs):
    """How far a regulator's actions are from an expert's, in the weights of its cost."""
    xp = lib.numpy

    def residuals(log_weights, a, b, start, expert):
        q, r = xp.diag(xp.exp(log_weights[:states])), xp.diag(xp.exp(log_weights[states:]))

        def riccati(p, _):
            gain = xp.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
            p = q + a.T @ p @ (a - b @ gain)
            return (p + p.T) / 2, gain

        def act(x, gain):
            u = -gain @ x
            return a @ x + b @ u, u

        _, gains = lib.scan(riccati, q, None, length=steps, reverse=True)
        return (lib.scan(act, start, gains)[1] - expert).ravel()

    twist = 0.02 * rng.normal(size=(states, states))
    plant = np.eye(states) + twist - twist.T, 0.02 * rng.normal(size=(states, inputs))
    data = *plant, rng.normal(size=states), 0.1 * rng.normal(size=(steps, inputs))
    return Model.of_residuals(lib, residuals, 0.3 * rng.normal(size=states + inputs), data)
