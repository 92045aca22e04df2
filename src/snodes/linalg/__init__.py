"""Solvers of linear equations whose unknowns are the cells of a field. None of them stores a matrix."""

from snodes.errors import NotOfferedError
from snodes.linalg.krylov import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from snodes.linalg.poisson import Poisson, Progress

__all__ = ["LinearOperator", "MatrixFreeBICGSTAB", "MatrixFreeCG", "Poisson", "Progress"]


def __getattr__(name: str) -> object:
    if name in ("ti", "sqrt", "TaichiRuntimeError", "TaichiTypeError"):
        raise NotOfferedError(f"`linalg.{name}` is only an import of Taichi's; take it from the top module")
    raise NotOfferedError.for_name("the module `snodes.linalg`", name)
