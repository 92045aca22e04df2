"""Taichi's inner modules, as far as programs reach into them. Whatever else they have is not offered."""

from __future__ import annotations

import operator
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import snodes as sn
from snodes.errors import NotOfferedError
from snodes.frontend import operators
from snodes.ir.types import Defaults
from snodes.runtime.session import count_devices, session


def _module(name: str, *sources: ModuleType, **members: Any) -> ModuleType:
    """It has the members, and then the public names of the sources."""

    def find(wanted: str) -> Any:
        for source in sources:
            if wanted in source.__all__:
                return getattr(source, wanted)
        if wanted.startswith("__"):
            raise AttributeError(wanted)
        raise NotOfferedError(f"snodes does not offer Taichi's internals, so it has no `{name}.{wanted}`")

    module = ModuleType(f"taichi.{name}")
    vars(module).update(members, __getattr__=find)
    return module


def _configuration() -> SimpleNamespace:
    here = session()
    types = {"default_fp": Defaults.real, "default_ip": Defaults.integer}
    return SimpleNamespace(arch=here.arch, debug=here.options.debug, **types)


_BINARY = {
    **{name: name for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")},
    **{f"bit_{name}": name for name in ("and", "or", "xor")},
    **{f"cmp_{name}": name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "bit_shl": "lshift",
    "bit_sar": "rshift",
}
_ops = _module(
    "lang.ops",
    sn,
    sn.math,
    **{theirs: partial(operators.binary, ours) for theirs, ours in _BINARY.items()},
    neg=operator.neg,
    bit_not=operator.invert,
    ifte=sn.select,
)


class _Configuration:
    def __getattr__(self, name: str) -> Any:
        return getattr(_configuration(), name)


cfg = _Configuration()
_impl = _module("lang.impl", sn, current_cfg=_configuration, get_runtime=_configuration)
_SAME_AS_THE_TOP = "enums expr kernel_impl matrix misc runtime_ops snode struct util"
lang = _module(
    "lang",
    sn,
    ops=_ops,
    impl=_impl,
    exception=_module("lang.exception", sn, TaichiIndexError=sn.KernelIndexError),
    **{name: _module(f"lang.{name}", sn) for name in _SAME_AS_THE_TOP.split()},
)

_core = _module(
    "_lib.core",
    sn,
    GGUI_AVAILABLE=True,
    with_cuda=lambda: count_devices("cuda", may_be_overridden=False) > 0,
    with_amdgpu=lambda: count_devices("hip", may_be_overridden=False) > 0,
    **dict.fromkeys(["with_vulkan", "with_metal", "with_opengl"], lambda *_: True),
)
_lib = _module("_lib", core=_core)
experimental = _module("experimental", real_func=sn.real_func)
OF_TYPES = {
    name: _module(f"types.{name}", sn.types, NdarrayType=sn.types.ndarray)
    for name in ("annotations", "compound_types", "ndarray_type", "primitive_types", "utils")
}
