"""From a graph of arrays to a kernel. Nothing here depends on the SIMD width or threads."""
