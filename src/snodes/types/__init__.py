"""Types for annotations and declarations."""

import importlib
from typing import Any

from snodes.errors import NotOfferedError
from snodes.frontend.compound import MatrixType, StructType
from snodes.frontend.packs import ArgPackType
from snodes.frontend.source import template
from snodes.ir.small import bf16, f16
from snodes.ir.types import DType, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from snodes.runtime.arguments import NdarrayType as ndarray
from snodes.types import quant

__all__ = [
    "argpack",
    "bf16",
    "f16",
    "f32",
    "f64",
    "float16",
    "float32",
    "float64",
    "i8",
    "i16",
    "i32",
    "i64",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_integral",
    "is_real",
    "is_signed",
    "is_tensor",
    "matrix",
    "ndarray",
    "quant",
    "ref",
    "struct",
    "template",
    "u1",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint1",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vector",
]  # fmt: skip
float16, float32, float64, int8, int16, int32, int64 = f16, f32, f64, i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64


def vector(n: int, dtype: Any = float) -> MatrixType:
    """The type of vectors with `n` entries. Calling it makes one."""
    return MatrixType(n, None, dtype)


def matrix(n: int, m: int, dtype: Any = float) -> MatrixType:
    """The type of `n` by `m` matrices. Calling it makes one."""
    return MatrixType(n, m, dtype)


def struct(**members: Any) -> StructType:
    """The type of structs with these members. Calling it makes one."""
    return StructType(members)


def argpack(**members: Any) -> ArgPackType:
    """Annotates several arguments that a kernel takes as one, ndarrays too. Calling it makes an `ArgPack`."""
    return ArgPackType(members)


def ref(tp: Any) -> template:
    """Annotates an argument of a `func` that stands for the caller's variable, as `template()` does."""
    return template()


def is_integral(dt: Any) -> bool:
    """Whether it is a type of integers or of bools."""
    return isinstance(dt, DType) and not dt.is_float


def is_real(dt: Any) -> bool:
    """Whether it is a type of floats."""
    return isinstance(dt, DType) and dt.is_float


def is_signed(dt: Any) -> bool:
    """Whether it is a type of integers that may be negative."""
    return isinstance(dt, DType) and dt.kind == "int"


def is_tensor(dt: Any) -> bool:
    """Whether it is a type of vectors or of matrices."""
    return isinstance(dt, MatrixType)


def __getattr__(name: str) -> object:
    if name in ("annotations", "compound_types", "ndarray_type", "primitive_types", "utils"):
        return importlib.import_module("snodes.compat.modules").OF_TYPES[name]
    raise NotOfferedError.for_name("the module `snodes.types`", name)
