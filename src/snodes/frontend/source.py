"""A Python function as the compiler reads it: its tree, its annotations and the names around it."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, get_origin

from snodes.errors import CompilationError, KernelNameError, KernelSyntaxError, KernelTypeError, Span
from snodes.frontend import liveness
from snodes.frontend.cells import find_cell
from snodes.frontend.context import compilation


class template:
    """Annotates an argument that is compiled in: a field, an object, a function or a constant."""

    def __init__(self, tensor: Any = None, dim: Any = None) -> None:
        pass


def is_template(annotation: Any) -> bool:
    return annotation is template or isinstance(annotation, template)


class Source:
    def __init__(self, function: Callable[..., Any], names_around: Mapping[str, Any]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise KernelSyntaxError(f"only a function made with `def` can be compiled, not {function!r}")
        self.function, self.name = function, function.__name__
        self.signature = inspect.signature(function)
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        outer = function.__qualname__.split(".")[:-1]
        self.owner = outer[-1] if outer and outer[-1] != "<locals>" else None
        """The name of the class that defines it."""
        self._file = find_cell(function.__code__) or function.__code__.co_filename
        try:  # Now, because the file may be edited before the first call.
            self._lines, self._first = inspect.getsourcelines(
                function.__code__.replace(co_filename=self._file)
            )
        except OSError:
            raise KernelSyntaxError(
                f"cannot read the source of `{self.name}`; put it in a file or a notebook"
            ) from None
        self._annotations = inspect.get_annotations(function)
        for name, text in self._annotations.items():
            if isinstance(text, str):
                try:
                    self._annotations[name] = eval(text, function.__globals__, names_around)
                except NameError:  # It may be defined by the time of the first call.
                    continue

    def annotation(self, name: str) -> Any:
        """`Annotated[hint, ours]` lets a type checker read the hint, while the compiler reads the rest."""
        found: Any = self._annotations.get(name)
        if isinstance(found, str):
            try:
                found = eval(found, self.function.__globals__)
            except NameError as error:
                raise self.located(KernelNameError(f"in the annotation of `{name}`, {error}")) from None
        return found.__metadata__[0] if get_origin(found) is Annotated else found

    @cached_property
    def tree(self) -> ast.FunctionDef:
        indented = self._lines[0][0].isspace()  # Indenting under an `if` keeps every column.
        module = ast.parse("if 1:\n" * indented + "".join(self._lines))
        ast.increment_lineno(module, self._first - 1 - indented)
        found = module.body[0].body[0] if isinstance(module.body[0], ast.If) else module.body[0]
        if not isinstance(found, ast.FunctionDef):
            raise KernelSyntaxError(f"`{self.name}` cannot be `async`")
        return found

    @cached_property
    def read_later(self) -> dict[ast.For, liveness.Later]:
        return liveness.read_later(self.tree.body)

    def span(self, node: ast.expr | ast.stmt) -> Span:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return Span(self._file, self.name, node.lineno, node.col_offset, end)

    def located(self, error: CompilationError) -> CompilationError:
        """Points the error at the function's heading."""
        error.spans.insert(0, self.span(self.tree))
        return error

    def mangled(self, name: str) -> str:
        private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{(self.owner or '').lstrip('_')}{name}" if private else name

    def outer_name(self, name: str) -> Any:
        """A name from a function around this one, from its module, or from Python."""
        watcher, namespace = compilation().watcher, self.function.__globals__
        if name in self._cells:
            try:
                return watcher.read(
                    id(self._cells[name]), partial(getattr, self._cells[name], "cell_contents")
                )
            except ValueError:
                raise KernelNameError(f"`{name}` has no value yet") from None
        if name in namespace:
            return watcher.read((id(namespace), name), partial(namespace.__getitem__, name))
        if hasattr(builtins, name):
            watcher.read((id(namespace), "shadows", name), partial(namespace.__contains__, name), False)
            return getattr(builtins, name)
        local = name in self.function.__code__.co_varnames
        raise KernelNameError(
            f"`{name}` is not defined" + " here: a local ends with the block that made it" * local
        )

    def bind(self, ordered: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*ordered, **named)
        except TypeError as error:
            raise KernelTypeError(f"`{self.name}` {error}")._also(KernelSyntaxError) from None
        bound.apply_defaults()
        return bound.arguments
