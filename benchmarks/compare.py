"""Time programs in Tangens and its rivals, check that they agree, and write tables and a chart.

In a script, `from compare import load; function, args = load("garch", "small")` gives one case.
"""

from harness.agreement import disagreement
from harness.cases import Case
from harness.measuring import measure_and_save
from harness.options import parser_for, select
from harness.report import by_rival, draw_chart, duration, overview, publish, table
from harness.sides import RIVALS, SIDES


def load(*case, side="tangens", **settings):
    """The function and arguments of `Case(name, size, dtype, form, mode)`."""
    return SIDES[side].load().prepare(Case(*case, **settings))


def parse_options():
    parser = parser_for(__doc__)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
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


def against_best(results, field, show=duration, prefix=""):
    """Table rows for one field of the measurements, against rivals that start with `prefix`."""
    rows = []
    for case, measurements in results.items():
        values = {side: getattr(found, field) for side, found in measurements.items()}
        ours = values.pop("tangens", None)
        rivals = [side for side in values if side.startswith(prefix)]
        if ours and rivals:
            best = min(rivals, key=values.get)
            rows.append((values[best] / ours, case, [show(ours), show(values[best]), best]))
    return rows


def main():
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    results = {case: {} for case in select(options)}
    for side in ["tangens", *options.rivals]:
        reuse = options.reuse == "all" or (options.reuse == "rivals" and side != "tangens")
        cases = list(filter(SIDES[side].enters, results))
        measured = measure_and_save(side, cases, options.out, options.budget, options.fresh, reuse)
        for case, found in measured.items():
            results[case][side] = found

    faults = []
    for case, measurements in results.items():
        for side, fault in faults_of(case, measurements).items():
            faults.append((case, side, fault))
            del measurements[side]

    columns = ["Tangens", "best rival", "which"]
    steady = against_best(results, "steady")
    text = table("Steady time", columns, steady)
    if options.fresh:
        text += table("First call", columns, against_best(results, "first", prefix="jax"))
        text += table("Import and first call", columns, against_best(results, "cold", prefix="jax"))
        text += table(
            "Peak memory", columns, against_best(results, "megabytes", "{:.0f} MB".format, "jax")
        )
    if steady:
        ratios = {case: ratio for ratio, case, _ in steady}
        libraries = dict.fromkeys(side.partition("-")[0] for side in options.rivals)
        each = {x: [row[0] for row in against_best(results, "steady", prefix=x)] for x in libraries}
        text += by_rival({library: found for library, found in each.items() if found})
        text += overview(ratios)
        draw_chart(ratios, options.out / "compare.svg")
    publish(text, faults, options.out / "compare.md")


if __name__ == "__main__":
    main()
