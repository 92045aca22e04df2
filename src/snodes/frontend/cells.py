"""Finds the text of an IPython `%%time` or `%%timeit` cell, which IPython compiles without keeping."""

from __future__ import annotations
import __future__

import ast
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType

_TIME, _TIMEIT = "<timed exec>", "<magic-timeit>"


def _running_cells() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(cell := frame.f_locals.get("cell"), str):
            yield cell


def _earlier_cells() -> Iterator[str]:
    """IPython keeps such a cell as the call `run_cell_magic("time", "", text)`."""
    for entry in reversed(list(linecache.cache.values())):
        if len(entry) == 4 and (line := "".join(entry[2][:1])).startswith("get_ipython().run_cell_magic("):
            constants = (node for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Constant))
            yield from (node.value for node in constants if isinstance(node.value, str))


def _within(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _within(each)


def _defines(text: str, code: CodeType) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        found = list(_within(compile(text, code.co_filename, "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return False
    if code.co_filename == _TIMEIT:  # It runs the cell inside a function, which changes the bytecode.
        return any((x.co_name, x.co_firstlineno) == (code.co_name, code.co_firstlineno) for x in found)
    return code in found


def find_cell(code: CodeType) -> str | None:
    """A name under which `linecache` now has the cell that defined this code."""
    if code.co_filename not in (_TIME, _TIMEIT):
        return None
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    for cell in [*_running_cells(), *(_earlier_cells() if code.co_filename == _TIME else ())]:
        if _defines(text := shell.transform_cell(cell) if shell else cell, code):
            name = f"<timed cell {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
            linecache.cache[name] = len(text), None, [line + "\n" for line in text.split("\n")], name
            return name
    return None
