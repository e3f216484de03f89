import copy
import inspect
import pickle
import subprocess
import sys
from typing import ClassVar

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp


@tg.leafwise
@tg.autoinit
class Tree(tg.TreeClass):
    a: int = 1
    b: float = 2.0
    c: np.ndarray = np.array([3.0, 4.0, 5.0], dtype=np.float32)


@tg.autoinit
class Counted(Tree):
    limit: ClassVar[int] = 9
    b: float = 7.0
    log: list = tg.field(default_factory=list, repr=False)
    size: int = tg.field(default=1, kw_only=True, on_setattr=[lambda x: x + 1], on_getattr=[str])
    total: float = tg.field(init=False)

    def __post_init__(self):
        self.total = self.a + self.b


def test_the_printed_forms():
    tree = Tree()
    assert repr(tree) == "Tree(a=1, b=2.0, c=f32[3](μ=4.00, σ=0.82, ∈[3.00,5.00]))"  # noqa: RUF001
    frozen = tg.tree_mask(tree, tg.tree_map(lambda x: isinstance(x, int), tree))
    assert str(frozen) == str(tree.at["a"].apply(tg.freeze)) == "Tree(a=#1, b=2.0, c=[3. 4. 5.])"
    assert str(tg.tree_map(lambda x: x + 100, frozen)) == "Tree(a=#1, b=102.0, c=[103. 104. 105.])"


def test_it_is_immutable_once_made():
    class Nested(Tree):
        def __init__(self):
            super().__init__()
            self.d = 4

    for change in (lambda x: setattr(x, "d", 5), lambda x: delattr(x, "a")):
        with pytest.raises(AttributeError, match=r"immutable \(test_classes.py"):
            change(Nested())


def test_it_compares_copies_and_pickles_without_converting_again():
    tree = Counted(size=5)
    for other in (copy.copy(tree), copy.deepcopy(tree), pickle.loads(pickle.dumps(tree))):
        assert (other, hash(other), other.size) == (tree, hash(tree), "6")
    assert tree != Counted(size=6)
    assert tree != Tree()
    assert copy.deepcopy(tree).c is not tree.c


def test_fields_and_inheritance():
    assert [x.name for x in tg.fields(Counted)] == ["a", "b", "c", "log", "size", "total"]
    assert list(inspect.signature(Counted).parameters) == ["a", "b", "c", "log", "size"]
    assert Counted(2).total == 9
    assert "log" not in repr(Counted())
    assert tg.tree_leaves(Counted())[3] == 2


def test_defaults_are_not_shared():
    first = Counted()
    first.c[0] = 0
    first.log.append(1)
    assert (Counted().c[0], Counted().log) == (3, [])


def test_every_kind_of_parameter():
    @tg.autoinit
    class Kinds(tg.TreeClass):
        first: int = tg.field(kind="POS_ONLY")
        rest: tuple = tg.field(kind="VAR_POS")
        _hidden: int = tg.field(alias="self", kw_only=True)
        options: dict = tg.field(kind="VAR_KW")

    assert str(Kinds(1, 2, self=3, x=4)) == "Kinds(first=1, rest=(2,), _hidden=3, options={'x': 4})"
    assert str(Kinds(1, self=3)) == "Kinds(first=1, rest=(), _hidden=3, options={})"


def test_mistakes_in_declaring_and_calling():
    with pytest.raises(TypeError, match="unexpected keyword argument 'z'"):
        Tree(z=1)
    with pytest.raises(TypeError, match="non-default argument"):
        tg.autoinit(type("Late", (Tree,), {"__annotations__": {"d": int}}))
    with pytest.raises(TypeError, match="__init__ of its own"):
        tg.autoinit(Tree)
    with pytest.raises(ValueError, match="two defaults"):
        tg.field(default=1, factory=list)
    with pytest.raises(TypeError) as raised:
        Counted(size="a")
    assert "'size'" in raised.value.__notes__[0]


def test_a_model_under_transformations():
    class Layer(tg.TreeClass):
        def __init__(self, weight):
            self.weight, self.activation, self.name = weight, tnp.square, "layer"

        @tg.jit
        def __call__(self, x):
            return self.activation(self.weight * x)

    assert Layer(2.0)(3.0) == 36
    assert tg.vmap(lambda layer: layer(3.0))(Layer(np.array([1.0, 2.0]))).tolist() == [9, 36]
    assert tg.grad(lambda layer: tg.tree_unmask(layer)(3.0))(tg.tree_mask(Layer(2.0))).weight == 36
    with pytest.raises(TypeError, match=r"args\[0\]\.activation"):
        tg.grad(lambda layer: layer(3.0))(Layer(2.0))


def test_leafwise_arithmetic():
    tree, c = Tree(), Tree().c
    assert 2 * tree - tree / 2 == Tree(1.5, 3.0, 1.5 * c)
    assert 10 - abs(-tree) == Tree(9, 8.0, 10 - c)
    assert (tree > 3) == Tree(False, False, c > 3)
    assert (np.float32(2) * tree).b == tg.jit(lambda x: x * tree)(2.0).b == 4
    assert (tg.tree_mask(tree) + 1).a == tg.freeze(1)
    with pytest.raises(TypeError):
        tree + [1, 2, 3]  # noqa: RUF005


def test_bcmap_maps_trees_and_shares_the_rest():
    tree = Tree()
    assert tg.bcmap(np.where)(tree > 3, 0, tree) == Tree(1, 2.0, np.float32([3, 0, 0]))
    assert tg.bcmap(np.sum)(a=[np.ones((2, 3))], axis=(0, 1)) == [6]
    assert tg.bcmap(max)(1, 2) == 2


def test_partial_is_a_tree():
    class Scale(tg.TreeClass):
        def __init__(self, by):
            self.by = by

        def __call__(self, x, y, shift):
            return self.by * x / y + shift

    function = tg.Partial(Scale(2.0), ..., 4.0, shift=1.0)
    assert tg.tree_leaves(tg.jit(tg.grad(lambda f: f(8.0)))(function)) == [2, -1, 1]
    assert pickle.loads(pickle.dumps(tg.Partial(pow, ..., 2)))(3) == 9
    apply = tg.jit(lambda f: f(2.0))
    assert [apply(tg.Partial(f, 3.0)) for f in (tnp.add, tnp.multiply)] == [5, 6]


def test_every_name_is_there_and_importing_loads_no_model():
    script = "import sys, tangens; print([x for x in sys.modules if 'models' in x or 'llvm' in x])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    lazy = {x for x in tg.__all__ if "models" in getattr(getattr(tg, x), "__module__", "")}
    assert all(getattr(tg, name).__doc__ for name in lazy)
    assert {"TreeClass", "save", "tree_mask"} <= lazy <= set(dir(tg))
