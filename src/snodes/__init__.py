"""Sparse spatial data structures, compiled for CPUs and GPUs.

The names listed here, and those that the modules among them list, are public. All else may change.
"""

from snodes import graph, math, profiler, sparse, types
from snodes.checkpoints.loading import load
from snodes.checkpoints.saving import save
from snodes.errors import (
    ArgumentError,
    BackendError,
    CaptureError,
    CheckpointError,
    CompilationError,
    KernelAssertionError,
    KernelIndexError,
    KernelNameError,
    KernelSyntaxError,
    KernelTypeError,
    LayoutError,
    NonFiniteError,
    NotOfferedError,
    OutOfMemoryError,
    OutOfRangeError,
    RunError,
    SnodesError,
)
from snodes.fields.activity import activate, append, deactivate, is_active, length, no_activate, rescale_index
from snodes.fields.bitpacking import BitpackedFields
from snodes.fields.declare import Layout, field
from snodes.fields.field import Field
from snodes.fields.nodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from snodes.frontend.compound import Struct, dataclass
from snodes.frontend.func import data_oriented, func, pyfunc
from snodes.frontend.loops import (
    assume_in_range,
    block_local,
    grouped,
    loop_config,
    loop_unique,
    ndrange,
    static,
)
from snodes.frontend.matrix import Matrix, Vector
from snodes.frontend.ops import (
    abs,
    acos,
    asin,
    atan2,
    atomic_add,
    atomic_and,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    one,
    pow,
    randn,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
    zero,
)
from snodes.frontend.source import template
from snodes.frontend.text import static_assert, static_print
from snodes.ir.small import bf16, f16
from snodes.ir.types import f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from snodes.math.decompositions import eig, polar_decompose, solve, svd, sym_eig
from snodes.plotting import plot
from snodes.runtime import forks as _forks  # noqa: F401  It registers itself.
from snodes.runtime.capture import capture
from snodes.runtime.kernel import kernel
from snodes.runtime.ndarray import Ndarray, ndarray
from snodes.runtime.session import Arch as _Arch
from snodes.runtime.session import init, reset, sync
from snodes.spatial.bins import Bins

__version__ = "0.1.0"

cpu, gpu, hip, cuda = _Arch
i, j, k, l = map(axes, range(4))  # noqa: E741
ij, ik, il, jk, jl, kl = axes(0, 1), axes(0, 2), axes(0, 3), axes(1, 2), axes(1, 3), axes(2, 3)
ijk, ijl, ikl, jkl, ijkl = axes(0, 1, 2), axes(0, 1, 3), axes(0, 2, 3), axes(1, 2, 3), axes(0, 1, 2, 3)

# Taichi's other spellings.
amdgpu, x64, arm64 = hip, cpu, cpu
float16, float32, float64, int8, int16, int32, int64 = f16, f32, f64, i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64
cache_read_only = block_local
TaichiCompilationError, TaichiSyntaxError, TaichiNameError = (
    CompilationError,
    KernelSyntaxError,
    KernelNameError,
)
TaichiTypeError, TaichiRuntimeError = KernelTypeError, RunError
TaichiRuntimeTypeError, TaichiAssertionError = ArgumentError, KernelAssertionError

# fmt: off
__all__ = [
    "init", "reset", "sync", "capture", "cpu", "gpu", "hip", "cuda",
    "f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u1", "u8", "u16", "u32", "u64", "types",
    "root", "FieldsBuilder", "SNode", "BitpackedFields", "axes", "i", "j", "k", "l",
    "ij", "ik", "il", "jk", "jl", "kl", "ijk", "ijl", "ikl", "jkl", "ijkl",
    "field", "Field", "Layout", "ndarray", "Ndarray", "Vector", "Matrix", "Struct", "dataclass", "sparse",
    "Bins", "save", "load", "plot",
    "is_active", "activate", "deactivate", "deactivate_all_snodes", "no_activate", "append", "length",
    "rescale_index",
    "kernel", "func", "pyfunc", "data_oriented", "template",
    "static", "static_assert", "static_print", "ndrange", "grouped", "loop_config",
    "block_local", "assume_in_range", "loop_unique",
    "cast", "bit_cast", "bit_shr", "select", "zero", "one", "abs", "min", "max", "pow", "raw_div",
    "raw_mod",
    "floor", "ceil", "round", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos",
    "atan2",
    "atomic_add", "atomic_sub", "atomic_mul", "atomic_min", "atomic_max", "atomic_and", "atomic_or",
    "atomic_xor",
    "random", "randn", "svd", "polar_decompose", "sym_eig", "eig", "solve", "math", "profiler", "graph",
    "SnodesError", "CompilationError", "KernelSyntaxError", "KernelNameError", "KernelTypeError",
    "KernelIndexError", "LayoutError", "RunError", "ArgumentError", "OutOfRangeError",
    "KernelAssertionError", "NonFiniteError",
    "OutOfMemoryError", "BackendError", "CaptureError", "CheckpointError", "NotOfferedError",
    "amdgpu", "x64", "arm64", "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint1", "uint8", "uint16", "uint32", "uint64", "cache_read_only",
    "TaichiCompilationError", "TaichiSyntaxError", "TaichiNameError", "TaichiTypeError",
    "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiAssertionError",
]
# fmt: on


def __getattr__(name: str) -> object:
    raise NotOfferedError.for_name("the module `snodes`", name)
