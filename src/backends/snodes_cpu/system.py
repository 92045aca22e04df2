"""Sleeping, waking and clocks for the native loops of `sharing.py`, as LLVM text.

A *bell* is what one thread sleeps on. A ring is remembered, so it may come before the sleep.
"""

from snodes import host

BELL_WORDS = 24


def source() -> str:
    waits = host.waits()
    parts = """%condition = getelementptr %Bell, ptr %mutex, i32 0, i32 1
  %rung = getelementptr %Bell, ptr %mutex, i32 0, i32 2"""
    return f"""
; A mutex, a condition, and whether it has rung.
%Bell = type {{ [8 x i64], [8 x i64], i64, [{BELL_WORDS - 17} x i64] }}

{waits.declarations}
declare i32 @{host.yielding_call()}()

define void @make_bell(ptr %mutex) {{
  {parts}
  {waits.prepare}
  ret void
}}

define internal void @ring(ptr %mutex) {{
  {parts}
  {waits.lock}
  store i64 1, ptr %rung
  {waits.unlock}
  {waits.signal}
  ret void
}}

define internal void @sleep_on(ptr %mutex) {{
  {parts}
  {waits.lock}
  br label %look
look:
  %seen = load i64, ptr %rung
  %is_silent = icmp eq i64 %seen, 0
  br i1 %is_silent, label %wait, label %done
wait:
  {waits.wait}
  br label %look
done:
  store i64 0, ptr %rung
  {waits.unlock}
  ret void
}}

define internal i64 @now() {{
  %time = {waits.now}
  ret i64 %time
}}

; A clock that goes only while this thread has no core. Unlike @now, it costs a system call.
define internal i64 @time_off_core() {{
  %running = {waits.time_on_core}
  %time = call i64 @now()
  %off = sub i64 %time, %running
  ret i64 %off
}}

; Three ways to let time pass: keeping the core, offering it to others, and leaving it.
define internal void @relax() {{
  {host.RELAX}
  ret void
}}

define internal void @give_way() {{
  call i32 @{host.yielding_call()}()
  ret void
}}

define internal void @doze() {{
  {waits.doze}
  ret void
}}
"""
