"""A call option's sensitivities by Monte Carlo, with error bars, beside Black and Scholes's."""

import time

import tangens as tg
import tangens.numpy as tnp
from tangens.random import Normal, Philox4x32

MARKET = {"spot": 100.0, "volatility": 0.2, "rate": 0.03, "years": 1.0}
STRIKE, STEPS, PATHS = 105.0, 50, 1_000_000


def discounted_payoff(rng, market):
    """One path of the share's price. It goes step by step, as an exotic option's would have to."""
    dt = market["years"] / STEPS
    drift = (market["rate"] - market["volatility"] ** 2 / 2) * dt
    log_return = Normal(drift, market["volatility"] * tnp.sqrt(dt))

    def step(_, state):
        log_price, rng = state
        change, rng = rng.draw(log_return)
        return log_price + change, rng

    log_price, _ = tg.fori_loop(0, STEPS, step, (tnp.log(market["spot"]), rng))
    return tnp.exp(-market["rate"] * market["years"]) * tnp.maximum(tnp.exp(log_price) - STRIKE, 0)


def black_scholes(market):
    spread = market["volatility"] * tnp.sqrt(market["years"])
    present_strike = STRIKE * tnp.exp(-market["rate"] * market["years"])
    upper = tnp.log(market["spot"] / present_strike) / spread + spread / 2
    return market["spot"] * Normal().cdf(upper) - present_strike * Normal().cdf(upper - spread)


def main():
    began = time.perf_counter()
    per_path = tg.value_and_grad(discounted_payoff, argnums=1)
    estimate = tg.expectation(per_path, Philox4x32(0), PATHS, MARKET)
    seconds = time.perf_counter() - began

    exact = tg.value_and_grad(black_scholes)(MARKET)
    columns = [[price, *slopes.values()] for price, slopes in (*estimate, exact)]
    print(f"{'':<16}{'Monte Carlo':>12}{'standard error':>16}{'Black-Scholes':>15}")
    for name, mean, error, formula in zip(["price", *(f"d/d {x}" for x in MARKET)], *columns):
        print(f"{name:<16}{mean:>12.4f}{error:>16.4f}{formula:>15.4f}")
    print(f"\n{PATHS:,} paths of {STEPS} steps in {seconds:.2f} s, compiling included")


if __name__ == "__main__":
    main()
