"""One cached Numba function that calls any task on every thread."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def _call(_context: Any, task: Any, arguments: Any, counter: Any, threads: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        signature = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(operands[0], signature.as_pointer()), operands[1:])
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), generate


@numba.njit("void(int64, int64, int64, int64)", parallel=True, nogil=True, cache=True)  # type: ignore[untyped-decorator]
def on_every_thread(task: int, arguments: int, counter: int, threads: int) -> None:
    for _ in numba.prange(threads):
        _call(task, arguments, counter, threads)
