"""Sparse spatial data structures, compiled for CPUs and GPUs.

The names listed here, and those that the modules among them list, are public. All else may change.

| Constants | Meaning |
|---|---|
| `cpu`, `hip`, `cuda`, `gpu` | Back ends for `init`: the host, an AMD GPU, an NVIDIA one, and either |
| `x64`, `x86_64`, `arm64`, `amdgpu` | Other names for `cpu`, and for `hip` |
| `vulkan`, `metal`, `opengl`, `gles`, `dx11`, `dx12` | The best back end that is present |
| `i`, `j`, `k`, `l` | The axes 0 to 3, along which a node divides |
| `ij`, `ik`, `il`, `jk`, `jl`, `kl`, `ijk`, `ijl`, `ikl`, `jkl`, `ijkl` | Several axes at once |
| `TRACE`, `DEBUG`, `INFO`, `WARN`, `ERROR`, `CRITICAL` | Levels for `set_logging_level`, from the lowest |
"""

import importlib as _importlib
from typing import Any as _Any

from snodes import graph, math, profiler, sparse, types
from snodes.checkpoints.loading import load
from snodes.checkpoints.saving import save
from snodes.compat.classes import (
    MatrixField,
    MatrixNdarray,
    ScalarField,
    ScalarNdarray,
    StructField,
    VectorNdarray,
)
from snodes.errors import (
    ArgumentError,
    BackendError,
    CaptureError,
    CheckpointError,
    CompilationError,
    GradientError,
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
from snodes.fields.activity import (
    activate,
    append,
    deactivate,
    is_active,
    length,
    no_activate,
    rescale_index,
    stop_grad,
)
from snodes.fields.bitpacking import BitpackedFields
from snodes.fields.declare import Layout, field
from snodes.fields.field import Field
from snodes.fields.nodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from snodes.frontend.compound import Struct, dataclass
from snodes.frontend.func import data_oriented, func, pyfunc, real_func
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
    frexp,
    log,
    logical_and,
    logical_not,
    logical_or,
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
from snodes.frontend.packs import ArgPack
from snodes.frontend.source import template
from snodes.frontend.text import static_assert, static_print
from snodes.ir.small import bf16, f16
from snodes.ir.types import f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from snodes.math.decompositions import eig, polar_decompose, solve, svd, sym_eig
from snodes.plotting import plot
from snodes.runtime import forks as _forks  # noqa: F401  It registers itself.
from snodes.runtime.capture import capture
from snodes.runtime.kernel import kernel
from snodes.runtime.logs import (
    CRITICAL,
    DEBUG,
    ERROR,
    INFO,
    TRACE,
    WARN,
    is_logging_effective,
    set_logging_level,
)
from snodes.runtime.ndarray import Ndarray, ndarray
from snodes.runtime.session import GRAPHICS as _GRAPHICS
from snodes.runtime.session import Arch as _Arch
from snodes.runtime.session import init, reset, sync
from snodes.spatial.bins import Bins
from snodes.spatial.rays import ray
from snodes.spatial.sampling import sample, sample_gradient
from snodes.types import (
    argpack,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    ref,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)

__version__ = "0.1.0"

cpu, gpu, hip, cuda = _Arch
i, j, k, l = map(axes, range(4))  # noqa: E741
ij, ik, il, jk, jl, kl = axes(0, 1), axes(0, 2), axes(0, 3), axes(1, 2), axes(1, 3), axes(2, 3)
ijk, ijl, ikl, jkl, ijkl = axes(0, 1, 2), axes(0, 1, 3), axes(0, 2, 3), axes(1, 2, 3), axes(0, 1, 2, 3)

# Taichi's other spellings.
amdgpu, x64, x86_64, arm64 = hip, cpu, cpu, cpu
vulkan, metal, opengl, gles, dx11, dx12 = _GRAPHICS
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
    "sample", "sample_gradient", "ray", "linalg", "Bins", "save", "load", "plot",
    "is_active", "activate", "deactivate", "deactivate_all_snodes", "no_activate", "append", "length",
    "rescale_index", "stop_grad", "ad", "GradientError",
    "kernel", "func", "pyfunc", "real_func", "ref", "argpack", "ArgPack", "data_oriented", "template",
    "static", "static_assert", "static_print", "ndrange", "grouped", "loop_config",
    "block_local", "assume_in_range", "loop_unique",
    "cast", "bit_cast", "bit_shr", "select", "zero", "one", "abs", "min", "max", "pow", "raw_div",
    "raw_mod",
    "floor", "ceil", "round", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos",
    "atan2", "frexp", "logical_and", "logical_or", "logical_not",
    "atomic_add", "atomic_sub", "atomic_mul", "atomic_min", "atomic_max", "atomic_and", "atomic_or",
    "atomic_xor",
    "random", "randn", "svd", "polar_decompose", "sym_eig", "eig", "solve", "math", "profiler", "graph",
    "algorithms", "GUI", "ui", "tools", "hex_to_rgb", "rgb_to_hex",
    "set_logging_level", "is_logging_effective", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "CRITICAL",
    "SnodesError", "CompilationError", "KernelSyntaxError", "KernelNameError", "KernelTypeError",
    "KernelIndexError", "LayoutError", "RunError", "ArgumentError", "OutOfRangeError",
    "KernelAssertionError", "NonFiniteError",
    "OutOfMemoryError", "BackendError", "CaptureError", "CheckpointError", "NotOfferedError",
    "amdgpu", "x64", "arm64", "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint1", "uint8", "uint16", "uint32", "uint64", "cache_read_only",
    "x86_64", "vulkan", "metal", "opengl", "gles", "dx11", "dx12",
    "ScalarField", "MatrixField", "StructField", "ScalarNdarray", "VectorNdarray", "MatrixNdarray",
    "TaichiCompilationError", "TaichiSyntaxError", "TaichiNameError", "TaichiTypeError",
    "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiAssertionError",
]
# fmt: on


_HOMES = {
    "GUI": "ui.gui",
    **dict.fromkeys(["hex_to_rgb", "rgb_to_hex"], "ui.colours"),
    **dict.fromkeys(["lang", "_lib", "experimental", "cfg"], "compat.modules"),
}


def __getattr__(name: str) -> _Any:
    """What is written in kernels, or is seldom needed, is imported when it is first used."""
    if name in ("algorithms", "ui", "tools", "linalg", "volumes", "ad"):
        return _importlib.import_module(f"snodes.{name}")
    if name in _HOMES:
        return getattr(_importlib.import_module(f"snodes.{_HOMES[name]}"), name)
    raise NotOfferedError.for_name("the module `snodes`", name)
