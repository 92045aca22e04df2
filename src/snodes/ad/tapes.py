"""What users call: the two modes, and the ways to steer them."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from snodes.ad import pytorch
from snodes.ad.arrays import is_torch
from snodes.ad.modes import Bare, Forward, Mode, Reverse
from snodes.errors import ArgumentError, GradientError, KernelSyntaxError
from snodes.fields.derivatives import twin_of, twins_in
from snodes.fields.field import Field
from snodes.frontend.warn import warn
from snodes.ir.builder import building
from snodes.runtime.kernel import Kernel
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.session import HOLDERS, LOCK, session
from snodes.runtime.trees import Tree


def things_in(name: str, given: Any) -> list[Hashable]:
    """Of a field or an ndarray of floats."""
    if isinstance(given, Ndarray) and given.dtype.is_float:
        return [given]
    if isinstance(given, Field) and (found := [x for x in given._places() if x.dtype.is_float]):
        return list(found)
    raise ArgumentError(f"`{name}` must be a field or an ndarray of floats, not {given!r:.80}")


def _clear(kind: str) -> None:
    with LOCK, session().off_tape():
        for holder in list(HOLDERS):
            if isinstance(holder, Tree):
                holder.passed_over = set() if kind == "grad" else holder.passed_over
                for twin in twins_in(holder, kind):
                    twin.clear()
            elif isinstance(holder, Ndarray) and holder._is_alive:
                holder._was_passed_over &= kind != "grad"
                if kind in holder._derivatives:
                    holder._derivatives[kind].fill(0)


@contextmanager
def _gradients_set_aside() -> Iterator[None]:
    """Or a kernel that works in place would take the old gradients for seeds."""
    holders = list(HOLDERS)
    twins = [twin for each in holders if isinstance(each, Tree) for twin in twins_in(each, "grad")]
    arrays = [x._derivatives["grad"] for x in holders if isinstance(x, Ndarray) and "grad" in x._derivatives]
    kept = [(each, each.to_numpy()) for each in arrays if each._is_alive]
    twins = [twin for twin in twins if not twin.original.layout.destroyed]
    for twin in twins:
        twin.pour_into(twin_of(twin.original, "kept"))
    _clear("grad")
    try:
        yield
    finally:
        for twin in twins:
            twin_of(twin.original, "kept").pour_into(twin)
        for array, values in kept:
            array.from_numpy(array.to_numpy() + values)


def clear_all_gradients(gradient_type: Any = None) -> None:
    """Sets the gradient of every field and ndarray to zero."""
    _clear("dual" if "DUAL" in str(gradient_type) else "grad")


def _mode() -> Mode | None:
    found: Any = session().tape
    return found  # type: ignore[no-any-return]


def current() -> Any:
    """None, unless a `Tape` or a `FwdMode` is open. Then it is an object that stands for this use of it."""
    return mode if (mode := _mode()) and mode.user else None


def refuse_nesting() -> None:
    if building():
        raise KernelSyntaxError("only Python can take derivatives")
    if current() is not None:
        raise GradientError(
            "a `Tape` or a `FwdMode` is open already, and there are no derivatives of derivatives"
        )


class Tape:
    """`with Tape(loss):` records what kernels do. At its end, each `x.grad` is the derivative of the loss by
    what `x` held at its start.

    The loss is one number, in a field, an ndarray or a tensor, and starts from zero. With no loss, the
    gradients that you set within it are the seeds.
    """

    def __init__(
        self, loss: Any = None, clear_gradients: bool = True, validation: bool = False, grad_check: Any = None
    ) -> None:
        if grad_check:
            raise GradientError("in place of `grad_check`, call `ad.check`")
        if loss is not None and not is_torch(loss):
            size = (
                len(things_in("loss", loss))
                * np.prod(loss.shape or ())
                * np.prod(getattr(loss, "element_shape", ()))
            )
            if size != 1 or loss.shape is None:
                raise ArgumentError("a tape's loss must be one number, such as a field of shape ()")
        elif loss is not None and loss.numel() != 1:
            raise ArgumentError("a tape's loss must be one number")
        self.loss, self._clears = loss, clear_gradients

    def __enter__(self) -> Tape:
        refuse_nesting()
        Kernel.has_gradients = True
        self._afterwards = ExitStack()
        if self._clears:
            clear_all_gradients()
        elif self.loss is not None:
            self._afterwards.enter_context(_gradients_set_aside())
        if is_torch(self.loss):
            self.loss.detach().zero_()
        elif self.loss is not None:
            _set(self.loss, 0)
        self._mode, self._stack = Reverse(session(), self), ExitStack()
        self._afterwards.callback(self._mode.store.close)
        self._stack.enter_context(self._mode.entered())
        if hasattr(sys.modules.get("torch"), "overrides"):
            self._stack.enter_context(pytorch.watcher(self._mode, None))
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        self._stack.close()
        mode = vars(self).pop("_mode")
        with self._afterwards:
            if error is None:
                with LOCK, pytorch.gradients_of(mode, self.loss, self._clears, self.loss is None) as seeds:
                    if self.loss is not None and not is_torch(self.loss):
                        _set(self.loss.grad, 1)
                        seeds += things_in("loss", self.loss)
                        if mode.was_last_set_by_python(seeds[-1]):
                            warn(
                                "Python set the loss last, so every gradient is zero; compute it in a kernel"
                            )
                    mode.back(seeds)


def _set(one: Any, number: float) -> None:
    """Its cell may be inactive."""
    one[one._places()[0].shift if isinstance(one, Field) else (0,) * len(one.shape)] = number


class FwdMode:
    """`with FwdMode(loss, param, seed):` gives each field's `dual`: its derivative along `seed`, by `param`.

    `param` is a field or an ndarray, and `seed` has a number for each of its scalars. A list of several takes
    a list of seeds. Every field that depends on it gets a dual, and not only the `loss`.
    """

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        for each in loss if isinstance(loss, list | tuple) else [loss]:
            things_in("loss", each)
        is_list = isinstance(param, list | tuple)
        self._given = (
            list(zip(param, seed or [None] * len(param), strict=True)) if is_list else [(param, seed)]
        )
        self._things = [thing for each, _ in self._given for thing in things_in("param", each)]
        self.loss, self.param, self._clears = loss, param, clear_gradients

    def __enter__(self) -> FwdMode:
        refuse_nesting()
        varied = list(self._things)
        if self._clears:
            _clear("dual")
        for holder in () if self._clears else list(HOLDERS):
            if isinstance(holder, Tree):
                varied += (
                    x for twin in twins_in(holder, "dual") if twin.tree.layout.sealed for x in twin.places
                )
            elif isinstance(holder, Ndarray) and "dual" in holder._derivatives:
                varied.append(holder)
        for param, seed in self._given:
            _seed(param, seed)
        self._stack = ExitStack()
        self._stack.enter_context(Forward(session(), self, varied).entered())
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()


def _seed(param: Any, seed: Any) -> None:
    """A field with no shape takes a pair of coordinates and values, as `from_coo` does."""
    if param.shape is None or (isinstance(seed, tuple) and len(seed) == 2 and np.ndim(seed[0]) == 2):
        return param.dual.from_coo(*seed)  # type: ignore[no-any-return]
    if isinstance(seed, dict):
        return param.dual.from_numpy(seed)  # type: ignore[no-any-return]
    shape = (*param.shape, *getattr(param._type if isinstance(param, Field) else param._element, "shape", ()))
    if seed is None and np.prod(shape) != 1:
        raise ArgumentError(f"a `param` of shape {shape} needs a `seed`")
    given = np.asarray(1.0 if seed is None else seed)
    if given.size != np.prod(shape):
        raise ArgumentError(f"the `seed` has {given.size} numbers, but the `param` has the shape {shape}")
    param.dual.from_numpy(given.reshape(shape))


def run_adjoint(kernel: Kernel, *given: Any, **named: Any) -> None:
    with LOCK:
        if isinstance(_mode(), Forward) or isinstance(getattr(current(), "user", None), Tape):
            raise GradientError("`kernel.grad` cannot be called under a tape; see `ad.grad_for`")
        mode = Bare(session())
        try:
            with mode.entered():
                kernel(*given, **named)
            with pytorch.gradients_of(mode, None, False, True) as seeds:
                mode.back(seeds)
        finally:
            mode.store.close()


def repeat(step: Callable[[], Any], n: int) -> None:
    """Calls `step` n times. A tape keeps only some of their states, and works out the rest again."""
    if not callable(step) or not hasattr(n, "__index__") or operator.index(n) < 0:
        raise ArgumentError(f"`repeat` takes a function and a whole number from 0, not {step!r} and {n!r}")
    if mode := _mode():
        return mode.repeat(step, operator.index(n))
    for _ in range(n):
        step()


def _function_of(given: Any) -> Any:
    return getattr(given, "__func__", given)


def grad_replaced(func: Callable[..., Any]) -> Any:
    """A tape does not differentiate this function, but calls the one that is the `grad_for` it."""

    @functools.wraps(func, updated=())
    def replaced(*given: Any, **named: Any) -> Any:
        call, own = functools.partial(func, *given, **named), vars(replaced)["grad"]
        mode = _mode()
        return mode.run_replaced(call, own and functools.partial(own, *given, **named)) if mode else call()

    vars(replaced)["grad"] = None
    return replaced


def grad_for(primal: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorates the gradient of a `grad_replaced` function. It gets the same arguments, and finds the fields
    that that function used as it left them.
    """

    def attach(func: Callable[..., Any]) -> Any:
        if vars(_function_of(primal)).get("grad", True) is not None:
            raise GradientError("`grad_for` takes a `grad_replaced` function that has no gradient yet")
        vars(_function_of(primal))["grad"] = func
        return func

    return attach


def no_grad(func: Callable[..., Any]) -> Any:
    """Whatever this function writes counts as a constant."""

    @functools.wraps(func, updated=())
    def constant(*given: Any, **named: Any) -> Any:
        if (mode := _mode()) is None:
            return func(*given, **named)
        outer, mode.stops = mode.stops, True
        try:
            return func(*given, **named)
        finally:
            mode.stops = outer

    return constant
