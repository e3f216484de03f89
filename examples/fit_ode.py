"""Fit a predator-prey model to the pelts that the Hudson's Bay Company collected, 1900 to 1920.

The counts are the company's, in thousands, as tabulated in P. Howard, "Modeling Basics" (Texas A&M
University), and distributed with the Lotka-Volterra case study in Stan's example models.
"""

import argparse
import re
import time
from importlib.util import find_spec

import numpy as np

import tangens as tg
import tangens.numpy as tnp

# fmt: off
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
         40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNXES = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
          8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
YEARS, PELTS = np.arange(1900.0, 1921.0), np.column_stack([HARES, LYNXES])
PARAMETERS = [
    "prey birth rate",
    "prey deaths per predator",
    "predator births per prey",
    "predator death rate",
    "prey at the start",
    "predators at the start",
    "noise in log counts",
]


def slope(populations, t, rates):
    prey, predators = populations
    return [prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])]


def log_counts(logs, times):
    """The model. It takes the logarithms of the parameters, which keeps them positive."""
    parameters = tnp.exp(logs)
    return tnp.log(tg.odeint(slope, parameters[4:6], times, parameters[:4]))


def loss(logs, times, counts):
    """The negative log-likelihood under log-normal noise. A count that is missing is NaN."""
    errors = (tnp.log(counts) - log_counts(logs, times)) / tnp.exp(logs[6])
    return tnp.sum(tnp.where(tnp.isnan(counts), 0, errors**2 / 2 + logs[6]))


def guess(times, counts):
    """A start, from the sine waves that fit the log counts best. Gaps do not disturb it.

    Small cycles have the frequency sqrt(birth * death), and the predators' wave is larger than the
    prey's by sqrt(death / birth). The mean counts are the equilibrium.
    """
    elapsed, is_seen = times - times[0], ~np.isnan(counts)

    def wave(frequency, column):
        seen = is_seen[:, column]
        angles, logs = frequency * elapsed[seen], np.log(counts[seen, column])
        design = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
        level, cosine, sine = weights = np.linalg.lstsq(design, logs)[0]
        return np.sum((design @ weights - logs) ** 2), level, complex(cosine, -sine)

    # From half a cycle in all, up to a cycle in two steps of the usual length.
    usual = np.median(np.diff(np.unique(times[is_seen.any(axis=1)])))
    steps = min(elapsed[-1] / usual, 3 * len(times))
    frequencies = np.pi * np.arange(1, steps, 0.2) / elapsed[-1]
    frequency = min(frequencies, key=lambda x: wave(x, 0)[0] + wave(x, 1)[0])
    squares, levels, waves = map(np.array, zip(wave(frequency, 0), wave(frequency, 1)))
    if np.angle(waves[0] / waves[1]) <= 0:  # The predators must lag behind.
        raise SystemExit("These do not rise and fall as prey and predators do. Put the prey first.")
    ratio, (prey, predators) = abs(waves[1] / waves[0]), np.nanmean(counts, axis=0)
    birth, death = frequency / ratio, frequency * ratio
    rates = [birth, birth / predators, death / prey, death]
    noise = np.sqrt(squares.sum() / is_seen.sum())
    return np.array([*np.log(rates), *(levels + waves.real), np.log(noise)])


def best_fit(times, counts):
    """A fit that is much worse than the sine waves is out of step, in a local minimum.

    Large cycles are slower than small ones, so it then starts again with other rates.
    """
    start, is_rate, fits = guess(times, counts), np.arange(len(PARAMETERS)) < 4, []
    for speed in (1, 1.25, 1.1, 1.4, 1.17, 1.6, 1.05, 0.9):
        fits.append(tg.minimize(loss, start + is_rate * np.log(speed), args=(times, counts)))
        if fits[-1].success and fits[-1].x[6] < start[6] + 0.1:
            break
    fit = min(fits, key=lambda fit: fit.fun)
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")
    if fit.x[6] > start[6] + np.log(1.5):
        raise SystemExit("No fit was found that follows these counts as well as sine waves do.")
    return fit


def number(text, decimal):
    """The value of a cell, or NaN. Thousands may be grouped once the decimal mark is known."""
    group = {".": ",", ",": "."}.get(decimal)
    if group and re.fullmatch(rf"[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{decimal}\d*)?", text):
        text = text.replace(group, "")
    try:
        return np.nan if group and group in text else float(text.replace(decimal or ".", "."))
    except ValueError:
        return np.nan


def read(path, columns=None, decimal=None):
    """The columns' names, the times in order, and the counts."""
    if not find_spec("pandas"):
        raise SystemExit("Reading a file needs pandas. Run: pip install pandas")
    import pandas as pd

    layout = "Save it as UTF-8, with one row of headings and then only rows of numbers."
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str)
    except Exception as error:
        raise SystemExit(f"Cannot read {path}: {error}\n{layout}") from None
    if not isinstance(table.index, pd.RangeIndex):
        raise SystemExit(f"{path} has more values in a row than it has headings.\n{layout}")
    table = table.rename(columns=str.strip).replace(r"^\s*$", None, regex=True).dropna(how="all")
    headings = list(table.dropna(how="all", axis=1).columns)
    names, choose = columns or headings, "Name the three to use: --columns TIME PREY PREDATORS"
    if np.isfinite(pd.to_numeric(headings, errors="coerce")).any() or len(headings) < 3:
        raise SystemExit(f"{path} has values under {headings}, not three named columns.\n{layout}")
    if len(names) != 3 or any(headings.count(name) != 1 for name in names):
        raise SystemExit(f"{path} has the columns {headings}.\n{choose}")

    cells = table[names].fillna("").map(str.strip)
    numbers = cells.map(number, decimal=decimal).to_numpy(float)
    marks = "Name the decimal mark: --decimal . or --decimal ,"

    def refuse(is_wrong, advice):
        for row, column in np.argwhere(is_wrong):
            found = f"{cells.iat[row, column]!r} under {names[column]!r}"
            raise SystemExit(f"Row {cells.index[row] + 1} of {path} has {found}.\n{advice}")

    is_sound = np.isfinite(numbers) & (numbers > [-np.inf, 0, 0])
    is_given = (cells != "").to_numpy() | [True, False, False]
    if not decimal:
        has_comma, has_point, may_be_thousands = (
            np.vectorize(re.compile(pattern).fullmatch, [bool])(cells.to_numpy())
            for pattern in (r"[\d.]*,[\d.,]+", r".*\..*", r"[1-9]\d{0,2}(\.\d{3})+")
        )
        refuse(has_comma, f"Its comma may mark decimals or thousands. {marks}")
        # A value such as 1.5 settles it, and so do three decimals throughout, between commas.
        with open(path, encoding="utf-8-sig") as file:
            is_fixed = "," in file.readline() and (has_point == is_given)[:, 1:].all()
        if np.array_equal(has_point, may_be_thousands) and not is_fixed:
            refuse(has_point, f"Its point may mark decimals or thousands. {marks}")
    refuse(
        is_given & ~is_sound,
        "Write plain numbers, such as 1234.5. Each row needs a time, and a count must be positive "
        f"or left empty.\n{layout}",
    )
    if len(np.unique(numbers[is_sound.all(axis=1), 0])) < 5:
        raise SystemExit(f"{path} has both counts at fewer than 5 times, which is too few to fit.")
    steps = np.diff(numbers[:, 0])
    if not columns and steps.min() < 0 < steps.max():
        raise SystemExit(f"{names[0]!r} is not in order, so it may not be the time.\n{choose}")
    numbers = numbers[np.argsort(numbers[:, 0], kind="stable")]
    return names, numbers[:, 0], numbers[:, 1:]


def draw(fit, names, times, counts, path):
    """The fitted curves in their 95% bands, which the Jacobian carries over from the covariance."""
    from matplotlib.figure import Figure

    fine = np.linspace(times[0], times[-1], 400)
    curves, jacobian = log_counts(fit.x, fine), tg.jacfwd(log_counts)(fit.x, fine)
    margins = 1.96 * np.sqrt(np.einsum("tsi,ij,tsj->ts", jacobian, fit.cov, jacobian))
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    labels = [name.replace("$", r"\$") for name in names]
    for label, curve, margin, seen in zip(labels[1:], curves.T, margins.T, counts.T):
        (line,) = axes.plot(fine, np.exp(curve), label=label)
        band = np.exp(curve - margin), np.exp(curve + margin)
        axes.fill_between(fine, *band, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.plot(times, seen, "o", color=line.get_color())
    axes.set(xlabel=labels[0], ylabel="count", title="The fitted model and its 95% band")
    axes.locator_params(axis="x", steps=[1, 2, 5, 10])
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=150)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="your own counts: time, prey, predators")
    parser.add_argument("--columns", nargs=3, metavar=("TIME", "PREY", "PREDATORS"))
    parser.add_argument("--decimal", choices=[".", ","], help="the file's decimal mark")
    parser.add_argument("--figure", default="fit_ode.png", help="where to draw the fit")
    given = parser.parse_args(arguments)
    data = ["year", "hares", "lynxes"], YEARS, PELTS
    if given.csv:
        data = read(given.csv, given.columns, given.decimal)
    _, times, counts = data

    seconds = []
    for _ in range(2):  # The second fit reuses the code that the first compiled.
        began = time.perf_counter()
        fit = best_fit(times, counts)
        estimates = np.exp(fit.x)
        errors = estimates * fit.stderr  # Back from logarithms, to first order.
        seconds.append(time.perf_counter() - began)

    print(f"{'parameter':<26}{'estimate':>12}{'standard error':>16}")
    for name, estimate, error in zip(PARAMETERS, estimates, errors):
        print(f"{name:<26}{estimate:>#12.5g}{error:>#16.3g}")
    print(f"\ncompile: {1e3 * (seconds[0] - seconds[1]):.0f} ms, with loading LLVM and SciPy")
    print(f"solve:   {1e3 * seconds[1]:.1f} ms, for {fit.nfev} gradients and the Hessian")
    if find_spec("matplotlib"):
        draw(fit, *data, given.figure)
        print(f"figure:  {given.figure}")
    else:
        print('To draw this, run: pip install ".[plot]"')


if __name__ == "__main__":
    main()
