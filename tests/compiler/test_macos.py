"""All that a process compiles also compiles for macOS, and calls only what that system has."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import mmap
del mmap.MADV_HUGEPAGE
import llvmlite.binding as llvm, numpy as np, tangens as tg
from tangens.compiler.native import target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
mac, load, own = target.Target("apple-m1", "", None, "arm64-apple-darwin"), target.load, set()

def load_for_both(text, _, exports, imports, optimize=True):
    host = target.current_target()
    machine, module = target._prepared(text, mac, optimize)
    assert machine.emit_object(module).startswith(bytes.fromhex("cffaedfe0c"))
    print(*(x.name for x in module.functions if x.is_declaration and x.name not in imports))
    return load(text, host, exports, imports, optimize)

# Without x86's features, the text has none of its attributes.
target.load, target._host = load_for_both, lambda: ("generic", "")
from tangens.compiler.native import functions
tg.jit(tg.grad(lambda x: np.sum(np.sin(x @ x))))(np.ones((600, 600)))
for name in ("Catch", "same_bytes"):
    functions.address_of(f"tangens_{name}")
"""
IN_LIBSYSTEM = {"clock_gettime", "cos", "free", "malloc", "realloc", "sched_yield"}
IN_LIBSYSTEM |= {"memcmp", "memcpy", "memmove", "memset"}


@pytest.mark.skipif(sys.platform != "linux", reason="it starts from Linux's text")
def test_the_runtime_and_a_kernel_compile_and_resolve():
    variables = os.environ | {"TANGENS_NUM_THREADS": "2"}
    names = subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, text=True)
    outside = {x for x in names.split() if not x.lstrip("_").startswith(("llvm.", "Py"))}
    assert outside and outside <= IN_LIBSYSTEM
