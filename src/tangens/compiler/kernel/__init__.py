"""The kernel: scalar operations on buffers, in structured loops and branches."""
