"""`jit`: from a graph, through a kernel of scalar loops and LLVM text, to machine code."""
