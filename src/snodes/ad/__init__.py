"""Derivatives of what kernels compute, in reverse mode and in forward mode."""

from collections.abc import Callable
from typing import Any

from snodes.ad import pytorch
from snodes.ad.checking import check
from snodes.ad.tapes import (
    FwdMode,
    Tape,
    clear_all_gradients,
    current,
    grad_for,
    grad_replaced,
    no_grad,
    refuse_nesting,
    repeat,
)
from snodes.extras import optional

__all__ = [
    "FwdMode",
    "Tape",
    "check",
    "clear_all_gradients",
    "current",
    "grad_for",
    "grad_replaced",
    "no_grad",
    "repeat",
    "torch_function",
]


def torch_function(function: Callable[..., Any]) -> Any:
    """Makes a function of tensors that runs kernels a part of PyTorch's autograd.

    It returns tensors that it has made and its kernels have filled. It may use any fields on the way.
    """
    optional("torch", "torch", "")
    return pytorch.torch_function(function, clear_all_gradients, refuse_nesting)
