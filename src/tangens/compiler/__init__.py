"""`jit`: from a graph, through a kernel of scalar loops and LLVM text, to machine code."""

from tangens.compiler.entry import run_compiled
from tangens.control import execution

execution.run_compiled = run_compiled
