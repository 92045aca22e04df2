"""Decompositions and solvers for small matrices, for kernels and for Python."""
