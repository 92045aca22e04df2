"""Optional dependencies, imported when they are first needed."""

import importlib
from typing import Any

from snodes.errors import MissingExtraError


def optional(module: str, package: str, extra: str = "examples") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtraError(package, extra) from None
