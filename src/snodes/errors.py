"""Every exception that snodes raises, and the source positions that they quote."""

import linecache
from typing import NamedTuple

_NOT_OFFERED = {
    "autodiff": "ad Tape grad dual lazy_grad lazy_dual stop_grad",
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "sparse matrices": "linalg sparse_matrix_builder",
    "windows": "GUI ui tools hex_to_rgb rgb_to_hex",
    "textures": "Texture texture rw_texture Format",
    "ahead-of-time modules": "aot ArgPack argpack",
    "graphics back ends": "vulkan metal opengl gles dx11 dx12",
    "access to threads and addresses": "simt global_thread_idx get_addr",
    "functions that are not inlined": "real_func experimental ref",
    "copies to and from frameworks (use DLPack or `from_numpy`)": "to_torch from_torch to_paddle from_paddle",
    "these helpers": "algorithms frexp set_logging_level is_logging_effective TRACE DEBUG INFO WARN ERROR",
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


class LayoutError(CompilationError, ValueError, RuntimeError):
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


class RunError(SnodesError, RuntimeError):
    """Something went wrong while a kernel ran, or while data moved."""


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


class CheckpointError(RunError, ValueError):
    """A file is not a whole checkpoint, or does not fit the fields."""


class BackendError(RunError):
    """A back end is missing, or its driver failed."""


class MissingExtraError(SnodesError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, package: str, extra: str) -> None:
        super().__init__(
            f"{package} is not installed. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of snodes.'
        )
