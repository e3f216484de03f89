import dataclasses
import re

import numpy as np
import pytest

import tangens as tg

VIEWS = [
    tg.tree_repr,
    tg.tree_str,
    tg.tree_summary,
    tg.tree_diagram,
    tg.tree_mermaid,
    tg.tree_graph,
]


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    activation: object = np.tanh
    secret: int = dataclasses.field(default=0, repr=False)


def test_long_trees_wrap_and_deep_ones_are_cut():
    tree = {"z": (Layer(np.arange(2)),), "a": tg.freeze([None, "s"])}
    assert tg.tree_str(tree) == "{'z': (Layer(weight=[0 1], activation=tanh),), 'a': #[None, s]}"
    assert tg.tree_repr(tree, depth=1) == "{'z': (...), 'a': #[...]}"
    assert tg.tree_str(tree, width=30).splitlines() == [
        "{",
        "  'z': (",
        "    Layer(",
        "      weight=[0 1],",
        "      activation=tanh,",
        "    ),",
        "  ),",
        "  'a': #[None, s],",
        "}",
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("array", "numbers"),
    [
        (np.int8([100, 120]), "i8 2 110.00 10.00 100 120"),
        (np.array([1e300, 3e300]), "f64 2 2.00e+300 1.00e+300 1.00e+300 3.00e+300"),
        (np.float16([1, np.nan]), "f16 2 nan nan nan nan"),
        (np.zeros((0, 2)), "f64 0 2"),
        (np.float32(0.1), "f32 0.1"),
    ],
)
def test_statistics(array, numbers):
    assert re.findall(r"[a-z0-9.+]+", tg.tree_repr(array)) == numbers.split()


def test_a_summary_counts_hidden_and_frozen_parts():
    lines = tg.tree_summary([Layer(np.ones(4)), tg.freeze({"w": np.ones(2, "f4")})]).splitlines()
    rows = [[cell.strip() for cell in x.split("│")[1:-1]] for x in lines if "│" in x]
    assert rows[1:] == [
        ["[0].weight", "f64[4]", "4", "32", "no"],
        ["[0].activation", "ufunc", "0", "", "no"],
        ["[0].secret", "int", "1", "", "no"],
        ["[1]['w']", "#f32[2]", "2", "8", "yes"],
        ["Σ", "list", "7", "40", "2 of 7"],
    ]


def test_odd_names_stay_text():
    odd = '"]; x -> y\n<b>`&amp;\\N%%{init}%%'
    record = Layer(odd)
    setattr(record, odd, 1)
    tree, plain = {odd: record}, {"key": dataclasses.make_dataclass("Plain", "abc")(1, 2, 3)}
    for view in (tg.tree_diagram, tg.tree_mermaid, tg.tree_graph):
        assert view(tree).count("\n") == view(plain).count("\n")
    for line in tg.tree_mermaid(tree).splitlines()[1:]:
        assert re.fullmatch(r' +(n\d --- )?n\d\["[^"<>`&%{}\\]*"\]', line)
    labels = re.findall(r'label="((?:[^"\\]|\\["\\])*)", shape=box\];$', tg.tree_graph(tree), re.M)
    shown = [re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&") for label in labels]
    assert shown[1:3] == [f"[{odd!r}]:Layer", f".weight={odd!r}"]
    assert len(set(map(len, tg.tree_summary(tree).splitlines()))) == 1


@pytest.mark.parametrize("view", VIEWS)
def test_a_deep_tree_is_shown_and_a_cycle_is_refused(view):
    tree = bottom = []
    for _ in range(300):
        tree = [tree, 1.5]
    assert len(re.findall(r"1\.5|float", view(tree))) == 300
    bottom.append(tg.freeze(tree))
    with pytest.raises(ValueError, match="cyclic"):
        view(tree)


def test_traced_leaves_print_their_types():
    assert "f64[2]" in tg.jit(lambda x: tg.tree_repr([x]))(np.ones(2))
