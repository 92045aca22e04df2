"""Tasks as LLVM assembly: control flow under lane masks, and the sharing of groups among threads.

A task is `i32 (ptr arguments, ptr counter, i64 threads)`. With `threads` 0 it runs alone if the work
is small, and otherwise does nothing and returns 1; then every thread calls it, and they claim groups
from the counter. That is two words, the claims so far and the number of groups, and `locks.py`'s follow it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from snodes import host
from snodes.ir.nodes import (
    Block,
    Function,
    Op,
    Parameter,
    Subroutine,
    Task,
    cost,
    functions,
    parameters,
    subroutines,
    used,
    walk,
)
from snodes_cpu import arrays, calls, locks, memory, shortcuts
from snodes_cpu.arithmetic import compute
from snodes_cpu.atomics import atomic
from snodes_cpu.deferred import Adder, RunAdder, adders_in
from snodes_cpu.uniformity import Uniformity
from snodes_cpu.writer import Mask, Writer, integers, scalar_type, vector_type

_WORTH_SHARING = 1 << 18
"""Below this cost, waking the other threads takes longer than the work."""
_CLAIMS_A_THREAD = 32
_MARGIN = 128
_MOST_INLINE_GATHERS = 350


def _start_module(
    body: Block, slots: Sequence[Parameter], declarations: dict[str, None]
) -> tuple[list[str], dict[object, str]]:
    """The texts that come first, and the symbol of each function that `body` calls."""
    symbols: dict[object, str] = {each: f"@slow{n}" for n, each in enumerate(functions(body))}
    texts = [f"@zeros = internal constant [{memory.SPARE_BYTES} x i8] zeroinitializer, align 64"]
    for function in functions(body):
        printer = _Printer(function.body, 1, slots, symbols, declarations)
        texts.append(printer.function(function, symbols[function], "internal {} noinline"))
    return texts, symbols


def print_functions(named: Mapping[str, Function], slots: Sequence[Parameter]) -> str:
    """Scalar functions for other LLVM code to inline. Each takes the address of the arguments first."""
    declarations: dict[str, None] = {}
    texts, symbols = _start_module([op for each in named.values() for op in each.body], slots, declarations)
    for symbol, function in named.items():
        printer = _Printer(function.body, 1, slots, symbols, declarations)
        texts.append(printer.function(function, symbol, "{} alwaysinline"))
    return "\n\n".join([*texts, "\n".join(declarations)]) + "\n"


def print_module(tasks: Sequence[Task], slots: Sequence[Parameter]) -> str:
    declarations: dict[str, None] = {}
    texts, symbols = _start_module([op for task in tasks for op in task.body], slots, declarations)
    adders: dict[Adder | RunAdder, int] = {}
    for number, task in enumerate(tasks):
        for each in subroutines(task.body):
            if (each, task.team) not in symbols:
                symbols[each, task.team] = f"@shared{len(symbols)}"
                printer = _Printer(each.body, task.team, slots, symbols, declarations, each.arguments)
                texts.append(printer.subroutine(each))
        printer = _Printer(task.body, task.team, slots, symbols, declarations)
        texts.append(printer.task(f"@task{number}"))
        adders |= dict.fromkeys(printer.adders.values(), task.team)
    helpers = [each for adder, team in adders.items() for each in adder.helpers(team)]
    for table in dict.fromkeys(adder.table for adder in adders):
        helpers += [
            (x, 1) for x in (table.print_flush, table.print_close, table.print_grow, table.print_miss)
        ]
    for print_body, width in helpers + [(locks.print_wait, 1)] * bool(adders):
        out = Writer(Uniformity([], width), width, declarations)
        texts.append(out.text(print_body(out)))
    return "\n\n".join([*texts, "\n".join(declarations)]) + "\n"


def _most_groups_alone(groups: Op) -> int:
    return max(_WORTH_SHARING // max(cost(groups.blocks[0]), 1), 1)


def may_be_shared(task: Task) -> bool:
    return any(op.code == "groups" and op.args[0].high > _most_groups_alone(op) for op in walk(task.body))


def _is_trivial(block: Block) -> bool:
    """Whether running it for no lanes is harmless, and cheaper than a branch."""
    return len(block) <= 12 and all(
        op.code in ("get", "set", "exit") or (op.pure and op.code != "load") for op in block
    )


class _Printer:
    def __init__(
        self,
        body: Block,
        width: int,
        slots: Sequence[Parameter],
        symbols: dict[object, str],
        declarations: dict[str, None],
        arguments: Sequence[Op] = (),
    ) -> None:
        self._body, self._symbols, self._used = body, symbols, used(body)
        self._shapes = Uniformity(body, width, arguments)
        self._out = out = Writer(self._shapes, width, declarations)
        loads = sum(op.code == "load" and op.args[0] in self._shapes.varying for op in walk(body))
        out.shares_gathers = loads > _MOST_INLINE_GATHERS
        self._calls = calls.Calls(out, body)
        self._wide: dict[Op, list[str]] = {}
        self._declared_under: dict[Op, Mask] = {}
        self._targets: list[Op] = []
        self._ends: dict[Op, str] = {}
        self._entered_with: dict[Op, Mask] = {}
        self._still_inside: dict[Op, str] = {}
        """For a divergent loop or scope, the address of the mask of lanes that have not left it."""
        self._return = out.label()
        self._status = out.stack("i32")
        self._turns: dict[Op, str] = {}
        """For a load that fetches ahead, how many times its loop has gone round."""
        self.adders = adders_in(out, body)
        for parameter in parameters(body):
            address = out.at_entry(f"getelementptr i64, ptr %arguments, i32 {slots.index(parameter)}")
            out.names[parameter.op] = out.at_entry(f"load {scalar_type(parameter.type)}, ptr {address}")

    def function(self, function: Function, symbol: str, heading: str) -> str:
        out, result = self._out, function.result
        out.names |= {argument: f"%a{n}" for n, argument in enumerate(function.arguments)}
        self._used |= {result} if result else set()
        self._block(self._body)
        returns = scalar_type(result.type) if result else "void"
        out.do(f"ret {returns} {out.scalar(result) if result else ''}")
        formals = "".join(f", {scalar_type(each.type)} {out.names[each]}" for each in function.arguments)
        return out.text(heading.format(f"{returns} {symbol}(ptr %arguments{formals})"))

    def _kind(self, op: Op) -> str:
        """The type in which a value goes into a subroutine, or comes out."""
        return vector_type(op.type, self._out.width) if self._out.width > 1 else scalar_type(op.type)

    def _passed(self, op: Op) -> str:
        return f"{self._kind(op)} {(self._out.vector if self._out.width > 1 else self._out.scalar)(op)}"

    def _returned(self, subroutine: Subroutine) -> str:
        return f"{{{', '.join(map(self._kind, subroutine.results))}}}"

    def subroutine(self, subroutine: Subroutine) -> str:
        out, kind, results = self._out, self._returned(subroutine), "poison"
        out.names |= {argument: f"%a{n}" for n, argument in enumerate(subroutine.arguments)}
        out.mask = "%mask" if out.width > 1 else None
        self._block(self._body)
        for number, result in enumerate(subroutine.results):
            results = out.let(f"insertvalue {kind} {results}, {self._passed(result)}, {number}")
        out.do(f"ret {kind} {results}")
        formals = ", ".join([f"{out.mask_type} %mask", *map(self._passed, subroutine.arguments)])
        return out.text(f"internal {kind} {self._symbols[subroutine, out.width]}({formals}) noinline")

    def task(self, symbol: str) -> str:
        out, mode = self._out, host.float_mode()
        out.entry += ["%mode = alloca i32", *mode.enter]
        for text in mode.declarations:
            out.declare(text)
        out.do(f"store i32 0, ptr {self._status}")
        adders = dict.fromkeys(self.adders.values())
        tables = dict.fromkeys(adder.table for adder in adders)
        for adder in adders:
            adder.open(out)
        for table in tables:
            table.open(out, symbol)
        self._block(self._body)
        for adder in adders:
            adder.close(out)
        for table in tables:
            table.close(out, symbol)
        out.start(self._return)
        out.lines += mode.leave
        out.do(f"ret i32 {out.let(f'load i32, ptr {self._status}')}")
        return out.text(f"i32 {symbol}(ptr %arguments, ptr %counter, i64 %threads)")

    def _block(self, block: Block) -> None:
        out, end = self._out, None
        with out.scope():
            for op in block:
                mask = out.mask
                if op in self._shapes.unmasked:
                    out.mask = self._entered_with[self._targets[-1]]
                self._op(op)
                out.mask = mask
                out.keep_blocks_short()
                if op in self._shapes.narrowing and op is not block[-1]:
                    out.mask = out.both(out.mask, self._lanes_inside(self._targets[-1]))
                    out.jump_unless(out.any(out.mask), end := end or out.label())
        if end:
            out.start(end)

    def _op(self, op: Op) -> None:
        out = self._out
        match op.code:
            case "var" | "get" | "set":
                self._variable(op)
            case "array":
                out.names[op], self._declared_under[op] = arrays.declare(out, op), out.mask
            case "pick":
                out.names[op] = arrays.pick(out, op)
            case "put":
                arrays.put(out, op, self._declared_under[op.args[0]])
            case "scratch":
                start = out.at_entry(f"alloca [{op.attr + 2 * _MARGIN} x i8], align 64")
                out.names[op] = out.at_entry(f"getelementptr i8, ptr {start}, i32 {_MARGIN}")
            case "load" if op in self._turns:
                self._wide[op] = [memory.load_ahead(out, op, self._turns[op])]
                out.names[op] = self._wide[op][0]
            case "load" if any(each.code == "loop" for each in self._targets) and shortcuts.suit(out, op):
                self._wide[op] = shortcuts.load(out, op)
                out.names[op] = self._wide[op][0]
            case "load":
                self._wide[op] = memory.load(out, op)
                if op.access.coherent and not self._shapes.is_uniform(op):
                    out.do("fence acquire")
                out.names[op] = self._wide[op][0]
            case "part":
                out.names[op] = self._wide[op.args[0]][op.attr]
            case "store":
                memory.store(out, op)
            case "atomic" if op in self.adders:
                self.adders[op].add(out, op)
            case "atomic" | "cas":
                out.names[op] = atomic(out, op, op in self._used)
            case "if":
                self._if(op)
            case "for" | "loop" | "scope":
                self._target(op)
            case "exit":
                self._exit(op.attr)
            case "groups":
                self._groups(op)
            case "lanes":
                self._lanes(op)
            case "prefetch":
                if op not in self._shapes.varying:
                    memory.prefetch(out, out.scalar(op.args[0]))
            case "barrier":
                pass
            case "fence":
                out.do("fence release")
            case "assumed":
                out.names[op] = "true"
            case "any":
                out.names[op] = out.scalar(op.args[0])
            case "call":
                out.names[op] = self._calls.call(op, self._symbols[op.attr])
            case "invoke":
                actuals = ", ".join([f"{out.mask_type} {out.spelt(out.mask)}", *map(self._passed, op.args)])
                symbol = self._symbols[op.attr, out.width]
                out.names[op] = out.let(f"call {self._returned(op.subroutine)} {symbol}({actuals})")
            case "result":
                (call,) = op.args
                out.names[op] = out.let(
                    f"extractvalue {self._returned(call.subroutine)} {out.names[call]}, {op.attr}"
                )
            case _:
                out.names[op] = compute(out, op)

    def _variable(self, op: Op) -> None:
        out = self._out
        variable = op if op.code == "var" else op.args[0]
        varying = variable in self._shapes.varying
        kind = vector_type(variable.type, out.width) if varying else scalar_type(variable.type)
        if op.code == "var":
            out.names[op], self._declared_under[op] = out.stack(kind), out.mask
        address = out.names[variable]
        if op.code == "get":
            out.names[op] = out.let(f"load {kind}, ptr {address}")
            return
        new = out.vector(op.args[-1]) if varying else out.scalar(op.args[-1])
        if varying and out.mask != self._declared_under[variable]:
            old = out.let(f"load {kind}, ptr {address}")
            new = out.let(f"select {out.mask_type} {out.mask}, {kind} {new}, {kind} {old}")
        out.do(f"store {kind} {new}, ptr {address}")

    def _if(self, op: Op) -> None:
        out = self._out
        for branch, block in enumerate(op.blocks):
            if not block:
                continue
            rarely = any(each.code == "call" for each in block)
            if op not in self._shapes.divergent:
                condition = out.scalar(op.args[0])
                with out.when(out.let(f"xor i1 {condition}, true") if branch else condition, rarely):
                    self._block(block)
                continue
            condition = out.vector(op.args[0])
            mask = out.both(out.mask, out.negated(condition) if branch else condition)
            with out.scope() if _is_trivial(block) else out.when(out.any(mask), rarely):
                out.mask = mask
                self._block(block)

    def _lanes_inside(self, target: Op) -> str:
        return self._out.let(f"load {self._out.mask_type}, ptr {self._still_inside[target]}")

    def _target(self, op: Op) -> None:
        out, head = self._out, self._out.label()
        end = self._ends[op] = out.label()
        divergent, element = op in self._shapes.divergent, scalar_type(op.type)
        self._entered_with[op] = out.mask
        if divergent:
            self._still_inside[op] = out.stack(out.mask_type)
            out.do(f"store {out.mask_type} {out.spelt(out.mask)}, ptr {self._still_inside[op]}")
        if op.code == "for":
            varying = op in self._shapes.varying
            kind = vector_type(op.type, out.width) if varying else element
            counter = out.stack(kind)
            out.do(f"store {kind} {(out.vector if varying else out.scalar)(op.args[0])}, ptr {counter}")
            turns = out.stack("i32")
            out.do(f"store i32 0, ptr {turns}")
        out.start(head)
        self._targets.append(op)
        with out.scope():
            if divergent and op.code != "scope":
                out.mask = self._lanes_inside(op)
            if op.code == "for":
                index = out.names[op] = out.let(f"load {kind}, ptr {counter}")
                following = out.let(f"add {kind} {index}, {f'splat ({element} 1)' if varying else 1}")
                out.do(f"store {kind} {following}, ptr {counter}")
                if runs := [
                    each for each in op.blocks[0] if each.code == "load" and memory.walks_a_run(out, each, op)
                ]:
                    turn = out.let(f"load i32, ptr {turns}")
                    out.do(f"store i32 {out.let(f'add i32 {turn}, 1')}, ptr {turns}")
                    self._turns |= dict.fromkeys(runs, turn)
                self._test_bound(op)
            if divergent and op.code != "scope":
                out.jump_unless(out.any(out.mask), end)
            self._block(op.blocks[0])
            if op.code != "scope":
                out.jump(head)
        self._targets.pop()
        out.start(end)

    def _test_bound(self, loop: Op) -> None:
        out, stop = self._out, loop.args[1]
        below = "icmp slt" if loop.type.kind == "int" else "icmp ult"
        if all(map(self._shapes.is_uniform, loop.args)):
            out.jump_unless(
                out.let(f"{below} {scalar_type(loop.type)} {out.scalar(loop)}, {out.scalar(stop)}"),
                self._ends[loop],
            )
            return
        going = out.let(f"{below} {vector_type(loop.type, out.width)} {out.vector(loop)}, {out.vector(stop)}")
        out.mask = out.both(out.mask, going)
        out.do(f"store {out.mask_type} {out.mask}, ptr {self._still_inside[loop]}")

    def _exit(self, target: Op) -> None:
        out = self._out
        if target not in self._shapes.divergent:
            out.jump(self._ends[target])
            return
        staying = out.negated(out.spelt(out.mask))
        for crossed in self._targets[self._targets.index(target) :]:
            left = out.both(self._lanes_inside(crossed), staying)
            out.do(f"store {out.mask_type} {left}, ptr {self._still_inside[crossed]}")

    def _lanes(self, op: Op) -> None:
        out, count = self._out, op.args[0]
        width, counter, head, end = out.width, out.stack("i32"), out.label(), out.label()
        out.do(f"store i32 0, ptr {counter}")
        out.start(head)
        with out.scope():
            first = out.names[op] = out.let(f"load i32, ptr {counter}")
            out.jump_unless(out.let(f"icmp slt i32 {first}, {out.scalar(count)}"), end)
            out.do(f"store i32 {out.let(f'add i32 {first}, {width}')}, ptr {counter}")
            if width > 1 and (count.code != "const" or count.attr % width):
                left = out.splat("i32", out.let(f"sub i32 {out.scalar(count)}, {first}"))
                out.mask = out.let(f"icmp slt <{width} x i32> {integers('i32', range(width))}, {left}")
            self._block(op.blocks[0])
            out.jump(head)
        out.start(end)

    def _groups(self, op: Op) -> None:
        out, element = self._out, scalar_type(op.type)
        count = out.scalar(op.args[0])
        count = count if element == "i64" else out.let(f"sext {element} {count} to i64")
        too_many = out.let(f"icmp sgt i64 {count}, {_most_groups_alone(op)}")
        with out.when(out.let(f"and i1 {too_many}, {out.let('icmp eq i64 %threads, 0')}")):
            out.do(f"store i32 1, ptr {self._status}")
            out.jump(self._return)
        # A pool may grow meanwhile, so all go by the count that the first thread saw.
        first = out.let(
            f"cmpxchg ptr {memory.moved(out, '%counter', 8)}, i64 0, i64 {count} monotonic monotonic"
        )
        seen, is_first = (out.let(f"extractvalue {{i64, i1}} {first}, {n}") for n in range(2))
        count = out.let(f"select i1 {is_first}, i64 {count}, i64 {seen}")
        threads = out.intrinsic("smax.i64", "i64", ("i64", "%threads"), ("i64", "1"))
        claims = out.let(f"mul i64 %threads, {_CLAIMS_A_THREAD}")
        claims = out.intrinsic("smax.i64", "i64", ("i64", claims), ("i64", "1"))
        size = out.let(f"add i64 {out.let(f'sdiv i64 {count}, {claims}')}, 1")
        following, claim, head, end = out.stack("i64"), out.label(), out.label(), out.label()
        out.start(claim)
        ticket = out.let("atomicrmw add ptr %counter, i64 1 monotonic")
        out.jump_unless(out.let(f"icmp slt i64 {ticket}, {claims}"), end)
        # Claims that run together are far apart, and so most likely is the memory that they write.
        turn, part = (out.let(f"{x} i64 {ticket}, {threads}") for x in ("udiv", "urem"))
        run = out.let(f"add i64 {out.let(f'mul i64 {part}, {_CLAIMS_A_THREAD}')}, {turn}")
        first = out.let(f"mul i64 {run}, {size}")
        stop = out.intrinsic("smin.i64", "i64", ("i64", out.let(f"add i64 {first}, {size}")), ("i64", count))
        out.do(f"store i64 {first}, ptr {following}")
        out.start(head)
        group = out.let(f"load i64, ptr {following}")
        out.jump_unless(out.let(f"icmp slt i64 {group}, {stop}"), claim)
        out.do(f"store i64 {out.let(f'add i64 {group}, 1')}, ptr {following}")
        out.names[op] = group if element == "i64" else out.let(f"trunc i64 {group} to {element}")
        self._block(op.blocks[0])
        out.jump(head)
        out.start(end)
