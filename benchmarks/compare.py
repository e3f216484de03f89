"""Time programs in Tangens and its rivals, check that they agree, and write tables and charts.

In a script, `from compare import load; function, args = load("garch", "small")` gives one case.
"""

from harness.agreement import disagreement
from harness.cases import Case
from harness.measuring import Store
from harness.options import parser_for, select
from harness.report import beside_c, by_rival, draw_chart, duration, overview, publish, table
from harness.sides import OTHERS, RIVALS, SIDES


def load(*case, side="tangens", **settings):
    """The function and arguments of `Case(name, size, dtype, form, mode)`."""
    return SIDES[side].load().prepare(Case(*case, **settings))


def parse_options():
    parser = parser_for(__doc__)
    parser.add_argument("--rivals", nargs="+", choices=OTHERS, default=OTHERS)
    parser.add_argument(
        "--fresh",
        action="store_true",
        help="give each case a process of its own, and report first calls and peak memory too",
    )
    parser.add_argument(
        "--reuse",
        nargs="?",
        const="rivals",
        choices=["rivals", "all"],
        help="take saved measurements where there are any, for the rivals or for every side",
    )
    parser.add_argument(
        "--saved",
        action="store_true",
        help="measure nothing, and report what earlier runs saved of the selected cases",
    )
    return parser.parse_args()


def faults_of(case, measurements):
    """Each side's error, or its disagreement with the first rival that gave a result."""
    faults = {side: found.error for side, found in measurements.items() if found.error}
    working = [side for side in measurements if side not in faults]
    reference = next((side for side in working if side != "tangens"), None)
    for side in working if reference else []:
        results = measurements[side].result, measurements[reference].result
        # Numba sums in float64 whatever it is given.
        if how := disagreement(*results, case.program.sampled, compare_dtypes=side != "numba"):
            faults[side] = f"disagrees with {reference}: {how}"
    return faults


def against_best(results, field, libraries=RIVALS, show=duration):
    """Table rows for one field of the measurements, against the best side of these libraries."""
    rows = []
    for case, measurements in results.items():
        values = {side: getattr(found, field) for side, found in measurements.items()}
        ours = values.pop("tangens", None)
        rivals = [side for side in values if SIDES[side].library in libraries]
        if ours and rivals:
            best = min(rivals, key=values.get)
            rows.append((values[best] / ours, case, [show(ours), show(values[best]), best]))
    return rows


def ratios_against(results, *libraries):
    return {case: ratio for ratio, case, _ in against_best(results, "steady", libraries)}


def gather(options):
    """Each case's measurements by side. JAX comes before the other rivals, to be the reference."""
    results = {case: {} for case in select(options)}
    for side in [side for side in SIDES if side in ("tangens", *options.rivals)]:
        store = Store(side, options.out, options.fresh)
        cases = list(filter(SIDES[side].enters, results))
        if not options.saved:
            reuse = options.reuse == "all" or (options.reuse == "rivals" and side != "tangens")
            store.measure(cases, options.budget, reuse)
        for case, found in store.saved(cases).items():
            results[case][side] = found
    return results


def save_page(name, text, ratios, rival, folder, by_form=False):
    """Write a table and its chart to files of their own, and return the page."""
    draw_chart(ratios, rival, folder / f"{name}.svg", by_form)
    text += f"![The speed of Tangens over {rival}]({name}.svg)\n\n"
    (folder / f"{name}.md").write_text(text, encoding="utf-8")
    return text


def pages(results, folder):
    """A summary, then a table and a chart for the best rival, for each rival and for the C."""
    text = ""
    if best := ratios_against(results, *RIVALS):
        each = {name: found for name in RIVALS if (found := ratios_against(results, name))}
        text += by_rival({RIVALS[name]: list(found.values()) for name, found in each.items()})
        text += save_page("speed", overview(best, "the best rival"), best, "the best rival", folder)
        for name, found in each.items():
            title = RIVALS[name]
            text += save_page(f"speed-{name}", overview(found, title), found, title, folder, True)
    if limits := ratios_against(results, "c"):
        pairs = {case: [results[case][side].steady for side in ("tangens", "c")] for case in limits}
        text += save_page("speed-c", beside_c(pairs), limits, "gradients written in C", folder)
    return text


def main():
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    results, faults = gather(options), []
    for case, measurements in results.items():
        for side, fault in faults_of(case, measurements).items():
            faults.append((case, side, fault))
            del measurements[side]

    columns = ["Tangens", "best rival", "which"]
    text = table("Steady time", columns, against_best(results, "steady"))
    if options.fresh:
        text += table("First call", columns, against_best(results, "first", ["jax"]))
        text += table("Import and first call", columns, against_best(results, "cold", ["jax"]))
        memory = against_best(results, "megabytes", ["jax"], "{:.0f} MB".format)
        text += table("Peak memory", columns, memory)
    publish(text + pages(results, options.out), faults, options.out / "compare.md")


if __name__ == "__main__":
    main()
