"""Markdown tables and the chart."""

import sys
from collections import defaultdict
from itertools import product
from math import floor
from statistics import geometric_mean

# Mid-tones on a transparent ground read on light and dark pages alike.
INK, COLOURS = "#7d8590", ["#2f81f7", "#d9730d", "#2da44e", "#a371f7"]


def duration(seconds):
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{float(f'{value:.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def table(title, columns, rows, worst="lowest"):
    """`rows` are (ratio, case, cells). The worst comes first, and the geometric mean last."""
    if not rows:
        return ""
    rows = sorted(rows, key=lambda row: row[0], reverse=worst == "highest")
    label = labeller([case for _, case, _ in rows])
    mean = times(geometric_mean(ratio for ratio, _, _ in rows))
    lines = [
        ["program", *columns, "ratio"],
        ["---", *["--:"] * (len(columns) + 1)],
        *(
            [f"`{case.name}` {label(case)}".strip(), *cells, times(ratio)]
            for ratio, case, cells in rows
        ),
        ["**geometric mean**", *[""] * len(columns), f"**{mean}**"],
    ]
    shared = ", ".join(word for word in rows[0][1][1:] if word not in label(rows[0][1]).split())
    return markdown(title + (f" ({shared})" if shared else ""), lines)


def overview(ratios):
    """A row for each program and a column for each form. A cell has the ratio at each size."""
    labels = labeller([case._replace(size="") for case in ratios])
    cells = defaultdict(list)
    for case, ratio in ratios.items():
        cells[case.name, labels(case) or case.form].append(ratio)
    names, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells))

    def pooled(names, columns):
        return [ratio for key in product(names, columns) for ratio in cells[key]]

    def summary(title, measure):
        return [f"**{title}**", *(measure(pooled(names, [column])) for column in columns)]

    lines = [["program", *columns], ["---", *["--:"] * len(columns)]]
    for name in sorted(names, key=lambda name: -geometric_mean(pooled([name], columns))):
        lines.append([f"`{name}`", *(" / ".join(map(figure, cells[name, x])) for x in columns)])
    lines += [
        summary("geometric mean", lambda found: times(geometric_mean(found))),
        summary("at least 2x", lambda found: f"{sum(x >= 2 for x in found)} of {len(found)}"),
        summary("under 1x", lambda found: str(sum(x < 1 for x in found))),
    ]
    return markdown("Overview", lines)


def by_rival(ratios):
    """A row for each library, from its fastest variant's time over Tangens's in each case."""
    lines = [["rival", "cases", "geometric mean", "range", "under 1x"], ["---", *["--:"] * 4]]
    for library, found in ratios.items():
        ends = " to ".join(times(end(found)) for end in (min, max))
        losses = sum(ratio < 1 for ratio in found)
        lines.append([library, str(len(found)), times(geometric_mean(found)), ends, str(losses)])
    return markdown("Against each rival", lines)


def figure(ratio):
    """Rounded down, so that no case seems to reach a mark that it misses."""
    digits = 2 if ratio < 1 else 1 if ratio < 10 else 0
    text = f"{floor(ratio * 10**digits) / 10**digits:.{digits}f}"
    return f"**{text}**" if ratio < 1 else text


def markdown(heading, lines):
    return "\n".join([f"## {heading}", "", *(f"| {' | '.join(line)} |" for line in lines), "", ""])


def labeller(cases):
    """What to call a case besides its name: the settings that are not the same for all."""
    varying = [i for i, values in enumerate(zip(*cases)) if i and len(set(values)) > 1]
    return lambda case: " ".join(case[i] for i in varying)


def publish(text, faults, path):
    """Print and save a report, and end the script, with failure if there are faults."""
    if faults:
        text += "## Faults, left out of the tables\n\n"
        text += "".join(f"- `{case}` in {side}: {fault}\n" for case, side, fault in faults)
    print(text)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    sys.exit(1 if faults else 0)


def draw_chart(ratios, path):
    """A row for each program, with a dot for each of its cases, on a logarithmic axis."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    by_name = {}
    for case, ratio in ratios.items():
        by_name.setdefault(case.name, []).append(ratio)
    names = sorted(by_name, key=lambda name: geometric_mean(by_name[name]))
    inked = ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"]
    with mpl.rc_context(dict.fromkeys(inked, INK) | {"font.size": 11, "svg.hashsalt": "chart"}):
        figure = Figure(figsize=(8, 1.5 + 0.28 * len(names)), layout="constrained")
        axes = figure.subplots()
        for size, colour, marker in zip(dict.fromkeys(c.size for c in ratios), COLOURS, "oDs"):
            dots = [(r, names.index(case.name)) for case, r in ratios.items() if case.size == size]
            axes.scatter(*zip(*dots), s=16, color=colour, marker=marker, label=size, zorder=3)
        mean = geometric_mean(ratios.values())
        axes.axvline(1, color=INK, linewidth=1.5)
        axes.axvline(mean, color=INK, linestyle="--", label=f"geometric mean, {times(mean)}")
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(0.5, *ratios.values()) / 1.2, max(2, *ratios.values()) * 1.2)
        axes.xaxis.set_major_formatter(
            lambda ratio, _: f"{ratio:g}x" if ratio >= 1 else f"1/{1 / ratio:g}"
        )
        axes.set_xlabel("Speed of Tangens over the best rival (right of 1x is faster)")
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(-0.7, len(names) - 0.3)
        axes.tick_params(length=0)
        axes.grid(color=INK, alpha=0.2)
        axes.spines[:].set_visible(False)
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
