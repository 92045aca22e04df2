"""Sparse spatial data structures, compiled for CPUs and GPUs."""

from snodes import types
from snodes.errors import SnodesError
from snodes.fields.activity import activate, append, deactivate, is_active, length, no_activate, rescale_index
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
from snodes.frontend.ops import *
from snodes.frontend.source import template
from snodes.frontend.text import static_assert, static_print
from snodes.ir.types import f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from snodes.maths.decompositions import polar_decompose, solve, svd, sym_eig
from snodes.runtime.kernel import kernel
from snodes.runtime.ndarray import ndarray
from snodes.runtime.session import Arch, init, reset, sync
from snodes.spatial.bins import Bins

cpu, gpu, hip, cuda = Arch
amdgpu = hip
i, j, k, l = map(axes, range(4))
ij, ik, il, jk, jl, kl = axes(0, 1), axes(0, 2), axes(0, 3), axes(1, 2), axes(1, 3), axes(2, 3)
ijk, ijl, ikl, jkl, ijkl = axes(0, 1, 2), axes(0, 1, 3), axes(0, 2, 3), axes(1, 2, 3), axes(0, 1, 2, 3)
