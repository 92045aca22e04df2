"""What to write in place of Python that works only on constants."""

from __future__ import annotations

from typing import Any

import numpy as np

from snodes.errors import KernelTypeError

_SAME = "sqrt exp log sin cos tan tanh asin acos atan2 floor ceil round abs min max pow"
_SAME_IN_MATH = "log2 isnan isinf sign degrees radians dot cross"
_INSTEAD = {
    **{name: f"sn.{name}" for name in _SAME.split()},
    **{name: f"sn.math.{name}" for name in _SAME_IN_MATH.split()},
    "arcsin": "sn.asin", "arccos": "sn.acos", "arctan2": "sn.atan2", "absolute": "sn.abs", "fabs": "sn.abs",
    "atan": "sn.atan2(x, 1)", "arctan": "sn.atan2(x, 1)", "minimum": "sn.min", "maximum": "sn.max",
    "fmin": "sn.min", "fmax": "sn.max", "power": "sn.pow", "rint": "sn.round", "around": "sn.round",
    "clip": "sn.math.clamp", "where": "sn.select", "square": "x * x", "hypot": "sn.sqrt(x * x + y * y)",
    "log10": "sn.log(x) / sn.log(10)", "log1p": "sn.log(1 + x)", "expm1": "sn.exp(x) - 1", "exp2": "2.0 ** x",
    "sinh": "(sn.exp(x) - sn.exp(-x)) / 2", "cosh": "(sn.exp(x) + sn.exp(-x)) / 2", "trunc": "int(x)",
    "isfinite": "sn.abs(x) < sn.math.inf", "deg2rad": "sn.math.radians", "rad2deg": "sn.math.degrees",
    "remainder": "x % y", "fmod": "sn.raw_mod", "norm": "v.norm()", "dist": "sn.math.distance",
    "eigh": "sn.sym_eig",
    "inv": "m.inverse()", "det": "m.determinant()", "svd": "sn.svd", "solve": "sn.solve",
    "sum": "v.sum()", "array": "sn.Vector", "asarray": "sn.Vector", "zeros": "sn.Vector.zero",
    "add": "x + y", "subtract": "x - y", "multiply": "x * y", "divide": "x / y", "matmul": "a @ b",
}  # fmt: skip
_LATE = "takes only constants, and this value is known only when the kernel runs"


def numeric_library(function: Any) -> str | None:
    """ "NumPy" or "`math`", if the function is theirs."""
    module = "numpy" if isinstance(function, np.ufunc) else str(getattr(function, "__module__", ""))
    return {"numpy": "NumPy", "math": "Python's `math`", "cmath": "Python's `cmath`"}.get(
        module.split(".")[0]
    )


def for_function(function: Any) -> KernelTypeError:
    name = getattr(function, "__name__", "function")
    if isinstance(function, type) and issubclass(function, np.generic):
        instead = f"write `sn.cast(x, np.{name})`"
    elif name in _INSTEAD:
        instead = f"write `{_INSTEAD[name]}`"
    else:
        instead = "write it with operators and the functions in `snodes.math`, such as `sn.sqrt`"
    return KernelTypeError(f"`{name}` of {numeric_library(function)} {_LATE}; {instead}")


def for_helper(error: Exception) -> KernelTypeError | None:
    """For an error that NumPy or `math` raised somewhere inside a plain Python function."""
    text = str(error)
    if not isinstance(error, TypeError) or not any(each in text for each in ("ufunc", "real number, not")):
        return None
    return KernelTypeError(
        f"this Python function calls a function of NumPy or `math`, which {_LATE}; there, write the one in "
        f"`snodes.math`, such as `sn.sqrt` ({text})"
    )


def for_index(owner: Any) -> KernelTypeError:
    noun = "NumPy array" if isinstance(owner, np.ndarray) else f"Python {type(owner).__name__}"
    instead = (
        "choose with `if`, or loop over it with `sn.static`"
        if isinstance(owner, dict | str)
        else "copy it into a field with `from_numpy`, pass it as an `sn.types.ndarray()` argument, index "
        "`sn.Vector(...)` of it if it is short, or loop over it with `sn.static`"
    )
    return KernelTypeError(
        f"a {noun} takes only constant indices, and this one is known only when the kernel runs; {instead}"
    )
