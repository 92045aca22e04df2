"""The native loops that run a table of tasks, and share the large ones with workers.

To share a task, the calling thread opens a *door*, works on the task until no group is left to claim,
closes the door, and waits for the workers that came in. So a worker that is asleep, or has no core, delays
nobody. One that loses its core inside does, and it then stays away for many times that delay.

    door    bits 63..32   the turn, which is odd while the door is open
            bits 31..0    how many workers have tried the door in this turn

One addition both counts a worker and tells it whether the door was open. Opening releases the caller's
writes to those who come in, and `@left` releases theirs to the caller. A worker announces its sleep and
then looks at the door, while the caller opens the door and then looks for sleepers. Those steps are
sequentially consistent, so one of the two sees the other. All times are in nanoseconds.
"""

from snodes_cpu import locks, system

_WORKER_SPINS = 30_000
"""For about as long as Python takes between two launches, a worker keeps its core."""
_WORKER_LINGERS = 500_000
"""Until then it offers its core to whatever else can run, and afterwards it sleeps."""
_CALLER_SPINS = 250_000
_CHECK_EVERY = 1_000_000
"""How often a worker notes its time off core, so that an old loss is not blamed for a new delay."""
_ABSENCE_A_THREAD = 8
"""A worker stays away for this many times the delay, for each thread. So all delays add up to an eighth."""
_LONGEST_ABSENCE = 500_000_000
_NEVER = 2**63 - 1

SEAT_WORDS = system.BELL_WORDS + 8

_STATE = f"""
; A worker's bell, whether it is asleep, and whether it is dismissed.
%Seat = type {{ %Bell, i64, i64, [6 x i64] }}
%Entry = type {{ ptr, ptr }}

; Words that different threads write are a pair of cache lines apart.
@door = internal global [16 x i64] zeroinitializer, align 128  ; Then the task, its arguments, its threads.
@counter = internal global [{locks.AFTER_COUNTER + locks.COUNT} x i8] zeroinitializer, align 128
@left = internal global [16 x i64] zeroinitializer, align 128  ; Negative while the caller sleeps.
@has_sleepers = internal global i64 0, align 128
@overdue_at = internal global i64 {_NEVER}
@seats = global ptr null
@workers = global i64 0
@callers_bell = global %Bell zeroinitializer, align 128
"""
_TASK, _ARGUMENTS, _THREADS = (f"getelementptr (i64, ptr @door, i32 {word})" for word in (1, 2, 3))

_CALLER = f"""
define i64 @run(ptr %entries, i64 %count, i64 %repeats, ptr %stop, i64 %ticks) {{
start:
  %has_work = icmp sgt i64 %repeats, 0
  br i1 %has_work, label %repeat, label %nothing
repeat:
  %before = phi i64 [0, %start], [%finished, %between]
  br label %next
next:
  %number = phi i64 [0, %repeat], [%following, %entry]
  %is_inside = icmp slt i64 %number, %count
  br i1 %is_inside, label %entry, label %end
entry:
  %task_at = getelementptr %Entry, ptr %entries, i64 %number, i32 0
  %arguments_at = getelementptr %Entry, ptr %entries, i64 %number, i32 1
  %task = load ptr, ptr %task_at
  %arguments = load ptr, ptr %arguments_at
  call void @run_task(ptr %task, ptr %arguments)

  ; The first argument is the time.
  %clock = load i64, ptr %arguments
  %later = add i64 %clock, %ticks
  store i64 %later, ptr %arguments

  %following = add i64 %number, 1
  br label %next
end:
  %finished = add i64 %before, 1
  %has_more = icmp slt i64 %finished, %repeats
  br i1 %has_more, label %between, label %done
between:
  %word = load atomic i64, ptr %stop acquire, align 8
  %goes_on = icmp eq i64 %word, 0
  br i1 %goes_on, label %repeat, label %done
done:
  ret i64 %finished
nothing:
  ret i64 0
}}

define internal void @run_task(ptr %task, ptr %arguments) {{
  %counter = alloca i128
  store i128 0, ptr %counter
  %workers = load i64, ptr @workers
  %is_alone = icmp eq i64 %workers, 0
  %threads = zext i1 %is_alone to i64
  %answer = call i32 %task(ptr %arguments, ptr %counter, i64 %threads)
  %is_large = icmp ne i32 %answer, 0
  br i1 %is_large, label %share, label %done
share:
  call void @share(ptr %task, ptr %arguments, i64 %workers)
  br label %done
done:
  ret void
}}

define internal void @share(ptr %task, ptr %arguments, i64 %workers) {{
  %threads = add i64 %workers, 1
  %opened_at = call i64 @now()
  store i128 0, ptr @counter
  store atomic i64 0, ptr @left monotonic, align 8
  store ptr %task, ptr {_TASK}
  store ptr %arguments, ptr {_ARGUMENTS}
  store i64 %threads, ptr {_THREADS}
  %closed = load atomic i64, ptr @door monotonic, align 8
  %full = or i64 %closed, {2**32 - 1}
  %open = add i64 %full, 1
  store atomic i64 %open, ptr @door seq_cst, align 8
  %sleepers = load atomic i64, ptr @has_sleepers seq_cst, align 8
  %all_awake = icmp eq i64 %sleepers, 0
  br i1 %all_awake, label %work, label %wake
wake:
  store atomic i64 0, ptr @has_sleepers seq_cst, align 8
  %seats = load ptr, ptr @seats
  call void @wake(ptr %seats, i64 %workers)
  br label %work
work:
  call i32 %task(ptr %arguments, ptr @counter, i64 %threads)
  %door = atomicrmw add ptr @door, i64 {2**32} monotonic
  %came = and i64 %door, {2**32 - 1}
  call void @wait_for(i64 %came, i64 %opened_at)
  ret void
}}

define internal void @wait_for(i64 %came, i64 %opened_at) {{
  %closed_at = call i64 @now()
  br label %look
look:
  %left = load atomic i64, ptr @left acquire, align 8
  %all_left = icmp eq i64 %left, %came
  br i1 %all_left, label %done, label %spin
spin:
  call void @relax()
  %time = call i64 @now()
  %waited = sub i64 %time, %closed_at
  %is_brief = icmp slt i64 %waited, {_CALLER_SPINS}
  br i1 %is_brief, label %look, label %announce
announce:
  ; A delay of up to a quarter of the task is a fair price for the help.
  %worked = sub i64 %closed_at, %opened_at
  %fair = lshr i64 %worked, 2
  %overdue_at = add i64 %closed_at, %fair
  store atomic i64 %overdue_at, ptr @overdue_at monotonic, align 8
  %left_since = atomicrmw sub ptr @left, i64 %came acq_rel
  %just_left = icmp eq i64 %left_since, %came
  br i1 %just_left, label %awake, label %sleep
sleep:
  call void @sleep_on(ptr @callers_bell)
  br label %awake
awake:
  store atomic i64 {_NEVER}, ptr @overdue_at monotonic, align 8
  br label %done
done:
  ret void
}}

; Each ring is a system call, so the workers that wake first help with the rest.
define internal void @wake(ptr %seats, i64 %workers) {{
start:
  br label %look
look:
  %number = phi i64 [0, %start], [%following, %next]
  %seat = getelementptr %Seat, ptr %seats, i64 %number
  %asleep = getelementptr %Seat, ptr %seat, i32 0, i32 1
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %was_awake = icmp eq i64 %was, 0
  br i1 %was_awake, label %next, label %ring
ring:
  call void @ring(ptr %seat)
  br label %next
next:
  %following = add i64 %number, 1
  %has_more = icmp slt i64 %following, %workers
  br i1 %has_more, label %look, label %done
done:
  ret void
}}

define void @dismiss(ptr %seat) {{
  %dismissed = getelementptr %Seat, ptr %seat, i32 0, i32 2
  store atomic i64 1, ptr %dismissed monotonic, align 8
  call void @ring(ptr %seat)
  ret void
}}
"""

_WORKER = f"""
; A worker's own notes: the last turn that it tried, when it last read its time off core, and that reading.
%Notes = type {{ i64, i64, i64 }}

define void @work(ptr %seat, ptr %seats, i64 %workers) {{
  %notes = alloca %Notes
  store i64 0, ptr %notes
  call i64 @note_time_off(ptr %notes)
  br label %again
again:
  %is_dismissed = call i1 @is_dismissed(ptr %seat)
  br i1 %is_dismissed, label %done, label %linger
linger:
  %is_called = call i1 @linger(ptr %notes)
  br i1 %is_called, label %help, label %sleep
help:
  call void @help(ptr %seat, ptr %notes)
  br label %again
sleep:
  call void @sleep_until_called(ptr %seat, ptr %notes)
  call i64 @note_time_off(ptr %notes)
  %is_wanted = call i1 @is_called(ptr %notes)
  br i1 %is_wanted, label %wake, label %again
wake:
  call void @wake(ptr %seats, i64 %workers)
  br label %again
done:
  ret void
}}

define internal i1 @is_dismissed(ptr %seat) {{
  %dismissed = getelementptr %Seat, ptr %seat, i32 0, i32 2
  %word = load atomic i64, ptr %dismissed monotonic, align 8
  %answer = icmp ne i64 %word, 0
  ret i1 %answer
}}

; Whether the door is open in a turn that this worker has not tried.
define internal i1 @is_called(ptr %notes) {{
  %door = load atomic i64, ptr @door seq_cst, align 8
  %turn = lshr i64 %door, 32
  %tried = load i64, ptr %notes
  %is_open = trunc i64 %turn to i1
  %is_new = icmp ne i64 %turn, %tried
  %answer = and i1 %is_open, %is_new
  ret i1 %answer
}}

; Watches the door for a short while, and gives whether it opened.
define internal i1 @linger(ptr %notes) {{
  %began = call i64 @now()
  %noted_at = getelementptr %Notes, ptr %notes, i32 0, i32 1
  %then = load i64, ptr %noted_at
  %age = sub i64 %began, %then
  %is_fresh = icmp slt i64 %age, {_CHECK_EVERY}
  br i1 %is_fresh, label %look, label %note
note:
  call i64 @note_time_off(ptr %notes)
  br label %look
look:
  %is_called = call i1 @is_called(ptr %notes)
  br i1 %is_called, label %done, label %wait
wait:
  %time = call i64 @now()
  %waited = sub i64 %time, %began
  %spins = icmp slt i64 %waited, {_WORKER_SPINS}
  br i1 %spins, label %spin, label %tire
spin:
  call void @relax()
  br label %look
tire:
  %lingers = icmp slt i64 %waited, {_WORKER_LINGERS}
  br i1 %lingers, label %give_way, label %done
give_way:
  call void @give_way()
  br label %look
done:
  ret i1 %is_called
}}

define internal void @sleep_until_called(ptr %seat, ptr %notes) {{
  %asleep = getelementptr %Seat, ptr %seat, i32 0, i32 1
  store atomic i64 1, ptr %asleep seq_cst, align 8
  store atomic i64 1, ptr @has_sleepers seq_cst, align 8
  %is_called = call i1 @is_called(ptr %notes)
  br i1 %is_called, label %done, label %sleep
sleep:
  call void @sleep_on(ptr %seat)
  br label %done
done:
  store atomic i64 0, ptr %asleep monotonic, align 8
  ret void
}}

define internal void @help(ptr %seat, ptr %notes) {{
  %door = atomicrmw add ptr @door, i64 1 acquire
  %turn = lshr i64 %door, 32
  store i64 %turn, ptr %notes
  %is_open = trunc i64 %turn to i1
  br i1 %is_open, label %inside, label %done
inside:
  %task = load ptr, ptr {_TASK}
  %arguments = load ptr, ptr {_ARGUMENTS}
  %threads = load i64, ptr {_THREADS}
  call i32 %task(ptr %arguments, ptr @counter, i64 %threads)
  %overdue_at = load atomic i64, ptr @overdue_at monotonic, align 8
  %left = atomicrmw add ptr @left, i64 1 acq_rel
  %is_awaited = icmp eq i64 %left, -1
  br i1 %is_awaited, label %ring, label %outside
ring:
  call void @ring(ptr @callers_bell)
  br label %outside
outside:
  %was_prompt = icmp eq i64 %overdue_at, {_NEVER}
  br i1 %was_prompt, label %done, label %late
late:
  call void @stay_away(ptr %seat, ptr %notes, i64 %overdue_at, i64 %threads)
  br label %done
done:
  ret void
}}

; Gives the time that this worker has spent off core since it last asked.
define internal i64 @note_time_off(ptr %notes) {{
  %noted_at = getelementptr %Notes, ptr %notes, i32 0, i32 1
  %noted = getelementptr %Notes, ptr %notes, i32 0, i32 2
  %time = call i64 @now()
  %off = call i64 @time_off_core()
  %before = load i64, ptr %noted
  store i64 %time, ptr %noted_at
  store i64 %off, ptr %noted
  %since = sub i64 %off, %before
  ret i64 %since
}}

; Only the part of a delay that was spent off core counts. The rest came from a group with much work.
define internal void @stay_away(ptr %seat, ptr %notes, i64 %overdue_at, i64 %threads) {{
  %began = call i64 @now()
  %late = sub i64 %began, %overdue_at
  %off = call i64 @note_time_off(ptr %notes)
  %delay = call i64 @llvm.smin.i64(i64 %late, i64 %off)
  %matters = icmp sgt i64 %delay, {_CALLER_SPINS // 2}
  %factor = mul i64 %threads, {_ABSENCE_A_THREAD}
  %earned = mul i64 %delay, %factor
  %absence = call i64 @llvm.smin.i64(i64 %earned, i64 {_LONGEST_ABSENCE})
  br i1 %matters, label %doze, label %done
doze:
  call void @doze()
  %time = call i64 @now()
  %away = sub i64 %time, %began
  %is_over = icmp sge i64 %away, %absence
  %is_dismissed = call i1 @is_dismissed(ptr %seat)
  %returns = or i1 %is_over, %is_dismissed
  br i1 %returns, label %done, label %doze
done:
  call i64 @note_time_off(ptr %notes)
  ret void
}}

declare i64 @llvm.smin.i64(i64, i64)
"""


def source() -> str:
    return system.source() + _STATE + _CALLER + _WORKER
