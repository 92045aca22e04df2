"""Cuts a kernel into tasks: each parallel loop is one, and so is each stretch of code between them.

A value that crosses a cut is computed again if it is pure, and otherwise goes through a shared cell,
as does a variable.
"""

from collections.abc import Iterator
from itertools import count, groupby

from snodes.ir.builder import Builder
from snodes.ir.nodes import FLOATING, Block, Op, walk
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.types import in_memory
from snodes.ir.values import Value, cast
from snodes.layout.buffers import Buffer
from snodes.layout.status import SHARED
from snodes.layout.storage import SharedCell


def split(body: Block, cells_in_use: int, buffer: Buffer = SHARED) -> list[Block]:
    pieces: list[Block] = []
    for is_loop, run in groupby(body, lambda op: op.code == "each"):
        ops = list(run)
        pieces += [[op] for op in ops] if is_loop else [ops]
    imports = [list(_imports(piece)) for piece in pieces]
    crossing = dict.fromkeys(op for ops in imports for op in ops if not op.pure)
    cells = {
        op: SharedCell(in_memory(op.type), number, buffer)
        for op, number in zip(crossing, count(cells_in_use))
    }
    tasks = []
    for piece, needed in zip(pieces, imports, strict=True):
        with Builder() as builder:
            copier = _Copier(cells)
            for op in needed:
                if op.code != "var":
                    copier.new[op] = (
                        cast(cells[op].read([]), op.type).op if op in cells else copier.copy(op) or op
                    )
            copier.block(piece)
        prune(builder.body)
        tasks.append(builder.body)
    return [task for task in tasks if task]


def _imports(piece: Block) -> Iterator[Op]:
    """What the piece needs from earlier ones, each op after its own operands."""
    seen = set(walk(piece))
    pending = [(arg, False) for op in walk(piece) for arg in op.args][::-1]
    while pending:
        op, expanded = pending.pop()
        if expanded:
            yield op
        elif op not in seen and op.code not in FLOATING:
            seen.add(op)
            pending.append((op, True))
            pending += [(arg, False) for arg in op.args if op.pure]


class _Copier(Rewriter):
    def __init__(self, cells: dict[Op, SharedCell]) -> None:
        super().__init__()
        self._cells = cells

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "var" and op in self._cells:
            self._cells[op].write([], self.operands(op)[0])
            return None
        result = self._on_shared_variable(op) if op.args and op.args[0].code == "var" else self.copy(op)
        if op in self._cells and result is not None:
            self._cells[op].write([], Value(result))
        return result

    def _on_shared_variable(self, op: Op) -> Op | None:
        cell = self._cells.get(op.args[0])
        if cell is None:
            return self.copy(op)
        if op.code == "get":
            return cast(cell.read([]), op.type).op
        if op.code == "modify":
            return cast(cell.update([], op.attr, self.operands(op)[1]), op.type).op
        cell.write([], self.operands(op)[1])
        return None
