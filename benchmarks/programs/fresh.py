"""A third set, of the kinds that are hardest for Tangens: long loops over a few dozen numbers,
Fourier transforms, sorts, long bodies, stencils, small products and distances to many centres.
"""

from functools import partial

import numpy as np
from harness.catalog import Model, program

from .common import runge_kutta

fresh = partial(program, group="fresh")


@fresh(
    {"machines": 5, "steps": 100}, {"machines": 14, "steps": 4000}, linear_in="steps", looped=True
)
def power_grid(lib, rng, machines, steps):
    """The frequencies of generators under changing loads, in their inertia, damping and lines."""
    xp, dt = lib.numpy, 0.01

    def loss(params, loads, measured):
        lines = (params["lines"] + params["lines"].T) / 2

        def step(state, load):
            angle, frequency = state
            flow = xp.sum(lines * xp.sin(angle[:, None] - angle[None, :]), axis=1)
            surplus = -load - flow - params["damping"] * frequency
            frequency = frequency + dt * surplus / params["inertia"]
            return (angle + dt * frequency, frequency), frequency

        rest = xp.zeros_like(loads[0])
        return xp.mean((lib.scan(step, (rest, rest), loads)[1] - measured) ** 2)

    params = {
        "inertia": rng.uniform(0.5, 2, machines),
        "damping": rng.uniform(0.3, 0.8, machines),
        "lines": rng.uniform(0, 8 / machines, (machines, machines)),
    }
    loads = 0.5 * np.sin(dt * np.arange(steps)[:, None] * rng.uniform(0.3, 3, machines))
    return Model(loss, params, (loads, 0.1 * rng.normal(size=(steps, machines))))


@fresh({"spins": 4, "steps": 60}, {"spins": 20, "steps": 3000}, linear_in="steps", looped=True)
def spin_chain(lib, rng, spins, steps):
    """A ring of damped magnets under a pulse, by Heun's method, in its exchange and anisotropy."""
    xp, cross, dt = lib.numpy, lib.numpy.linalg.cross, 0.02

    def loss(params, start, easy_axis, pulse):
        def slope(m, applied):
            bonds = params["exchange"][:, None]
            field = bonds * xp.roll(m, -1, 0) + xp.roll(bonds * m, 1, 0) + applied
            field = field + (params["anisotropy"] * (m @ easy_axis))[:, None] * easy_axis
            torque = cross(m, field)
            return -torque - params["damping"] * cross(m, torque)

        def step(m, applied):
            first = slope(m, applied)
            m = m + dt / 2 * (first + slope(m + dt * first, applied))
            m = m / xp.linalg.norm(m, axis=1, keepdims=True)
            return m, xp.mean(m[:, 0])

        return xp.mean(lib.scan(step, start, pulse)[1] ** 2)

    params = {
        "exchange": rng.uniform(0.8, 1.2, spins),
        "anisotropy": rng.uniform(0.3, 0.6, spins),
        "damping": 0.15,
    }
    start = np.array([0, 0, 1]) + 0.2 * rng.normal(size=(spins, 3))
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    phase = 0.7 * dt * np.arange(steps)
    pulse = np.stack([0.1 * np.cos(phase), 0.05 * np.sin(phase), np.full(steps, 0.5)], axis=1)
    return Model(loss, params, (start, np.array([0.0, 0.0, 1.0]), pulse))


@fresh({"points": 64, "steps": 20}, {"points": 1024, "steps": 300}, linear_in="steps", looped=True)
def fibre_pulse(lib, rng, points, steps):
    """A light pulse after split steps along a nonlinear fibre, in its shape and the dispersion."""
    xp, dz = lib.numpy, 2 / steps

    def loss(params, omega, wanted):
        second, third = params["dispersion"]
        linear = xp.exp(dz * (1j * (second * omega**2 / 2 + third * omega**3 / 6) - 0.02))

        def step(field, _):
            field = xp.fft.ifft(linear * xp.fft.fft(field))
            return field * xp.exp(1j * dz * xp.abs(field) ** 2), None

        field, _ = lib.scan(
            step, params["amplitude"] * xp.exp(1j * params["phase"]), None, length=steps
        )
        return xp.sum((field.real**2 + field.imag**2 - wanted) ** 2)

    t = np.linspace(-10, 10, points, endpoint=False)
    params = {
        "amplitude": 1.2 / np.cosh(t),
        "phase": 0.3 * np.sin(t),
        "dispersion": np.array([-1.0, 0.05]),
    }
    return Model(loss, params, (2 * np.pi * np.fft.fftfreq(points, 20 / points), np.exp(-(t**2))))


@fresh({"side": 16, "steps": 10}, {"side": 96, "steps": 80}, linear_in="steps", looped=True)
def alloy_separation(lib, rng, side, steps):
    """Semi-implicit spectral steps of the Cahn-Hilliard equation, in the first composition."""
    xp, dt = lib.numpy, 0.1

    def loss(params, k2, micrograph):
        implicit = 1 + dt * params["stiffness"] * k2**2

        def step(c, _):
            modes = (xp.fft.rfft2(c) - dt * k2 * xp.fft.rfft2(c**3 - c)) / implicit
            return xp.fft.irfft2(modes, (side, side)), None

        return xp.mean((lib.scan(step, params["start"], None, length=steps)[0] - micrograph) ** 2)

    k2 = (2 * np.pi) ** 2 * (np.fft.fftfreq(side)[:, None] ** 2 + np.fft.rfftfreq(side) ** 2)
    params = {"start": 0.2 * rng.normal(size=(side, side)), "stiffness": 1.0}
    return Model(loss, params, (k2, np.tanh(rng.normal(size=(side, side)))))


@fresh({"scenarios": 200}, {"scenarios": 100_000}, linear_in="scenarios")
def spectral_risk(lib, rng, scenarios):
    """A portfolio's losses, weighted by their rank among the scenarios, in its 6 holdings."""
    xp = lib.numpy

    def risk(logits, returns, aversion):
        losses = -xp.log1p(returns @ lib.special.softmax(logits, axis=0))
        return xp.sum(aversion * xp.sort(losses))

    aversion = np.exp(8 * np.linspace(-1, 0, scenarios))
    returns = np.expm1(0.01 + 0.04 * rng.standard_t(5, (scenarios, 6)))
    return Model(risk, 0.3 * rng.normal(size=6), (returns, aversion / aversion.sum()))


@fresh({"days": 40, "basins": 2}, {"days": 1500, "basins": 5}, linear_in="days", looped=True)
def river_runoff(lib, rng, days, basins):
    """Snow, soil and groundwater in a chain of basins of 10 elevation bands, in their constants."""
    xp, sigmoid, bands = lib.numpy, lib.special.expit, 10

    def one_day(p, stores, rain, warmth, inflow):
        snow, soil, ground, channel = stores
        snowfall = rain * sigmoid(p["threshold"] - warmth)
        potential = p["melt"] * xp.logaddexp(0.0, warmth)
        melt = snow * (1 - xp.exp(-potential / (snow + 1)))
        water, wetness = rain - snowfall + melt, soil / p["capacity"]
        recharge = water * wetness ** p["shape"]
        evaporation = 0.1 * potential * xp.tanh(wetness)
        seepage = p["recession"] * ground
        outflow = 0.4 * channel
        stores = (
            snow + snowfall - melt,
            soil + water - recharge - evaporation,
            ground + recharge - seepage,
            channel + inflow + xp.mean(seepage) - outflow,
        )
        return stores, outflow

    def loss(params, heights, rain, temperature, gauged):
        def step(state, weather):
            following, flow = [], 0.0
            for p, stores, height in zip(params, state, heights):
                stores, flow = one_day(p, stores, weather[0], weather[1] - 6.5 * height, flow)
                following.append(stores)
            return following, flow

        ones = xp.ones_like(heights[0])
        start = [(5 * ones, 60 * ones, 20 * ones, xp.sum(ones))] * basins
        flows = lib.scan(step, start, (rain, temperature))[1]
        return xp.mean((xp.log(flows) - xp.log(gauged)) ** 2)

    typical = {"threshold": 0.5, "melt": 2.5, "capacity": 150, "shape": 2, "recession": 0.05}
    params = [
        {name: value * rng.uniform(0.8, 1.2, bands) for name, value in typical.items()}
        for _ in range(basins)
    ]
    temperature = 10 + 10 * np.sin(np.arange(days) / 58) + 2 * rng.normal(size=days)
    weather = rng.gamma(0.5, 6, days), temperature
    heights = np.sort(rng.uniform(0, 2, (basins, bands)))
    return Model(loss, params, (heights, *weather, basins * rng.uniform(1, 3, days)))


@fresh({"side": 16, "steps": 30}, {"side": 100, "steps": 250}, linear_in="steps", looped=True)
def photonic_lens(lib, rng, side, steps):
    """The light that reaches a focus on Yee's grid, in the material of each cell."""
    xp, courant = lib.numpy, 0.6

    def loss(design, absorption, signal):
        gain = courant / (1 + 3 * lib.special.expit(design))

        def step(fields, emitted):
            e, hx, hy = fields
            hx = hx - courant * (e[:, 1:] - e[:, :-1])
            hy = hy + courant * (e[1:] - e[:-1])
            curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
            e = lib.at(absorption * e)[1:-1, 1:-1].add(gain * curl)
            e = lib.at(e)[side // 4, 1:-1].add(emitted)
            return (e, hx, hy), e[2 * side // 3, side // 2]

        dark = xp.zeros_like(absorption)
        return -xp.sum(lib.scan(step, (dark, dark[:, 1:], dark[1:]), signal)[1] ** 2)

    edge = 1 - 0.2 * np.linspace(-1, 1, side) ** 12
    data = edge[:, None] * edge, np.sin(0.3 * np.arange(steps))
    return Model(loss, rng.normal(size=(side - 2, side - 2)), data)


@fresh({"elements": 10}, {"elements": 40_000}, linear_in="elements", mapped=True)
def rubber_bricks(lib, rng, elements):
    """The Mooney-Rivlin energy of 8-node bricks, in the displacements of each one's corners."""
    xp = lib.numpy

    def energy(displacements, shape_gradients, moduli):
        f = xp.eye(3, dtype=moduli.dtype) + xp.einsum(
            "eai,eaj->eij", displacements, shape_gradients
        )
        c = xp.swapaxes(f, 1, 2) @ f
        first = xp.einsum("eii->e", c)
        second = (first**2 - xp.einsum("eij,eji->e", c, c)) / 2
        volume = xp.sum(f[:, 0] * xp.linalg.cross(f[:, 1], f[:, 2]), axis=1)
        shear = volume ** (-2 / 3) * first - 3 + 0.2 * (volume ** (-4 / 3) * second - 3)
        return xp.sum(moduli * shear + 10 * (volume - 1) ** 2)

    corners = np.indices((2, 2, 2)).reshape(3, 8).T - 0.5
    data = corners / 2 + 0.02 * rng.normal(size=(elements, 8, 3)), rng.uniform(0.5, 1.5, elements)
    return Model(energy, 0.05 * rng.normal(size=(elements, 8, 3)), data)


@fresh(
    {"samples": 40, "centres": 8},
    {"samples": 6000, "centres": 400},
    linear_in="samples",
    mapped=True,
)
def radial_surrogate(lib, rng, samples, centres):
    """Inverse multiquadrics fitted to a response in 12 inputs, in centres, widths and weights."""
    xp = lib.numpy

    def loss(params, x, y):
        r2 = xp.sum((x[:, None, :] - params["centres"][None, :, :]) ** 2, axis=-1)
        basis = 1 / xp.sqrt(1 + r2 * xp.exp(-2 * params["log_widths"]))
        return xp.mean((basis @ params["weights"] - y) ** 2)

    params = {
        "centres": rng.normal(size=(centres, 12)),
        "log_widths": 0.3 * rng.normal(size=centres),
        "weights": rng.normal(size=centres) / centres**0.5,
    }
    x = rng.normal(size=(samples, 12))
    return Model(loss, params, (x, np.sin(x[:, 0]) * x[:, 1]))


@fresh({"steps": 100}, {"steps": 30_000}, linear_in="steps", looped=True)
def stirred_reactor(lib, rng, steps):
    """Runge-Kutta steps of an exothermic reaction in a cooled tank, in its four constants."""
    xp = lib.numpy

    def loss(params, coolant, measured):
        damkoehler, activation, heat, cooling = params

        def slope(state, jacket):
            conversion, warmth = state
            rate = damkoehler * (1 - conversion) * xp.exp(warmth / (1 + warmth / activation))
            return xp.stack([rate - conversion, heat * rate - warmth - cooling * (warmth - jacket)])

        def step(state, jacket):
            state = runge_kutta(slope, state, jacket, 0.01)
            return state, state[1]

        return xp.mean((lib.scan(step, xp.zeros(2, coolant.dtype), coolant)[1] - measured) ** 2)

    coolant = 0.5 * np.sin(np.arange(steps) / 150)
    return Model(loss, np.array([0.07, 20, 6, 1.5]), (coolant, rng.normal(0.3, 0.1, steps)))
