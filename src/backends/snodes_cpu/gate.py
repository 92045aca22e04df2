"""Lets a pool move while the threads of a user's Numba function are using it.

A thread is inside the gate for one access at a time. One that needs room closes the gate, waits until all
are out, and has Python grow the pool. Each thread counts itself on a cache line that its stack picks.
"""

import ctypes
from collections.abc import Callable

from snodes import host

_LINES, _LINE_WORDS = 64, 16
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64)

SOURCE = f"""
; Word 0 says whether the gate is closed, and word 1 holds the callback. A count starts each further line.
declare i32 @{host.yielding_call()}()

define internal void @wait_for_zero(ptr %word) noinline {{
  br label %look
look:
  %seen = load atomic i64, ptr %word seq_cst, align 8
  %clear = icmp eq i64 %seen, 0
  br i1 %clear, label %done, label %rest
rest:
  call i32 @{host.yielding_call()}()
  br label %look
done:
  ret void
}}

define ptr @snodes_enter(ptr %gate) alwaysinline {{
  %stack = alloca i8
  %where = ptrtoint ptr %stack to i64
  %thread = lshr i64 %where, 20
  %mixed = mul i64 %thread, -7046029254386353131
  %line = lshr i64 %mixed, {65 - _LINES.bit_length()}
  %count = getelementptr [{_LINE_WORDS} x i64], ptr %gate, i64 %line, i64 {_LINE_WORDS}
  br label %try
try:
  atomicrmw add ptr %count, i64 1 seq_cst
  %closed = load atomic i64, ptr %gate seq_cst, align 8
  %open = icmp eq i64 %closed, 0
  br i1 %open, label %inside, label %back
back:
  atomicrmw sub ptr %count, i64 1 seq_cst
  call void @wait_for_zero(ptr %gate)
  br label %try
inside:
  ret ptr %count
}}

define void @snodes_leave(ptr %count) alwaysinline {{
  atomicrmw sub ptr %count, i64 1 seq_cst
  ret void
}}

; From outside the gate. Gives whether it is worth trying again.
define i1 @snodes_grow(ptr %gate) noinline {{
start:
  %before = atomicrmw xchg ptr %gate, i64 1 seq_cst
  %won = icmp eq i64 %before, 0
  br i1 %won, label %drain, label %lost
lost:
  ret i1 true
drain:
  %line = phi i64 [1, %start], [%next, %drain]
  %count = getelementptr [{_LINE_WORDS} x i64], ptr %gate, i64 %line
  call void @wait_for_zero(ptr %count)
  %next = add i64 %line, 1
  %more = icmp ule i64 %next, {_LINES}
  br i1 %more, label %drain, label %alone
alone:
  %slot = getelementptr i64, ptr %gate, i64 1
  %callback = load ptr, ptr %slot
  %answer = call i64 %callback()
  store atomic i64 0, ptr %gate seq_cst, align 8
  %has_room = icmp ne i64 %answer, 0
  ret i1 %has_room
}}
"""


class Gate:
    def __init__(self, grow: Callable[[], bool]) -> None:
        self._callback = _CALLBACK(grow)
        self._words = (ctypes.c_int64 * ((_LINES + 1) * _LINE_WORDS))()
        self._words[1] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.address = ctypes.addressof(self._words)
