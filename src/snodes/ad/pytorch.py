"""Kernels within PyTorch's autograd, and its tensors under a tape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from snodes.ad.arrays import Lent, is_torch
from snodes.ad.modes import Reverse
from snodes.errors import GradientError
from snodes.runtime.session import LOCK, session
from snodes.runtime.tensors import borrow

_ONLY_SHAPES = ("_like", "new_")
"""In the name of a function that takes only a tensor's shape and type."""


def _gradient(lent: Lent) -> Any:
    """The part of its storage's gradient that is this tensor's."""
    assert lent._whole
    whole, tensor = lent._whole._derivative("grad"), lent.tensor
    return whole.tensor.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _seed(mode: Reverse, tensor: Any, gradient: Any) -> Hashable:
    lent = mode.arrays.argument(tensor)
    (own := _gradient(lent)).add_(gradient)
    borrow(own)  # So that our stream waits for it.
    return lent._whole  # type: ignore[no-any-return]


@contextmanager
def gradients_of(mode: Reverse, loss: Any, clears: bool) -> Iterator[list[Hashable]]:
    """Round a tape's way back. A leaf gets a `grad`, and any other tensor passes its own on to autograd."""
    wanting = [each for each in mode.arrays.tensors.values() if each.tensor.requires_grad]
    leaves = [each for each in wanting if each.tensor.is_leaf]
    seeds = [_seed(mode, x.tensor, x.tensor.grad) for x in leaves if x.tensor.grad is not None and not clears]
    if is_torch(loss):
        _gradient(mode.arrays.argument(loss)).zero_()
        seeds.append(_seed(mode, loss, 1))
    yield seeds
    if wanting:
        mode.device.backend.wait()
    for each in leaves:
        each.tensor.grad = _gradient(each).to(each.tensor.dtype, copy=True)
    if others := [each for each in wanting if not each.tensor.is_leaf]:
        gradients = [_gradient(each).to(each.tensor.dtype) for each in others]
        sys.modules["torch"].autograd.backward([each.tensor for each in others], gradients)


def _watcher(mode: Reverse, inputs: list[Any]) -> Any:
    """It refuses arithmetic by PyTorch on what has a gradient, which neither library would record."""
    torch = sys.modules["torch"]

    def memory(tensor: Any) -> int:
        return int(tensor.untyped_storage().data_ptr())

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
            if not is_torch(result) or any(part in name for part in _ONLY_SHAPES):
                return result
            followed = {memory(x) for x in (*inputs, *(each.tensor for each in mode.arrays.tensors.values()))}
            flat = [x for each in args for x in (each if isinstance(each, list | tuple) else [each])]
            used = {memory(x) for x in flat if is_torch(x) and x.is_floating_point()} & followed
            is_view = (memory(result) in used and not name.endswith("_")) or name.startswith("__get")
            if used and not (is_view and memory(result) in used):
                raise GradientError(f"`{name}` is PyTorch's, so do it outside the function that runs kernels")
            return result

    return Watcher()


def torch_function(function: Callable[..., Any], clear: Callable[[], None], check: Callable[[], None]) -> Any:
    torch = sys.modules["torch"]

    class Kernels(torch.autograd.Function):  # type: ignore[misc,name-defined]
        @staticmethod
        def forward(context: Any, *given: Any) -> Any:
            check()
            given = tuple(x.detach().contiguous() if is_torch(x) else x for x in given)
            wanted = [x for x, needs in zip(given, context.needs_input_grad, strict=True) if needs]
            if not wanted:
                return function(*given)
            context.mode = mode = Reverse(session(), Kernels)
            with mode.entered(), _watcher(mode, wanted):
                result = function(*given)
            outputs = list(result) if isinstance(result, list | tuple) else [result]
            if not all(map(is_torch, outputs)):
                raise GradientError(
                    "a function for PyTorch must return tensors that its kernels have written"
                )
            for each in wanted:
                mode.arrays.argument(each)._whole._needs_grad = True
            with LOCK:
                context.end = mode.store.save(mode.recording.needed())
            context.given = given
            context.save_for_backward(*wanted, *outputs)  # PyTorch then refuses a change to one of these.
            context.outputs = [each.detach() for each in outputs]
            return (
                tuple(each.detach() for each in outputs)
                if len(outputs) != 1 or outputs[0] is not result
                else result.detach()
            )

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
        def backward(context: Any, *gradients: Any) -> Any:
            mode, _ = context.mode, context.saved_tensors
            with LOCK:
                clear()
                for owner in mode.arrays.owners:
                    if isinstance(owner, Lent):
                        owner._derivatives.clear()
                pairs = zip(context.outputs, gradients, strict=True)
                seeds = [_seed(mode, x, gradient) for x, gradient in pairs if x.is_floating_point()]
                top, now = mode.store.top, mode.store.save(each.extent for each in context.end)
                try:
                    mode.store.restore(context.end)
                    mode.back(seeds)
                finally:
                    mode.store.restore(now)
                    mode.store.top = top
                mode.device.backend.wait()
            return tuple(
                _gradient(mode.arrays.argument(x)).to(x.dtype) if needs else None
                for x, needs in zip(context.given, context.needs_input_grad, strict=True)
            )

    return functools.wraps(function, updated=())(lambda *given: Kernels.apply(*given))
