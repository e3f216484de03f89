"""Fit a predator-prey model to the pelts that the Hudson's Bay Company collected, 1900 to 1920.

The counts are the company's, in thousands, as tabulated in P. Howard, "Modeling Basics" (Texas A&M
University), and distributed with the Lotka-Volterra case study in Stan's example models.
"""

import time

import numpy as np
from scipy.optimize import minimize

import tangens as tg
import tangens.numpy as tnp

# fmt: off
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
         40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNXES = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
          8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
PELTS = np.column_stack([HARES, LYNXES])
STEPS_PER_YEAR = 50
GUESS = {
    "hare birth rate": 0.6,
    "hare deaths per lynx": 0.03,
    "lynx births per hare": 0.03,
    "lynx death rate": 0.7,
    "hares in 1900": 30.0,
    "lynxes in 1900": 4.0,
    "noise in log counts": 0.3,
}


def simulate(rates, start, years):
    """The populations at the start of each year, by fourth-order Runge-Kutta steps."""

    def slope(u):
        hares, lynxes = u
        return u * tnp.stack([rates[0] - rates[1] * lynxes, rates[2] * hares - rates[3]])

    def step(_, u, h=1 / STEPS_PER_YEAR):
        k1 = slope(u)
        k2 = slope(u + h / 2 * k1)
        k3 = slope(u + h / 2 * k2)
        k4 = slope(u + h * k3)
        return u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def year(u, _):
        return tg.fori_loop(0, STEPS_PER_YEAR, step, u), u

    return tg.scan(year, start, length=years)[1]


def loss(logs, pelts):
    """The negative log-likelihood under log-normal noise. Logarithms keep parameters positive."""
    parameters = tnp.exp(logs)
    errors = tnp.log(pelts / simulate(parameters[:4], parameters[4:6], len(pelts)))
    return tnp.sum(0.5 * (errors / parameters[6]) ** 2 + logs[6])


def main():
    start = np.log(list(GUESS.values()))

    began = time.perf_counter()
    loss_and_gradient, hessian = tg.jit(tg.value_and_grad(loss)), tg.jit(tg.hessian(loss))
    loss_and_gradient(start, PELTS), hessian(start, PELTS)
    compiled = time.perf_counter()
    bounds = [(x - 1.5, x + 1.5) for x in start]
    fit = minimize(
        loss_and_gradient, start, (PELTS,), "L-BFGS-B", jac=True, bounds=bounds, tol=1e-12
    )
    covariance = np.linalg.inv(hessian(fit.x, PELTS))
    solved = time.perf_counter()
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")

    estimates = np.exp(fit.x)
    errors = estimates * np.sqrt(np.diag(covariance))  # Back from logarithms, to first order.
    print(f"{'parameter':<22}{'estimate':>10}{'standard error':>16}")
    for name, estimate, error in zip(GUESS, estimates, errors):
        print(f"{name:<22}{estimate:>10.4f}{error:>16.4f}")
    print(f"\ncompile: {1e3 * (compiled - began):.0f} ms, for the gradient and the Hessian")
    print(f"solve:   {1e3 * (solved - compiled):.1f} ms, in {fit.nfev} evaluations")


if __name__ == "__main__":
    main()
