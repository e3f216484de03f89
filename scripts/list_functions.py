"""Write docs/functions.md, the table of the functions that take traced values."""

from importlib import import_module
from pathlib import Path

import tangens.numpy as tnp

PAGE = Path(__file__).parent.parent / "docs/functions.md"

# Each row of the table, and the modules of `tangens.numpy` whose names it lists.
GROUPS = {
    "elementwise": "ufuncs",
    "complex numbers": "complex",
    "creation": "creation converting sequences",
    "shapes and views": "shapes",
    "joining and splitting": "joining blocks",
    "picking and repeating": "taking gathering editing",
    "writing in place": "writing",
    "indices": "places",
    "applying a function": "applying",
    "diagonals and triangles": "matrices",
    "products": "products einstein",
    "reductions": "reductions running",
    "sorting and searching": "sorting",
    "statistics": "statistics quantiles histograms",
    "sampled functions": "calculus polynomials",
    "`tnp.linalg`": "linalg",
    "`tnp.fft`": "fft",
}

TEMPLATE = """\
# Functions

<!-- Written by `python scripts/list_functions.py`. Edit that script, not this page. -->

These functions of `tangens.numpy` work under `grad`, `vmap` and `jit`, and so do NumPy's own of the
same names when an argument is traced. Any other function of NumPy takes plain arrays, and raises if
it meets a value that depends on an input. Ufuncs have `reduce`, `accumulate`, `reduceat`, `outer` and
`at`. NumPy's `sliding_window_view` takes traced values too, and so do those ufuncs of `scipy.special`
that `tg.special` has.

| group | functions |
|---|---|
{rows}

## Differences from NumPy

These apply under a transformation. Outside one, each function is NumPy's own.

| function | difference |
|---|---|
| `sort`, `argsort` | They also take the array API's `descending`, outside a transformation too. Compiled, rows of up to 32 elements are sorted inline; longer ones call NumPy and hold the GIL to do so. `median`, `quantile` and `percentile` sort in the same way. |
| `fft` and its kin | Compiled, a transform of up to 16 points, or of up to 90 if there is just one, is a matrix product. The rest call NumPy. Gradients follow JAX's convention. |
| `bincount` | With traced integers, `minlength` is the result's length, and an integer beyond it raises `ValueError`. |
| `repeat`, `tile`, `pad`, `split` | Counts, widths and places must be known while tracing. The shift of `roll` need not be. |
| `nonzero`, `flatnonzero`, `argwhere`, `compress`, `extract`, `insert`, `delete`, `reduceat` | The mask or the places must be known while tracing, as they are under a plain `grad`. `delete` also takes one traced integer. |
| `partition`, `argpartition` | The order on either side of `kth`, which NumPy leaves open, may differ from its own. |
| `quantile`, `percentile` | A traced `q` out of range gives NaN. |
| `histogram` and its kin | The number of bins must be known while tracing. Counts have derivatives in the weights only. |
| `vectorize`, `apply_along_axis` | Under `jit` and `vmap` the function is mapped, so it branches with `where` or `tg.cond`. |
| `r_`, `c_` | No string directives among traced values. Only `tnp`'s take those, as with `vectorize` and `isscalar`. |
| `std`, `nanstd` | Where all the elements are equal, the derivative is zero. |
| `einsum` | It always searches for a good order of contraction, unless `optimize` names a path or a strategy. |
| `average` | Weights that sum to zero give NaN or infinity instead of raising. |
| `cross` | Both vectors have 3 components, or both 2. |
| `reshape`, `ravel`, `flatten` | `order` is `"C"` or `"F"`. `"A"` and `"K"` depend on the layout in memory, which tracing does not see, so they raise if more than one axis is longer than 1. |
"""  # noqa: E501


def names(modules):
    found = (import_module(f"tangens.numpy.{module}").__all__ for module in modules.split())
    return sorted(name for own in found for name in own)


def page():
    table = {group: names(modules) for group, modules in GROUPS.items()}
    if missing := set(tnp.__all__).difference(*table.values()):
        raise LookupError(f"no group lists {sorted(missing)}: add their module to GROUPS")
    rows = (f"| {group} | `{'` `'.join(own)}` |" for group, own in table.items())
    return TEMPLATE.format(rows="\n".join(rows))


if __name__ == "__main__":
    PAGE.write_text(page())
