"""The back end for NVIDIA GPUs: a kernel cut into stages, their PTX, and their launch by CuPy."""
