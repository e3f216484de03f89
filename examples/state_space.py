"""Fit a state-space model to the Nile's flow at Aswan, 1871 to 1970, by the Kalman filter.

The level drifts at random, and each year's flow is the level plus noise. Only the filter is written
out. The smoothed level and its variance are derivatives of the filter's likelihood in the data.

The flows are in 10⁸ m³, from G. W. Cobb (1978), as distributed with statsmodels.
"""

from importlib.util import find_spec

import numpy as np

import tangens as tg
from tangens.random import Normal

# fmt: off
FLOWS = np.array([
    1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994, 1020, 960, 1180,
    799, 958, 1140, 1100, 1210, 1150, 1250, 1260, 1220, 1030, 1100, 774, 840, 874, 694, 940, 833,
    701, 916, 692, 1020, 1050, 969, 831, 726, 456, 824, 702, 1120, 1100, 832, 764, 821, 768, 845,
    864, 862, 698, 845, 744, 796, 1040, 759, 781, 865, 845, 944, 984, 897, 822, 1010, 771, 676, 649,
    846, 812, 742, 801, 1040, 860, 874, 848, 890, 744, 749, 838, 1050, 918, 986, 797, 923, 975, 815,
    1020, 906, 901, 1170, 912, 746, 919, 718, 714, 740,
], float)
# fmt: on
YEARS = np.arange(1871, 1971)


def loss(variances, flows):
    """The negative log-likelihood. Nothing is known of the level before the first year."""
    level, variance, surprise = flows[0], variances["noise"], 0.0
    for flow in flows[1:]:
        variance += variances["drift"]
        total = variance + variances["noise"]
        surprise -= Normal(level, np.sqrt(total)).log_prob(flow)
        gain = variance / total
        level, variance = level + gain * (flow - level), (1 - gain) * variance
    return surprise


@tg.jit
def smooth(variances, flows):
    """The mean and standard deviation of each year's level given all years: Tweedie's formulas."""
    noise = variances["noise"]
    slopes = tg.grad(loss, argnums=1)(variances, flows)
    curvatures = np.diag(tg.hessian(loss, argnums=1)(variances, flows))
    return flows - noise * slopes, np.sqrt(noise - noise**2 * curvatures)


def draw(level, deviation):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(YEARS, FLOWS, ".", color="gray", label="flow")
    axes.plot(YEARS, level, label="smoothed level")
    band = level - 1.96 * deviation, level + 1.96 * deviation
    axes.fill_between(YEARS, *band, alpha=0.2, linewidth=0, label="95% band")
    axes.set(xlabel="year", ylabel="10⁸ m³", title="The Nile at Aswan")
    axes.legend(ncols=3)
    return figure


def main():
    guess = {"drift": FLOWS.var() / 2, "noise": FLOWS.var() / 2}
    fit = tg.minimize(loss, guess, args=(FLOWS,), bounds=(1, None))
    level, deviation = smooth(fit.x, FLOWS)
    print(fit)
    print(f"\n{'year':>4}{'level':>12}{'standard error':>16}")
    for year, mean, error in list(zip(YEARS, level, deviation))[::11]:
        print(f"{year}{mean:>12.2f}{error:>16.2f}")
    if find_spec("matplotlib"):
        draw(level, deviation).savefig("state_space.png")
        print("figure: state_space.png")
    else:
        print('To draw this, run: pip install ".[plot]"')


if __name__ == "__main__":
    main()
