"""Variational inference with Gamma draws, for the rates behind some simulated Poisson counts.

The exact posterior of this model is a Gamma too, so the fit can be judged against it.
"""

import numpy as np

import tangens as tg
from tangens.random import Gamma, Philox4x32, Poisson

PRIOR = Gamma(shape=0.5, scale=10.0)
TRUE_RATES = np.array([0.2, 2.0, 12.0])
OBSERVATIONS, DRAWS, STEPS = 8, 32, 4000


def approximation(logs):
    """Its parameters are the logs of the shapes and of the means."""
    return Gamma(np.exp(logs[0]), np.exp(logs[1] - logs[0]))


def evidence_bound(logs, rng, counts):
    rates, _ = rng.draw(approximation(logs), (DRAWS, len(TRUE_RATES)))
    joint = PRIOR.log_prob(rates) + Poisson(rates).log_prob(counts[:, None]).sum(axis=0)
    # The density's own gradient has mean zero, so leaving it out only removes noise.
    return np.sum(joint - approximation(tg.stop_gradient(logs)).log_prob(rates)) / DRAWS


@tg.jit
def fit(rng, counts):
    logs = np.zeros((2, len(TRUE_RATES)))
    for step in range(STEPS):
        slope = tg.grad(evidence_bound)(logs, rng.derive(step), counts)
        logs += 0.01 * np.clip(slope, -5, 5)
    return approximation(logs)


def main():
    rng = Philox4x32(0)
    counts, _ = rng.derive("data").draw(Poisson(TRUE_RATES), (OBSERVATIONS, len(TRUE_RATES)))
    fitted = fit(rng.derive("fit"), counts)
    exact = Gamma(
        PRIOR.shape + counts.sum(axis=0), np.full(3, 1 / (1 / PRIOR.scale + OBSERVATIONS))
    )
    print(f"{'true rate':>10}{'shape':>10}{'exact':>10}{'scale':>10}{'exact':>10}")
    for row in zip(TRUE_RATES, fitted.shape, exact.shape, fitted.scale, exact.scale):
        print("".join(f"{number:>10.4f}" for number in row))


if __name__ == "__main__":
    main()
