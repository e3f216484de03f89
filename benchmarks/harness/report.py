"""Markdown tables and the chart."""

import sys
from collections import defaultdict
from itertools import chain, product
from math import floor
from operator import attrgetter
from statistics import geometric_mean

# Mid-tones on a transparent ground read on light and dark pages alike.
INK = "#7d8590"
DOTS = {"small": ("#2f81f7", "o"), "large": ("#d9730d", "D"), "fixed": ("#2da44e", "s")}
FORMS = {
    "value": "value",
    "gradient": "gradient",
    "hvp": "Hessian product",
    "jacobian": "Jacobian",
    "job": "job",
}
C_TARGET = 1.25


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


def headings(cases):
    """What to call a case's column: its form, and its other settings where they vary."""
    label = labeller([case._replace(size="", form="") for case in cases])
    return lambda case: f"{FORMS[case.form]} {label(case)}".strip()


def in_order(cases):
    return sorted(cases, key=lambda case: list(FORMS).index(case.form))


def sizes_of(cases):
    return [size for size in DOTS if any(case.size == size for case in cases)]


def overview(ratios, rival):
    """A row for each program and a column for each form. A cell has the ratio at each size."""
    heading, cells = headings(ratios), defaultdict(dict)
    for case in in_order(ratios):
        cells[case.name, heading(case)][case.size] = ratios[case]
    names, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells))
    sizes = [size for size in sizes_of(ratios) if size != "fixed"]

    def pooled(names, columns):
        return [ratio for key in product(names, columns) for ratio in cells[key].values()]

    def cell(found):
        shown = sizes if found.keys() & sizes else found
        return " / ".join(figure(found[size]) if size in found else "-" for size in shown)

    def summary(title, measure):
        return [f"**{title}**", *(measure(pooled(names, [column])) for column in columns)]

    lines = [["program", *columns], ["---", *["--:"] * len(columns)]]
    for name in sorted(names, key=lambda name: -geometric_mean(pooled([name], columns))):
        lines.append([f"`{name}`", *(cell(cells[name, column]) for column in columns)])
    lines += [
        summary("geometric mean", lambda found: times(geometric_mean(found))),
        summary("at least 2x", lambda found: f"{sum(x >= 2 for x in found)} of {len(found)}"),
        summary("under 1x", lambda found: str(sum(x < 1 for x in found))),
    ]
    at = f", {' / '.join(sizes)}" if sizes else ""
    caption = (
        f"Each cell is the time of {rival} over Tangens's{at}. Losses are in bold. "
        f"The geometric mean of all {len(ratios)} is {times(geometric_mean(ratios.values()))}."
    )
    return markdown(f"Against {rival}", lines, caption)


def beside_c(pairs):
    """A row for each program, from Tangens's time and that of the C in each case."""
    sizes = sizes_of(pairs)
    cells = {
        (case.name, case.size): [duration(ours), duration(theirs), excess(ours / theirs)]
        for case, (ours, theirs) in pairs.items()
    }
    means = [
        geometric_mean(ours / theirs for case, (ours, theirs) in pairs.items() if case.size == size)
        for size in sizes
    ]
    lines = [
        ["program", *chain(*([f"Tangens, {size}", "C", "ratio"] for size in sizes))],
        ["---", *["--:"] * 3 * len(sizes)],
        *(
            [f"`{name}`", *chain(*(cells.get((name, size), [""] * 3) for size in sizes))]
            for name in dict.fromkeys(case.name for case in pairs)
        ),
        ["**geometric mean**", *chain(*(["", "", excess(mean)] for mean in means))],
    ]
    caption = (
        "A ratio is Tangens's time over that of the C, so less is better. "
        f"Those over the target of {C_TARGET}x are in bold."
    )
    return markdown("Beside gradients written in C", lines, caption)


def excess(ratio):
    return f"**{times(ratio)}**" if ratio > C_TARGET else times(ratio)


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


def markdown(heading, lines, caption=""):
    rows = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "".join(f"{part}\n\n" for part in [f"## {heading}", caption, rows] if part)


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


def draw_chart(ratios, rival, path, by_form=False):
    """A row for each program or form, with a dot for each of its cases, on a logarithmic axis."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    row_of, rows = headings(ratios) if by_form else attrgetter("name"), defaultdict(list)
    for case in in_order(ratios):
        rows[row_of(case)].append(ratios[case])
    names = list(rows)[::-1] if by_form else sorted(rows, key=lambda x: geometric_mean(rows[x]))
    sizes = sizes_of(ratios)
    # A form's row is crowded, so each size has its own line in it.
    pitch, spread = (0.4, 0.3) if by_form else (0.28, 0)
    inked = ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"]
    style = {"font.size": 11, "svg.hashsalt": "chart", "svg.fonttype": "none"}
    with mpl.rc_context(dict.fromkeys(inked, INK) | style):
        figure = Figure(figsize=(8, 1.2 + pitch * len(names)), layout="constrained")
        axes = figure.subplots()
        for place, size in enumerate(sizes):
            shift, (colour, marker) = spread * ((len(sizes) - 1) / 2 - place), DOTS[size]
            dots = [
                (r, names.index(row_of(c)) + shift) for c, r in ratios.items() if c.size == size
            ]
            axes.scatter(*zip(*dots), s=16, color=colour, marker=marker, label=size, zorder=3)
        mean = geometric_mean(ratios.values())
        axes.axvline(1, color=INK, linewidth=1.5)
        axes.axvline(mean, color=INK, linestyle="--", label=f"geometric mean, {times(mean)}")
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(0.5, *ratios.values()) / 1.2, max(2, *ratios.values()) * 1.2)
        axes.xaxis.set_major_formatter(
            lambda ratio, _: f"{ratio:g}x" if ratio >= 1 else f"1/{1 / ratio:g}"
        )
        axes.set_xlabel(f"Speed of Tangens over {rival} (right of 1x is faster)")
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(-0.7, len(names) - 0.3)
        axes.tick_params(length=0)
        axes.grid(color=INK, alpha=0.2)
        axes.spines[:].set_visible(False)
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
