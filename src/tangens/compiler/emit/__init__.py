"""From a kernel to LLVM text. Nothing here knows of arrays."""
