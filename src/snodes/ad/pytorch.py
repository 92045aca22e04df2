"""Kernels within PyTorch's autograd, and its tensors under a tape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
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


def _taken(lent: Lent) -> Any:
    """Leaves zeros, so that another view of the same memory does not pass it on again."""
    found = (own := _gradient(lent)).to(lent.tensor.dtype, copy=True)
    own.zero_()
    return found


def _seed(mode: Reverse, tensor: Any, gradient: Any) -> Hashable:
    lent = mode.arrays.argument(tensor)
    (own := _gradient(lent)).add_(gradient)
    borrow(own)  # So that our stream waits for it.
    return lent._whole  # type: ignore[no-any-return]


@contextmanager
def gradients_of(mode: Reverse, loss: Any, clears: bool, has_seeds: bool) -> Iterator[list[Hashable]]:
    """Round a tape's way back. A leaf gets a `grad`, and any other tensor passes its own on to autograd."""
    wanting = [each for each in mode.arrays.tensors.values() if each.tensor.requires_grad]
    leaves = [each for each in wanting if each.tensor.is_leaf]
    old = {x: x.tensor.grad for x in leaves if x.tensor.grad is not None and not clears}
    seeds = [_seed(mode, x.tensor, old.pop(x)) for x in list(old) if has_seeds]
    if is_torch(loss):
        _gradient(mode.arrays.argument(loss)).zero_()
        seeds.append(_seed(mode, loss, 1))
    yield seeds
    if wanting:
        mode.device.backend.wait()
    for each in leaves:
        each.tensor.grad = _taken(each) + old.get(each, 0)
    if others := [each for each in wanting if not each.tensor.is_leaf]:
        sys.modules["torch"].autograd.backward([each.tensor for each in others], list(map(_taken, others)))


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def watcher(mode: Reverse, inputs: list[Any] | None) -> Any:
    """It refuses arithmetic by PyTorch that neither library would record. A plain tape has no `inputs`."""
    torch = sys.modules["torch"]

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
            self.check(name, args, args[0] if name == "__setitem__" else result)
            return result

        def check(self, name: str, args: Any, result: Any) -> None:
            if not is_torch(result) or any(part in name for part in _ONLY_SHAPES):
                return
            flat = [x for each in args for x in (each if isinstance(each, list | tuple) else [each])]
            used = {_memory(x) for x in flat if is_torch(x) and x.is_floating_point()}
            is_in_place = name.endswith("_") and name not in ("__get__", "__getitem__")
            if _memory(result) in used and not is_in_place:
                return
            followed = mode.arrays.written | set(map(_memory, inputs or ()))
            changed = {_memory(result)} & {_memory(each.tensor) for each in mode.arrays.tensors.values()}
            if used & followed or changed:
                raise GradientError(f"`{name}` is PyTorch's, so do it before the kernels' tape or after it")

    return Watcher()


def _apart(given: Iterable[Any]) -> Iterator[Any]:
    """Each tensor has a gradient of its own, and so must have memory of its own."""
    seen = set[int]()
    for each in given:
        if is_torch(each):
            each = each.detach().contiguous()
            each = each.clone() if _memory(each) in seen else each
            seen.add(_memory(each))
        yield each


def torch_function(function: Callable[..., Any], clear: Callable[[], None], check: Callable[[], None]) -> Any:
    torch = sys.modules["torch"]

    class Kernels(torch.autograd.Function):  # type: ignore[misc,name-defined]
        @staticmethod
        def forward(context: Any, *given: Any) -> Any:
            check()
            given = tuple(_apart(given))
            wanted = [x for x, needs in zip(given, context.needs_input_grad, strict=True) if needs]
            context.mode = mode = Reverse(session(), Kernels)
            for each in wanted:
                if not isinstance(lent := mode.arrays.argument(each), Lent) or lent._whole is None:
                    raise GradientError("a tensor that requires a gradient must be on the device in use")
                lent._whole._needs_grad = True
            mode.arrays.takes_any_tensor = False
            with mode.entered(), watcher(mode, wanted):
                result = function(*given)
            outputs = list(result) if isinstance(result, list | tuple) else [result]
            known = mode.arrays.written | set(map(_memory, wanted))
            if not all(is_torch(x) and (_memory(x) in known or not x.is_floating_point()) for x in outputs):
                raise GradientError(
                    "a function for PyTorch must return tensors that its kernels have written"
                )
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

    @functools.wraps(function, updated=())
    def call(*given: Any) -> Any:
        return Kernels.apply(*given) if torch.is_grad_enabled() else function(*given)

    return call
