import sys

import pytest

import tangens as tg
from tangens.compiler.meanwhile import importing_meanwhile


def test_the_import_happens_while_compiling_and_on_the_callers_thread(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text("import threading\nthread = threading.current_thread()")
    monkeypatch.syspath_prepend(tmp_path)
    with importing_meanwhile("slow"):
        assert tg.jit(lambda x: x * 123.25)(2.0) == 246.5
    slow = sys.modules.pop("slow")
    assert slow.thread is slow.threading.current_thread()


def test_a_failed_import_leaves_the_function_usable():
    function = tg.jit(lambda x: x * 321.25)
    with pytest.raises(ModuleNotFoundError), importing_meanwhile("tangens.absent"):
        function(2.0)
    assert function(2.0) == 642.5
