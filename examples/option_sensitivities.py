"""A call option's sensitivities by Monte Carlo, with error bars, beside Black and Scholes's."""

import time
from importlib.util import find_spec

import numpy as np

import tangens as tg
from tangens.random import Normal, Philox4x32

MARKET = {"spot": 100.0, "volatility": 0.2, "rate": 0.03, "years": 1.0}
STRIKE, STEPS, PATHS = 105.0, 50, 1_000_000


def discounted_payoff(rng, market):
    """One path of the share's price. It goes step by step, as an exotic option's would have to."""
    dt = market["years"] / STEPS
    drift = (market["rate"] - market["volatility"] ** 2 / 2) * dt
    log_return = Normal(drift, market["volatility"] * np.sqrt(dt))
    log_price = np.log(market["spot"])
    for _ in range(STEPS):
        change, rng = rng.draw(log_return)
        log_price += change
    return np.exp(-market["rate"] * market["years"]) * max(np.exp(log_price) - STRIKE, 0)


def black_scholes(market):
    spread = market["volatility"] * np.sqrt(market["years"])
    present_strike = STRIKE * np.exp(-market["rate"] * market["years"])
    upper = np.log(market["spot"] / present_strike) / spread + spread / 2
    return market["spot"] * Normal().cdf(upper) - present_strike * Normal().cdf(upper - spread)


per_path = tg.value_and_grad(discounted_payoff, argnums=1)


def draw():
    """Each sensitivity against the share's price, from few enough paths that the bars show."""
    from matplotlib.figure import Figure

    spots, fine, paths = np.linspace(70, 140, 11), np.linspace(70, 140, 200), 2000
    estimates = [
        tg.expectation(per_path, rng, paths, {**MARKET, "spot": spot})
        for rng, spot in zip(Philox4x32(1).split(len(spots)), spots)
    ]
    exact = tg.vmap(lambda spot: tg.grad(black_scholes)({**MARKET, "spot": spot}))(fine)
    figure = Figure(figsize=(8, 2.7), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(MARKET)), MARKET):
        means, errors = np.transpose([(x.mean[1][name], x.stderr[1][name]) for x in estimates])
        line = axes.plot(fine, exact[name], color="gray")[0]
        bars = axes.errorbar(spots, means, 1.96 * errors, fmt=".")
        axes.set(xlabel="spot", title=f"d price / d {name}")
    labels = ["Black-Scholes", f"{paths:,} paths, with 95% intervals"]
    figure.legend([line, bars], labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def main():
    began = time.perf_counter()
    estimate = tg.expectation(per_path, Philox4x32(0), PATHS, MARKET)
    seconds = time.perf_counter() - began

    exact = tg.value_and_grad(black_scholes)(MARKET)
    columns = [[price, *slopes.values()] for price, slopes in (*estimate, exact)]
    print(f"{'':<16}{'Monte Carlo':>12}{'standard error':>16}{'Black-Scholes':>15}")
    for name, mean, error, formula in zip(["price", *(f"d/d {x}" for x in MARKET)], *columns):
        print(f"{name:<16}{mean:>12.4f}{error:>16.4f}{formula:>15.4f}")
    print(f"\n{PATHS:,} paths of {STEPS} steps in {seconds:.2f} s, with compiling")
    if find_spec("matplotlib"):
        draw().savefig("option_sensitivities.png")
        print("figure: option_sensitivities.png")
    else:
        print('To draw this, run: pip install ".[plot]"')


if __name__ == "__main__":
    main()
