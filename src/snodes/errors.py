"""Every exception that snodes raises, and the source positions that they quote."""

import functools
import linecache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

_NOT_OFFERED = {
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "sparse matrices": """sparse_matrix_builder SparseMatrix SparseMatrixBuilder SparseSolver SparseCG
        sparse_matrix sparse_solver sparse_cg matrixfree_cg""",
    "textures": "Texture texture rw_texture texture_type Format",
    "ahead-of-time modules": "aot DeviceCapability extension",
    "access to threads and addresses": "simt global_thread_idx get_addr",
    "copies to and from Paddle (use DLPack or `from_numpy`)": "to_paddle from_paddle",
    "a window's own buffer (use `get_image`)": "img",
    "hardware counters": """CuptiMetric collect_kernel_profiler_metrics get_predefined_cupti_metrics
        set_kernel_profiler_metrics set_kernel_profiler_toolkit kernel_metrics""",
    "this part of the profiler (`print_kernel_profiler_info` has the compile times)": """scoped_profiler
        print_scoped_profiler_info clear_scoped_profiler_info kernel_profiler memory_profiler""",
    "Taichi's internals": """acc_dimensions arr bit_struct_type_builder bounds check_matched diagnose
        dimensions fields from_kernel_struct_ret from_taichi_object get_ptr get_type grouped host_accessor
        host_accessors impl layout ptr ptr_removed set_argpack_struct_args set_kernel_struct_args tensor_type
        vars canvas cook_image core get_bool_environ key_pressed print_header sanity_check
        is_host_access corresponding_numpy_types ply_supported_types type_map face_indices face_channels
        face_data face_data_type num_face_channels vertex_channels vertex_data vertex_data_type
        num_vertex_channels""",
}


class Span(NamedTuple):
    """A stretch of a user's source. Columns count UTF-8 bytes, as `ast` does."""

    file: str
    function: str
    line: int
    column: int
    end_column: int | None

    def text(self) -> str:
        line = linecache.getline(self.file, self.line).encode()
        return line[self.column : self.end_column].decode(errors="ignore").strip()

    def quote(self) -> str:
        """The file, the line's text, and carets under the stretch."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).rstrip()
        if not text:
            return heading
        raw = text.encode()
        indent = len(text) - len(text.lstrip())
        start = len(raw[: self.column].decode(errors="ignore"))
        width = len(raw[self.column : self.end_column].decode(errors="ignore"))
        return f"{heading}\n    {text[indent:]}\n    {' ' * (start - indent)}{'^' * max(width, 1)}"


class SnodesError(Exception):
    """The base of every exception that snodes raises."""

    def _also(self, *kinds: type[Exception]) -> Self:
        """The same error, for handlers of these classes too. Taichi raises them for this mistake."""
        error: Self = _blended(type(self), kinds, self.args)
        return error


@functools.cache
def _blend(kind: type, others: tuple[type, ...]) -> type:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _blended, (kind, others, error.args), vars(error)

    return type(kind.__name__, (kind, *others), {"__module__": kind.__module__, "__reduce__": reduce})


def _blended(kind: type, others: tuple[type, ...], args: tuple[Any, ...]) -> Any:
    return _blend(kind, tuple(each for each in others if not issubclass(kind, each)))(*args)


class RunError(SnodesError, RuntimeError):
    """Something went wrong while a kernel ran, or while data moved."""


class CompilationError(SnodesError):
    """A kernel or a declaration cannot be compiled."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.spans: list[Span] = []
        """Where it happened: the kernel's line first, then each `func` that it called."""

    def __str__(self) -> str:
        return "\n".join([self.message, *(span.quote() for span in self.spans)])


class KernelSyntaxError(CompilationError, SyntaxError):
    """Python that the kernel language does not have."""

    msg = property(str, lambda self, text: None)  # What a traceback prints.


class KernelNameError(CompilationError, NameError):
    """A name that is not defined."""


class KernelTypeError(CompilationError, TypeError):
    """An operand or a shape that does not fit."""


class KernelIndexError(CompilationError, IndexError):
    """The wrong number of indices, or a constant index outside a vector or a matrix."""


class LayoutError(CompilationError, RunError, ValueError):
    """A bad declaration, or the use of a field that is unplaced or destroyed."""


class NotOfferedError(CompilationError, NotImplementedError, AttributeError):
    """A part of Taichi that snodes does not have."""

    @classmethod
    def for_name(cls, owner: str, name: str) -> AttributeError:
        """The error for a missing attribute."""
        for feature, names in _NOT_OFFERED.items():
            if name in names.split():
                return cls(f"snodes does not offer {feature}, so it has no `{name}`")
        return AttributeError(f"{owner} has no attribute {name!r}")


class Withholding:
    """A class that has only some of the attributes that Taichi's has, and says so."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise NotOfferedError.for_name(f"this `{type(self).__name__}`", name)


class ArgumentError(RunError, TypeError, ValueError):
    """A call got a value that it cannot use."""


class OutOfRangeError(RunError, IndexError):
    """An index outside a field, an append to a full list, or a pop from an empty one."""


class KernelAssertionError(RunError, AssertionError):
    """An `assert` in a kernel failed."""


class NonFiniteError(RunError, FloatingPointError):
    """Under `init(non_finite="error")`, a kernel stored a NaN or an infinity, or made an index of one."""


class OutOfMemoryError(RunError, MemoryError):
    """The device, or `memory_limit`, has no room."""


class CaptureError(RunError):
    """A step that was given to `capture` cannot be replayed."""


class GradientError(RunError):
    """A derivative cannot be found, or fails `ad.check`."""


class CheckpointError(RunError, ValueError):
    """A file is not a whole checkpoint, or does not fit the fields."""


class BackendError(RunError):
    """A back end is missing, or its driver failed."""


class MissingExtraError(SnodesError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, package: str, extra: str) -> None:
        other = f', or `pip install ".[{extra}]"` in a clone of snodes' * bool(extra)
        super().__init__(f"{package} is not installed. Run `pip install {package}`{other}.")
