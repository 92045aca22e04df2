"""All that the native loops of `sharing.py` need from the system and the processor, as LLVM text.

A *bell* is what one thread sleeps on. A ring is remembered, so it may come before the sleep.
"""

import platform
import time

_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
    "arm64": "call void @llvm.aarch64.hint(i32 1)",
}.get(platform.machine().lower(), "")

BELL_WORDS = 24

SOURCE = f"""
; A mutex and a condition, each of at most 64 bytes on Linux and macOS, and whether it has rung.
%Bell = type {{ [8 x i64], [8 x i64], i64, [{BELL_WORDS - 17} x i64] }}

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare void @llvm.x86.sse2.pause()
declare void @llvm.aarch64.hint(i32)

define void @make_bell(ptr %bell) {{
  %condition = getelementptr %Bell, ptr %bell, i32 0, i32 1
  call i32 @pthread_mutex_init(ptr %bell, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}}

define internal void @ring(ptr %bell) {{
  %condition = getelementptr %Bell, ptr %bell, i32 0, i32 1
  %rung = getelementptr %Bell, ptr %bell, i32 0, i32 2
  call i32 @pthread_mutex_lock(ptr %bell)
  store i64 1, ptr %rung
  call i32 @pthread_mutex_unlock(ptr %bell)
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}}

define internal void @sleep_on(ptr %bell) {{
  %condition = getelementptr %Bell, ptr %bell, i32 0, i32 1
  %rung = getelementptr %Bell, ptr %bell, i32 0, i32 2
  call i32 @pthread_mutex_lock(ptr %bell)
  br label %look
look:
  %seen = load i64, ptr %rung
  %is_silent = icmp eq i64 %seen, 0
  br i1 %is_silent, label %wait, label %done
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %bell)
  br label %look
done:
  store i64 0, ptr %rung
  call i32 @pthread_mutex_unlock(ptr %bell)
  ret void
}}

define internal i64 @nanoseconds(i32 %clock) {{
  %time = alloca [2 x i64]
  %second_word = getelementptr i64, ptr %time, i32 1
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest = load i64, ptr %second_word
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}}

define internal i64 @now() {{
  %time = call i64 @nanoseconds(i32 {time.CLOCK_MONOTONIC})
  ret i64 %time
}}

; A clock that goes only while this thread has no core. Unlike @now, it costs a system call.
define internal i64 @time_off_core() {{
  %running = call i64 @nanoseconds(i32 {time.CLOCK_THREAD_CPUTIME_ID})
  %time = call i64 @now()
  %off = sub i64 %time, %running
  ret i64 %off
}}

; Three ways to let time pass: keeping the core, offering it to others, and leaving it for 2 ms.
define internal void @relax() {{
  {_RELAX}
  ret void
}}

define internal void @give_way() {{
  call i32 @sched_yield()
  ret void
}}

define internal void @doze() {{
  call i32 @usleep(i32 2000)
  ret void
}}
"""
