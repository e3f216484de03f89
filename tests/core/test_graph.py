import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp
from tangens.core.graph import Graph, Node
from tangens.core.types import FLOAT32, Type
from tangens.core.verify import verify


def names(graph):
    return [node.primitive.name for node in graph.walk()]


def test_equal_work_is_shared():
    assert names(tg.trace(lambda x: tnp.sin(x) + tnp.sin(x))(1.0)) == ["sin", "add"]


def test_constants_are_told_apart_by_their_bits():
    assert tg.trace(lambda x: x * 0.0)(1.0) != tg.trace(lambda x: x * -0.0)(1.0)
    assert tg.trace(lambda x: x * np.nan)(1.0) == tg.trace(lambda x: x * np.nan)(2.0)


def test_a_high_derivative_stays_small():
    function = lambda x: tnp.sin(tnp.sin(x)) / x
    for _ in range(5):
        function = tg.grad(function)
    assert len(tg.trace(function)(1.0).nodes) < 500


def test_nodes_keep_the_users_line():
    (node,) = tg.trace(lambda x: -x)(1.0).nodes
    assert node.line.file == __file__


def test_bodies_print_under_their_node():
    text = str(tg.trace(lambda x, p: tg.cond(p, tnp.exp, tnp.negative, x))(1.0, True))
    assert text.splitlines()[2:6] == [
        "  v3: (f64[]) = branch(v2, v0)",
        "    graph(v4: f64[]):",
        "      v5: f64[] = negative(v4)",
        "      return v5",
    ]


def test_a_long_chain_needs_no_deep_stack():
    def chain(x):
        for _ in iter(range(5000)):  # A loop over an iterator is unrolled.
            x = x + 1
        return x

    assert len(tg.trace(chain)(0.0).nodes) == 5001
    assert tg.value_and_grad(chain)(0.0) == (5000, 1)
    assert tg.jit(chain)(np.zeros(40))[7] == 5000


def test_what_depends_on_constants_alone_is_known():
    def function(x):
        steps = tnp.prod(tnp.array(x.shape))
        return sum(x.ravel()[i] for i in range(steps)) if tnp.exp(1.0) > 2 else 0

    assert tg.jit(function)(np.ones((2, 3))) == 6


def test_the_verifier_finds_an_open_body_and_a_wrong_type():
    graph = tg.trace(lambda x, y: x + y)(1.0, 2.0)
    verify(graph)
    with pytest.raises(AssertionError, match="undefined"):
        verify(Graph(graph.parameters[:1], graph.nodes, graph.outputs))
    wrong = Node(graph.nodes[0].primitive, graph.parameters, {}, Type((), FLOAT32))
    with pytest.raises(AssertionError, match="should be of type f64"):
        verify(Graph(graph.parameters, [wrong], [wrong]))
