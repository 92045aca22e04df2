"""Tasks as HIP C++. A team is a thread block, and the grid strides over the groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources

from snodes.ir.nodes import (
    Block,
    Function,
    Op,
    Parameter,
    Subroutine,
    Task,
    alignment,
    are_table,
    functions,
    is_true,
    parameters,
    root,
    subroutines,
    walk,
)
from snodes.ir.optimisations import applies
from snodes.ir.types import i32
from snodes_gpu.atomics import pooled, update, wide_add, worth_pooling
from snodes_gpu.scalars import literal, spelt
from snodes_gpu.trades import Trade, find_trades
from snodes_gpu.unrolling import TURNS, loads_ahead_of_stores, nearly_always_runs, worth_unrolling
from snodes_gpu.wrapping import far_indices

_REGISTERS = 1 << 16
"""That the teams on one NVIDIA processor share."""


def print_module(tasks: Sequence[Task], slots: Sequence[Parameter]) -> str:
    members = "".join(f"  alignas(8) {parameter.type} p{n};\n" for n, parameter in enumerate(slots))
    texts = [
        resources.files(__package__).joinpath("prelude.hip").read_text(),
        f"struct Arguments {{\n{members}}};",
    ]
    body = [op for task in tasks for op in task.body]
    symbols: dict[object, str] = {each: f"slow{n}" for n, each in enumerate(functions(body))}
    symbols |= {each: f"shared{n}" for n, each in enumerate(subroutines(body))}
    texts += [_Printer(slots, symbols, 1).function(each) for each in functions(body)]
    texts += [_Printer(slots, symbols, 1).subroutine(each) for each in subroutines(body)]
    texts += [_Printer(slots, symbols, task.team).task(task, f"task{n}") for n, task in enumerate(tasks)]
    return "\n\n".join(texts) + "\n"


def _blocks_found_in_loops(body: Block) -> set[Op]:
    """The addresses of pools' blocks that a `while` loop works out, where each instruction counts."""
    found = set()
    for op in walk([op for op in walk(body) if op.code == "loop"]):
        if op.code == "offset" and op.args[0].code == "param" and op.args[1].type is i32:
            pool = op.args[0].parameter
            if applies("addresses", pool.has_many_blocks and op.attr == pool.block_bytes <= i32.high):
                found.add(op)
    return found


class _Printer:
    def __init__(self, slots: Sequence[Parameter], symbols: dict[object, str], team: int) -> None:
        self._symbols, self._team = symbols, team
        self._slots = {parameter: f"p{n}" for n, parameter in enumerate(slots)}
        self._names: dict[Op, str] = {}
        self._lines: list[str] = []
        self._depth = 0
        self._unrolled: set[Op] = set()
        self._flattened: set[Op] = set()
        """The `if`s that are printed with no branch, which would keep an unrolled loop's turns apart."""
        self._early: set[Op] = set()
        self._far: set[Op] = set()
        self._blocks: set[Op] = set()
        self._pooled: set[Op] = set()
        self._trades: dict[Op, Trade] = {}

    def function(self, function: Function) -> str:
        formals = [f"{each.type} {self._name(each)}" for each in function.arguments]
        formals += [f"{each.type} {self._slots[each]}" for each in parameters(function.body)]
        self._far = far_indices(function.body)
        returns = function.result.type if function.result else "void"
        with self._braces(f"OUTLINE {returns} {self._symbols[function]}({', '.join(formals)})"):
            self._block(function.body)
            if function.result:
                self._line(f"return {self._name(function.result)};")
        return "\n".join(self._lines)

    def subroutine(self, subroutine: Subroutine) -> str:
        symbol, results = self._symbols[subroutine], subroutine.results
        self._line(f"struct {symbol}_ {{{''.join(f' {x.type} r{n};' for n, x in enumerate(results))} }};")
        formals = ", ".join(f"{each.type} {self._name(each)}" for each in subroutine.arguments)
        with self._braces(f"OUTLINE {symbol}_ {symbol}({formals})"):
            self._block(subroutine.body)
            self._line(f"return {{{', '.join(f'({x.type}){self._name(x)}' for x in results)}}};")
        return "\n".join(self._lines)

    def task(self, task: Task, symbol: str) -> str:
        self._unrolled, self._far = worth_unrolling(task.body), far_indices(task.body)
        self._blocks, self._pooled = _blocks_found_in_loops(task.body), worth_pooling(task.body)
        self._trades = find_trades(task.body) if task.team > 1 else {}
        self._early = {op for loop in self._unrolled for op in loads_ahead_of_stores(loop)}
        self._flattened = {op for loop in self._unrolled for op in loop.blocks[0] if nearly_always_runs(op)}
        # Unless told that one team will do, the compiler spares registers and keeps few loads in flight.
        teams = _REGISTERS // (task.team * task.registers) if task.registers else int(bool(self._unrolled))
        bounds = f"RESIDENT({task.team}, {teams})" if teams else f"__launch_bounds__({task.team})"
        with self._braces(f'extern "C" __global__ void {bounds} {symbol}(Arguments given)'):
            for each in parameters(task.body):
                self._line(f"const {each.type} {self._slots[each]} = given.{self._slots[each]};")
            self._block(task.body)
        return "\n".join(self._lines)

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def _braces(self, heading: str = "") -> Iterator[None]:
        self._line(f"{heading} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def _name(self, op: Op) -> str:
        if op.code == "const":
            return literal(op.type, op.attr)
        return (
            self._slots[op.attr] if op.code == "param" else self._names.setdefault(op, f"v{len(self._names)}")
        )

    def _block(self, block: Block) -> None:
        for op in block:
            args = [self._name(arg) for arg in op.args]
            if op.blocks:
                self._compound(op, args)
            elif op.code in ("load", "store", "atomic", "cas"):
                self._memory(op, args)
            elif (statement := self._statement(op, args)) is not None:
                self._line(statement)
            else:
                self._line(f"{op.type} {self._name(op)} = {self._expression(op, args)};")

    def _statement(self, op: Op, args: list[str]) -> str | None:
        match op.code:
            case "set":
                return f"{args[0]} = {args[1]};"
            case "array":
                entries = f" = {{{', '.join(f'({op.type}){x}' for x in args)}}}" if args else ""
                kind = f"static const {op.type}" if are_table(op.args) else op.type
                return f"{kind} {self._name(op)}[{op.attr}]{entries};"
            case "put":
                return f"{args[0]}[{args[1]}] = {args[2]};"
            case "exit":
                return f"goto after_{self._name(op.attr)};"
            case "prefetch":
                return ";"
            case "barrier":
                return "__syncthreads();"
            case "fence":
                return "__threadfence();"
            case "scratch":
                name = self._name(op)
                return f"__shared__ Pack<char, {op.attr}, 16> {name}_; pointer {name} = {name}_.at;"
            case "invoke":
                return f"auto {self._name(op)} = {self._symbols[op.attr]}({', '.join(args)});"
            case "call" if op.function.result is None:
                return self._expression(op, args) + ";"
        return None

    def _expression(self, op: Op, args: list[str]) -> str:
        if op in self._far:
            args[-1] = f"may_have_wrapped({args[-1]})"
        match op.code:
            case "var" | "get":
                return args[0]
            case "pick":
                return f"{args[0]}[{args[1]}]"
            case "convert":
                return f"({op.type}){args[0]}"
            case "saturate" | "to_half" | "from_half":
                return f"{op.code}({args[0]})"
            case "bitcast":
                return f"bit_cast<{op.type}>({args[0]})"
            case "offset" if op in self._blocks:
                return f"block_at({args[0]}, {args[1]}, {op.attr})"
            case "offset":
                wide = "" if root(op).code == "scratch" else "(i64)"
                return f"{args[0]} + {wide}{args[1]} * {op.attr}"
            case "advance":
                return f"{args[0]} + {op.attr}"
            case "part":
                return f"{args[0]}.at[{op.attr}]" if op.args[0].access.width > 1 else args[0]
            case "result":
                return f"{args[0]}.r{op.attr}"
            case "assumed":
                return "true"
            case "any":
                return f"any_in_lockstep({args[0]})"
            case "call":
                passed = [*args, *(self._slots[each] for each in parameters(op.function.body))]
                return f"{self._symbols[op.attr]}({', '.join(passed)})"
        return spelt(op.code, op.args[-1].type, *args)

    def _compound(self, op: Op, args: list[str]) -> None:
        name = self._name(op)
        if op in self._flattened:
            for each in op.blocks[0]:
                if each.code == "set":
                    variable, new = map(self._name, each.args)
                    self._line(f"{variable} = {args[0]} ? {new} : {variable};")
                else:
                    self._block([each])
            return
        match op.code:
            case "if":
                heading = f"if ({args[0]})"
            case "for":
                if op in self._unrolled:
                    self._line(f"#pragma unroll {TURNS}")
                heading = f"for ({op.type} {name} = {args[0]}; {name} < {args[1]}; ++{name})"
            case "groups":
                heading = f"for (i64 {name}_ = blockIdx.x; {name}_ < {args[0]}; {name}_ += gridDim.x)"
            case "lanes":
                heading = self._lanes(op, name, args[0])
            case code:
                heading = "for (;;)" if code == "loop" else ""
        with self._braces(heading):
            if op.code == "groups":
                self._line(f"{op.type} {name} = {name}_;")
            elif op.code == "lanes":
                self._line(f"i32 {name} = {name}_ + threadIdx.x;")
                if op.args[0].code != "const" or op.args[0].attr % self._team:
                    self._line(f"if ({name} >= {args[0]}) continue;")
            self._block(op.blocks[0])
        if op.code == "if" and op.blocks[1]:
            with self._braces("else"):
                self._block(op.blocks[1])
        if op.code in ("for", "loop", "scope") and any(each.attr is op for each in walk(op.blocks[0])):
            self._line(f"after_{name}:;")

    def _lanes(self, op: Op, name: str, count: str) -> str:
        short = op.args[0].code == "const" and op.args[0].attr * len(list(walk([op]))) <= 400 * self._team
        self._line("#pragma unroll" if short else "#pragma unroll 1")
        if op.args[0].high <= self._team:
            count = "1"
        return f"for (i32 {name}_ = 0; {name}_ < {count}; {name}_ += {self._team})"

    def _traded(self, op: Op, at: str, guard: str, values: list[str]) -> None:
        trade = self._trades[op]
        name = self._name(trade.ops[0])
        if op is trade.ops[0]:
            self._line(trade.declare(name))
        if op in self._pooled:
            self._line(guard + pooled(op, at, values[0], trade.put(name, op, at, ["total"])))
        else:
            self._line(f"{guard}{{ {trade.put(name, op, at, values)} }}")
        if op is trade.ops[-1]:
            self._line(trade.settle(name))

    def _memory(self, op: Op, args: list[str]) -> None:
        access, name = op.access, self._name(op)
        dtype = op.args[2].type if op.code == "store" else op.type
        size, address = access.width * dtype.size, f"({args[0]} + {access.offset})"
        aligned = max(min(alignment(op.args[0], access.offset), size & -size), dtype.size)
        kind = str(dtype) if access.width == 1 else f"Pack<{dtype}, {access.width}, {aligned}>"
        guard = "" if is_true(op.args[1]) else f"if ({args[1]}) "
        if op.code == "store":
            self._line(f"{guard}*({kind}*){address} = {{{', '.join(args[2:])}}};")
        elif op in self._trades:
            self._traded(op, f"({dtype}*){address}", guard, args[2:])
        elif op.code == "atomic" and access.width > 1:
            self._line(f"{guard}{{ {' '.join(wide_add(op, args))} }}")
        elif op in self._pooled:
            action = update(access.operator, dtype, at := f"({kind}*){address}", "total")
            self._line(guard + pooled(op, at, args[2], f"{action};"))
        else:
            at = f"({kind}*){address}"
            if op in self._early:
                action = f"load_unchanging({at})"
            elif op.code == "load":
                action = f"load_coherent({at})" if access.coherent else f"*{at}"
            elif access.crowded and access.operator not in ("and", "or"):
                action = f"{access.operator or 'swap'}_together({', '.join([at, *args[2:]])})"
            elif op.code == "cas":
                action = f"compare_and_swap({at}, {args[2]}, {args[3]})"
            else:
                action = update(access.operator, dtype, at, args[2])
            self._line(
                f"{kind} {name} = {{}}; {guard}{name} = {action};" if guard else f"{kind} {name} = {action};"
            )
