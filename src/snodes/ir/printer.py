"""The IR as pseudo-Python, for people."""

from collections.abc import Iterator

from snodes.ir.nodes import Access, Block, Function, Op, Subroutine, Task, functions, subroutines
from snodes.ir.types import void


def show(task: Task) -> str:
    printer = _Printer()
    lines = []
    called: list[Function | Subroutine] = [*functions(task.body), *subroutines(task.body)]
    for function in called:
        lines.append(f"def {printer.name(function)}({', '.join(map(printer.name, function.arguments))}):")
        lines += printer.block(function.body, 1)
        results = function.results if isinstance(function, Subroutine) else filter(None, [function.result])
        if returned := ", ".join(map(printer.name, results)):
            lines.append(f"    return {returned}")
    lines.append(f"task(team={task.team}):  # {task.name}")
    lines += [f"    # {note}" for note in task.notes]
    return "\n".join([*lines, *printer.block(task.body, 1)])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[object, str] = {}

    def name(self, thing: Op | Function | Subroutine) -> str:
        if isinstance(thing, Op) and thing.code in ("const", "param"):
            return repr(thing.attr)
        prefix = {Op: "v", Function: "slow", Subroutine: "shared"}[type(thing)]
        return self._names.setdefault(thing, f"{prefix}{len(self._names)}")

    def _detail(self, attr: object) -> str:
        if isinstance(attr, Access):
            fields = zip(attr._fields, attr, Access(), strict=True)
            return ", ".join(f"{key}={it}" for key, it, usual in fields if it != usual)
        if isinstance(attr, Op | Function | Subroutine):
            return self.name(attr)
        return "" if attr is None else repr(attr)

    def block(self, block: Block, depth: int) -> Iterator[str]:
        indent = "    " * depth
        if not block:
            yield f"{indent}pass"
        for op in block:
            inside = ", ".join(filter(None, [*map(self.name, op.args), self._detail(op.attr)]))
            if op.code == "if":
                yield f"{indent}if {inside}:"
            elif op.blocks and op.type is not void:
                yield f"{indent}for {self.name(op)} in {'range' if op.code == 'for' else op.code}({inside}):"
            elif op.blocks:
                yield f"{indent}with {op.code}({inside}) as {self.name(op)}:"
            else:
                result = "" if op.type is void and op.code != "invoke" else f"{self.name(op)}: {op.type} = "
                yield f"{indent}{result}{op.code}({inside})"
            for branch, inner in enumerate(op.blocks):
                if branch and not inner:
                    continue
                if branch:
                    yield f"{indent}else:"
                yield from self.block(inner, depth + 1)
