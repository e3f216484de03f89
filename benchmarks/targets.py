"""Hold Tangens against itself and against the machine, and write Markdown tables.

- cost: a gradient's time over its function's
- tenfold: the time at ten times the large size, for programs whose work is linear
- cores: two threads against one on mapped work, beside what two separate processes get
- bounds: the time over the least that memory bandwidth and BLAS allow
"""

from functools import cache

from harness.bounds import bandwidth, blas_rate, demands
from harness.measuring import measure, measure_each, process_for
from harness.options import parser_for, select
from harness.report import duration, publish, table, times


class Timings:
    """Tangens's steady times, each measured once. A case that fails is left out and listed."""

    def __init__(self, budget):
        self.budget, self.seconds, self.faults = budget, {}, {}

    def of(self, cases):
        missing = [case for case in cases if case not in self.seconds | self.faults]
        for case, found in measure_each("tangens", dict.fromkeys(missing), self.budget):
            if self.accepts(case, found):
                self.seconds[case] = found.steady
        return {case: self.seconds[case] for case in cases if case in self.seconds}

    def accepts(self, case, *measurements):
        errors = [found.error for found in measurements if found.error]
        if errors:
            self.faults[case] = errors[0]
        return not errors

    def growth(self, cases, **change):
        """Table rows for how much longer each case takes with a changed setting."""
        pairs = {case: case._replace(**change) for case in cases}
        seconds = self.of([*pairs, *pairs.values()])
        return [
            (
                seconds[after] / seconds[case],
                after,
                [*map(duration, (seconds[case], seconds[after]))],
            )
            for case, after in pairs.items()
            if case in seconds and after in seconds
        ]


def large(cases):
    return [case for case in cases if case.size == "large"]


def cost(cases, timings):
    values = [case._replace(form="value") for case in cases]
    rows = timings.growth(values, form="gradient")
    return table("Cost of a gradient", ["value", "gradient"], rows, worst="highest")


def tenfold(cases, timings):
    rows = timings.growth([case for case in large(cases) if case.program.linear_in], size="tenfold")
    return table("Ten times the size", ["large", "tenfold"], rows, worst="highest")


def cores(cases, timings):
    rows = []
    with (
        process_for("tangens", threads=1) as first,
        process_for("tangens", threads=1) as second,
        process_for("tangens", threads=2) as threaded,
    ):

        def at_once(case, *processes):
            runs = [
                process.submit(measure, "tangens", case, timings.budget) for process in processes
            ]
            return [run.result() for run in runs]

        for case in [case for case in large(cases) if case.program.mapped]:
            # Each compiles when timed alone, so the two then run side by side from the start.
            alone = [at_once(case, process)[0] for process in (first, second, threaded)]
            together = at_once(case, first, second)
            if timings.accepts(case, *alone, *together):
                one, two = min(found.steady for found in alone[:2]), alone[2].steady
                processes = sum(one / found.steady for found in together)
                rows.append((one / two, case, [duration(one), duration(two), times(processes)]))
    return table("Two cores against one", ["one thread", "two threads", "two processes"], rows)


def bounds(cases, timings):
    seconds = timings.of(large(cases))
    with process_for("jax") as process:
        needs = dict(zip(seconds, process.map(demands, seconds)))
    rates, rows = {dtype: blas_rate(dtype) for dtype in {case.dtype for case in cases}}, []
    bandwidth_near = cache(lambda bits: bandwidth(2 ** max(bits, 20)))
    for case, (moved, flops) in needs.items():
        floors = moved / bandwidth_near(moved.bit_length()), flops / rates[case.dtype]
        rows.append((seconds[case] / max(floors), case, [*map(duration, (seconds[case], *floors))]))
    blas = ", ".join(
        f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in sorted(rates.items())
    )
    return table("Time over the bound", ["Tangens", "memory", "BLAS"], rows) + (
        f"Measured: {bandwidth(2**29) / 1e9:.0f} GB/s to and from main memory, and {blas}. "
        "The memory bound moves the arguments and results once, as fast as a copy of their size. "
        "The BLAS bound counts the products and factorizations in JAX's graph.\n\n"
    )


CHECKS = {check.__name__: check for check in [cost, tenfold, cores, bounds]}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--check", nargs="+", choices=CHECKS, default=CHECKS)
    options = parser.parse_args()
    cases = [case for case in select(options) if case.program.group != "jobs"]
    timings = Timings(options.budget)
    text = "".join(CHECKS[name](cases, timings) for name in options.check)
    faults = [(case, "tangens", error) for case, error in timings.faults.items()]
    publish(text, faults, options.out / "targets.md")


if __name__ == "__main__":
    main()
