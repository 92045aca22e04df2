"""The two things that every pass does: copy a block through a builder, and drop what is dead."""

from snodes.ir.builder import current
from snodes.ir.nodes import FORMS, LOOPS, Block, Op, walk
from snodes.ir.values import Value

_EFFECTS = frozenset(code for code, form in FORMS.items() if form.effect)


class Rewriter:
    """Copies ops to the current builder. A pass overrides `rewrite` for the ops that it changes."""

    def __init__(self) -> None:
        self.new: dict[Op, Op] = {}

    def operand(self, op: Op) -> Op:
        return self.new.get(op, op)

    def operands(self, op: Op) -> list[Value]:
        return [Value(self.operand(arg)) for arg in op.args]

    def block(self, block: Block) -> None:
        builder = current()
        for op in block:
            builder.span = op.span
            result = self.rewrite(op)
            if result is not None:
                self.new[op] = result

    def rewrite(self, op: Op) -> Op | None:
        return self.copy(op)

    def may_set(self, loop: Op) -> set[Op] | None:
        """The variables that the copy of a loop sets. A pass that adds sets must answer None."""
        return {self.operand(op.args[0]) for op in walk(loop.blocks[0]) if op.code in ("set", "modify")}

    def copy(self, op: Op) -> Op | None:
        builder = current()
        args = tuple([self.operand(arg) for arg in op.args])
        if op.pure:
            new = builder.pure(op.code, op.type, args, op.attr)
            return builder.narrowed(new, op.low, op.high) if op.is_narrowed else new
        if op.code == "if" and args[0].code == "const":
            self.block(op.blocks[0 if args[0].attr else 1])
            return None
        new = builder.emit(op.code, op.type, args, self.new[op.attr] if op.code == "exit" else op.attr)
        if op.blocks:
            self.new[op] = new
            may_set = self.may_set(op) if op.code in LOOPS else None
            for branch, inner in enumerate(op.blocks):
                with builder.inside(new, branch, may_set):
                    self.block(inner)
        return new


def dependencies(body: Block) -> dict[Op, list[Op]]:
    """Beside its operands, a variable needs its sets, a loop its exits and indices, and any op its owner."""
    needs: dict[Op, list[Op]] = {}

    def survey(block: Block, owner: Op | None) -> None:
        for op in block:
            needs[op] = [owner] if owner else []
            if op.code in ("set", "modify", "index"):
                needs[op.args[0]].append(op)
            elif op.code == "exit":
                needs[op.attr].append(op)
            for inner in op.blocks:
                survey(inner, op)

    survey(body, None)
    return needs


def prune(body: Block, *results: Op) -> None:
    """Removes, in place, every op that neither an effect nor one of `results` depends on."""
    _cut_unreachable(body)
    needs = dependencies(body)
    pending = [*results, *(op for op in needs if op.code in _EFFECTS)]
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        if op not in live:
            live.add(op)
            pending += op.args
            pending += needs.get(op, ())

    def sweep(block: Block) -> None:
        block[:] = [op for op in block if op in live]
        for op in block:
            for inner in op.blocks:
                sweep(inner)

    sweep(body)


def _cut_unreachable(block: Block) -> None:
    kept: Block = []
    for op in block:
        for inner in op.blocks:
            _cut_unreachable(inner)
        if op.code == "if" and op.args[0].code == "const":
            kept += op.blocks[0 if op.args[0].attr else 1]
        else:
            kept.append(op)
        if kept and kept[-1].code == "exit":
            break
    block[:] = kept
