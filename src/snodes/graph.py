"""Taichi's compute graphs: a list of kernel calls with named arguments, which runs as one."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import ArgumentError, KernelSyntaxError, KernelTypeError, LayoutError, NotOfferedError
from snodes.frontend.compound import MatrixType, Type, as_type, leaves
from snodes.frontend.guards import fingerprint
from snodes.frontend.source import is_template
from snodes.frontend.warn import warn
from snodes.frontend.wholes import is_compound
from snodes.ir.builder import building
from snodes.ir.types import DType
from snodes.ir.values import NUMBERS
from snodes.runtime.arguments import NdarrayType
from snodes.runtime.capture import Recording
from snodes.runtime.compiled import Compiled
from snodes.runtime.device import Device
from snodes.runtime.kernel import Kernel
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.session import LOCK, session

__all__ = ["Arg", "ArgKind", "Graph", "GraphBuilder"]

_MOST_SETS = 8
"""Of arguments, that a graph remembers."""


class ArgKind(enum.Enum):
    """What an `Arg` stands for. `MATRIX` covers vectors, and the textures are not offered."""

    SCALAR, MATRIX, NDARRAY, TEXTURE, RWTEXTURE = range(5)


def _form(kind: Type) -> tuple[DType, tuple[int, ...]]:
    return leaves(kind)[0], getattr(kind, "shape", ())


def _value_key(given: Any) -> Any:
    """What cannot be compared by value equals nothing else, and so is never replayed."""
    if isinstance(given, NUMBERS) or is_compound(given):
        return fingerprint(given, [])
    if isinstance(given, np.ndarray):
        return given.dtype, _value_key(given.tolist())
    return tuple(map(_value_key, given)) if isinstance(given, list | tuple) else object()


class Arg:
    """An argument that `Graph.run` is given by name. An ndarray also needs `ndim`, its number of axes."""

    def __init__(
        self,
        tag: ArgKind,
        name: str,
        dtype: Any = None,
        ndim: int | None = None,
        field_dim: int | None = None,
        **others: Any,
    ) -> None:
        if tag in (ArgKind.TEXTURE, ArgKind.RWTEXTURE):
            raise NotOfferedError("snodes does not offer textures, so a graph cannot take one")
        if not isinstance(tag, ArgKind) or not isinstance(name, str) or dtype is None:
            raise ArgumentError("an `Arg` needs an `ArgKind`, a name and a `dtype`")
        for other in others:
            advice = "; give a vector or a matrix type as the `dtype`" * (other == "element_shape")
            raise ArgumentError(f"an `Arg` takes no `{other}`{advice}")
        if ndim is not None and field_dim is not None:
            raise ArgumentError("`field_dim` is an old name for `ndim`; give only one")
        self.tag, self.name, self.ndim = tag, name, field_dim if ndim is None else ndim
        if not (
            isinstance(self.ndim, int) and self.ndim >= 0 if tag is ArgKind.NDARRAY else self.ndim is None
        ):
            raise ArgumentError(f"`{name}`: an ndarray, and nothing else, needs a whole number as its `ndim`")
        self._type = as_type(dtype)
        allowed = {ArgKind.SCALAR: (DType,), ArgKind.MATRIX: (MatrixType,)}.get(tag, (DType, MatrixType))
        if not isinstance(self._type, allowed):
            raise ArgumentError(f"`{name}` is of the kind {tag.name}, so its `dtype` cannot be {self._type}")
        self._form = (*_form(self._type), self.ndim)

    def __repr__(self) -> str:
        what = self._type if self.ndim is None else f"an ndarray of {self._type} with `ndim={self.ndim}`"
        return f"`{self.name}` ({what})"

    def _check_against(self, annotation: Any, where: str) -> None:
        annotation = NdarrayType() if annotation is NdarrayType else annotation
        if is_template(annotation):
            raise KernelTypeError(f"{where} is a template, so `dispatch` takes its value, not an `Arg`")
        if isinstance(annotation, NdarrayType):
            fits = self.ndim is not None and annotation.ndim in (None, self.ndim)
            fits = fits and (annotation.dtype is None or _form(as_type(annotation.dtype)) == self._form[:2])
        else:
            kind = as_type(annotation)
            fits = isinstance(kind, DType | MatrixType) and (*_form(kind), None) == self._form
        if not fits:
            error = LayoutError if self.tag is ArgKind.MATRIX else KernelTypeError  # As Taichi's are caught.
            raise error(f"{self} does not fit the annotation of {where}")

    def _key(self, given: Any) -> Any:
        """Equal for values that give the same launches."""
        if self.ndim is None:
            return _value_key(given)
        if (
            not isinstance(given, Ndarray)
            or (given.dtype, given.element_shape, len(given.shape)) != self._form
        ):
            what = repr(given) if isinstance(given, Ndarray) else type(given).__name__
            raise ArgumentError(f"{self} cannot take {what}")
        return id(given), given.shape


class _Dispatch(NamedTuple):
    kernel: Kernel
    given: tuple[Any, ...]
    """An `Arg` for each argument, or the value of a template."""


class _Sequence:
    def __init__(self, arguments: dict[str, Arg]) -> None:
        self._arguments = arguments
        self._parts: list[_Dispatch | _Sequence] = []

    def dispatch(self, kernel_fn: Any, *args: Any) -> None:
        """Adds a call. Each argument is an `Arg`, or for a template its value, such as a field."""
        if isinstance(kernel_fn, MethodType):
            kernel_fn, args = (
                getattr(kernel_fn.__func__, "kernel", kernel_fn.__func__),
                (kernel_fn.__self__, *args),
            )
        if not isinstance(kernel_fn, Kernel):
            raise ArgumentError(f"`dispatch` takes a kernel, not {kernel_fn!r}")
        session()  # It decides what `int` and `float` mean.
        source = kernel_fn._source
        names = list(source.signature.parameters)
        if len(args) > len(names):
            warn(
                f"`{source.name}` takes {len(names)} arguments, so the rest of these {len(args)} are ignored"
            )
        given = tuple(source.bind(args[: len(names)], {}).values())
        for name, each in zip(names, args, strict=False):
            annotation, where = source.annotation(name), f"the argument `{name}` of `{source.name}`"
            if annotation is None:  # It is `self`, or else the call reports it.
                continue
            if isinstance(each, Arg):
                each._check_against(annotation, where)
                if (first := self._arguments.setdefault(each.name, each))._form != each._form:
                    raise LayoutError(f"a graph cannot have both {first} and {each}")
            elif not is_template(annotation):
                raise KernelTypeError(f"{where} needs an `Arg`, not {each!r}")
        self._parts.append(_Dispatch(kernel_fn, given))

    def _dispatches(self) -> list[_Dispatch]:
        return [
            x for part in self._parts for x in (part._dispatches() if isinstance(part, _Sequence) else [part])
        ]


class GraphBuilder:
    """Collects kernel calls, in the order in which they will run."""

    def __init__(self) -> None:
        self._arguments: dict[str, Arg] = {}
        self._whole = _Sequence(self._arguments)

    def dispatch(self, kernel_fn: Any, *args: Any) -> None:
        """Adds a call. Each argument is an `Arg`, or for a template its value, such as a field."""
        self._whole.dispatch(kernel_fn, *args)

    def create_sequential(self) -> _Sequence:
        """An empty sequence of calls, with a `dispatch` of its own."""
        return _Sequence(self._arguments)

    def append(self, node: _Sequence) -> None:
        """Adds a sequence, with all the calls that it has at `compile`. It may be added many times."""
        if not isinstance(node, _Sequence):
            raise ArgumentError(f"`append` takes what `create_sequential` gives, not {node!r}")
        self._whole._parts.append(node)

    def compile(self) -> Graph:
        """The graph of the calls so far."""
        return Graph(self._whole._dispatches())


def _can_change(given: Any) -> bool:
    """Whether it is a template that kernels tell apart by what it holds."""
    return isinstance(given, list | tuple) or is_compound(given)


class Graph:
    """What `GraphBuilder.compile` gives."""

    def __init__(self, dispatches: Sequence[_Dispatch]) -> None:
        self._dispatches = dispatches
        found = {(x.name, x._form): x for each in dispatches for x in each.given if isinstance(x, Arg)}
        self._arguments = list(found.values())
        self._mutable = [x for each in dispatches for x in each.given if _can_change(x)]
        self._templates: Any = None
        self._device: Device | None = None
        self._compiled: dict[int, Compiled] = {}
        """By a dispatch's position. Its `Arg`s fix the types, so a kernel need not look them up again."""
        self._known: dict[Hashable, Recording | None] = {}
        """For each set of arguments, the latest last."""
        self._misses = 0
        """In a row. When arguments keep changing, a set is recorded only if it comes again."""

    def run(self, args: Mapping[str, Any]) -> None:
        """Makes the calls. `args` gives each `Arg` its value, by name."""
        if building():
            raise KernelSyntaxError("only Python can run a graph")
        if not isinstance(args, Mapping):
            raise ArgumentError(f"`run` takes a dict of values by name, not {type(args).__name__}")
        try:
            key = tuple([each._key(args[each.name]) for each in self._arguments])
        except KeyError as error:
            raise ArgumentError(f"this graph needs a value for `{error.args[0]}`") from None
        with LOCK:
            device, templates = session(), self._mutable and fingerprint(self._mutable, [])
            if self._device is not device or templates != self._templates:
                self._device, self._templates, self._known, self._compiled = device, templates, {}, {}
            if device.recorder:  # It is a part of a captured step.
                return self._call(args)
            self._misses = 0 if key in self._known else self._misses + 1
            recording = self._known.pop(key, None)
            if len(self._known) == _MOST_SETS:
                del self._known[next(iter(self._known))]
            self._known[key] = recording
            if recording and recording.is_current():
                recording.replay(1)
            elif self._misses > _MOST_SETS:
                self._call(args)
            else:
                self._known[key] = Recording(device, lambda: self._call(args), may_read=True)

    def _call(self, args: Mapping[str, Any]) -> None:
        for position, (kernel, given) in enumerate(self._dispatches):
            values = [args[x.name] if type(x) is Arg else x for x in given]
            compiled = self._compiled.get(position)
            if session().tape:  # It compiles kernels in its own way.
                kernel(*values)
            elif compiled and compiled.guards.hold() and compiled.program.is_usable():
                compiled(values)
            else:
                kernel(*values)
                self._compiled[position] = kernel._version(tuple(values), {})
