"""Whether two libraries gave the same result, from summaries small enough to save."""

import numpy as np
import optree

BUCKETS = 32
TOLERANCES = {"float64": 1e-8, "float32": 1e-2}
SAMPLING_TOLERANCE = 0.08


def summarize(result, is_sampled):
    return [summarize_leaf(np.asarray(leaf), is_sampled) for leaf in optree.tree_leaves(result)]


def summarize_leaf(leaf, is_sampled):
    """Sums of the elements under random signs, which keep distances: every element counts."""
    values = leaf.astype(float).ravel()
    if is_sampled and leaf.size > 1000:
        values = np.array([values.mean(), values.std()])
    rng = np.random.default_rng(0)
    signed = values * rng.choice([-1.0, 1.0], values.size)
    sums = np.bincount(np.arange(values.size) % BUCKETS, signed)
    return {"shape": list(leaf.shape), "dtype": leaf.dtype.name, "sums": sums.tolist()}


def disagreement(found, expected, is_sampled, compare_dtypes=True):
    """How two summaries differ, or nothing if they agree."""
    for key in ["shape", "dtype"] if compare_dtypes else ["shape"]:
        ours, theirs = ([leaf[key] for leaf in summary] for summary in (found, expected))
        if ours != theirs:
            return f"{key}s {ours} against {theirs}"
    # A leaf that cancels to nearly nothing is judged on the scale of the others.
    floor = 1e-3 * max(np.linalg.norm(leaf["sums"]) for leaf in expected)
    for index, (ours, theirs) in enumerate(zip(found, expected)):
        scale = max(np.linalg.norm(theirs["sums"]), floor)
        error = np.linalg.norm(np.subtract(ours["sums"], theirs["sums"])) / scale
        if not error <= (SAMPLING_TOLERANCE if is_sampled else TOLERANCES[theirs["dtype"]]):
            return f"relative error {error:.1e} in leaf {index}"
    return None
