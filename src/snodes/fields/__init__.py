"""Fields and nodes as users hold them, from Python and from kernels."""
