"""Write docs/functions.md, the table of the functions that take traced values."""

from importlib import import_module
from pathlib import Path

import tangens.numpy as tnp

PAGE = Path(__file__).parent.parent / "docs/functions.md"

# Each row of the table, and the modules of `tangens.numpy` whose names it lists.
GROUPS = {
    "elementwise": "ufuncs elementwise",
    "complex numbers": "complex",
    "creation": "creation sequences",
    "shapes and views": "shapes",
    "joining and splitting": "joining",
    "picking and repeating": "taking gathering editing",
    "writing in place": "writing",
    "indices": "index_arrays",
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

These functions of `tangens.numpy` work under `grad`, `vmap` and `jit`. NumPy's own functions of the same
names accept traced arguments too. Any other NumPy function works on plain arrays, and raises an error if
it gets a value that depends on an input of the transformed function. Ufuncs have the methods `reduce`,
`accumulate`, `reduceat`, `outer` and `at`. NumPy's `sliding_window_view` also accepts traced values, and so
does each ufunc of `scipy.special` that has a counterpart in `tg.special`.

| group | functions |
|---|---|
{rows}

## Differences from NumPy

These apply under a transformation. Outside one, each function is NumPy's own.

| function | difference |
|---|---|
| `sort`, `argsort` | As in the array API standard, `tnp.sort` and `tnp.argsort` are stable unless `stable=False`, and take `descending`, outside a transformation too. NaN comes last in both directions. `np.sort`, `np.argsort` and the array methods keep NumPy's default, which is not stable. Compiled code sorts rows of up to 32 elements itself. For longer rows it calls NumPy's C routines directly, on any thread and without the GIL. Up to three medians or quantiles of a long row are found by selection, in linear time. |
| the transforms of `tnp.fft` | Compiled code has transforms of its own. Lengths whose prime factors are at most 13 are several times as quick as others. Gradients follow JAX's convention. |
| `bincount` | If the integers are not known while tracing, `minlength` sets the result's length, and an integer that has no bin raises `ValueError`. |
| `repeat`, `tile`, `pad`, `split` | Repeat counts, pad widths and split positions must be known while tracing. The shift of `roll` may be traced. |
| `nonzero`, `flatnonzero` | A traced mask gives [selections](arrays.md#masks), whose length is not known while tracing. |
| `argwhere`, `compress`, `extract`, `insert`, `delete`, `reduceat` | The mask or the indices must be known while tracing, as they always are under `grad` without `jit` or `vmap`. `delete` also accepts a single traced integer. |
| `partition`, `argpartition` | NumPy leaves the order on either side of `kth` unspecified, and its own depends on the processor. `tnp.partition` and `tnp.argpartition` have one order, in plain calls too, which may differ from NumPy's. Each `kth` holds the element that a stable sort would put there. A long row takes linear time for up to three of them. |
| `quantile`, `percentile` | A traced `q` out of range gives NaN. |
| `histogram`, `histogram2d`, `histogramdd` | The number of bins must be known while tracing. The counts have derivatives only with respect to the weights. |
| `vectorize`, `apply_along_axis` | Under `jit` and `vmap` your function is traced and mapped with `vmap`, so it may not [change what is outside it](transformations.md#side-effects). |
| `r_`, `c_` | A string directive, such as `"0,2"`, cannot be combined with traced values. |
| `std`, `nanstd` | Where all the elements are equal, the derivative is zero. |
| `einsum` | `einsum` always searches for a good order of contraction, unless `optimize` names a path or a strategy. |
| `average` | Weights that sum to zero give NaN instead of raising. |
| `cross` | Both vectors must have 3 components, or both must have 2. |
| `reshape`, `ravel`, `flatten` | `order` should be `"C"` or `"F"`. `"A"` and `"K"` depend on the layout in memory, which tracing does not see, so they raise an error if more than one axis is longer than 1. |
"""  # noqa: E501


def exported(module):
    return getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])


def names(modules):
    found = (import_module(f"tangens.numpy.{module}") for module in modules.split())
    return sorted(name for module in found for name in exported(module))


def page():
    table = {group: names(modules) for group, modules in GROUPS.items()}
    if missing := set(tnp.__all__).difference(*table.values()):
        raise LookupError(f"no group lists {sorted(missing)}: add their module to GROUPS")
    rows = (f"| {group} | `{'` `'.join(own)}` |" for group, own in table.items())
    return TEMPLATE.format(rows="\n".join(rows))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
