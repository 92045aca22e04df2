"""Types for annotations and declarations."""

from typing import Any

from snodes.errors import NotOfferedError
from snodes.frontend.compound import MatrixType, StructType
from snodes.frontend.source import template
from snodes.ir.small import bf16, f16
from snodes.ir.types import f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from snodes.runtime.arguments import NdarrayType as ndarray
from snodes.types import quant

__all__ = [
    "bf16", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "matrix", "ndarray", "quant", "struct",
    "template", "u1", "u8", "u16", "u32", "u64", "vector",
]  # fmt: skip


def vector(n: int, dtype: Any = float) -> MatrixType:
    """The type of vectors with `n` entries. Calling it makes one."""
    return MatrixType(n, None, dtype)


def matrix(n: int, m: int, dtype: Any = float) -> MatrixType:
    """The type of `n` by `m` matrices. Calling it makes one."""
    return MatrixType(n, m, dtype)


def struct(**members: Any) -> StructType:
    """The type of structs with these members. Calling it makes one."""
    return StructType(members)


def __getattr__(name: str) -> object:
    raise NotOfferedError.for_name("the module `snodes.types`", name)
