"""Gives each iteration its own stream of random bits, so that no result depends on the threads."""

from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.rewrite import Rewriter
from snodes.ir.statements import Variable
from snodes.ir.types import u64
from snodes.ir.values import Value, cast, constant
from snodes.layout.status import draw

_GOLDEN = 0x9E3779B97F4A7C15


def _mix(x: Value) -> Value:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


class _Streams(Rewriter):
    state: Variable

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "random":
            self.state.set(self.state + _GOLDEN)
            return _mix(self.state.get()).op
        if op.code != "each":
            return self.copy(op)
        builder = current()
        key = self.state.get()
        loop = self.new[op] = builder.emit("each", op.type, tuple(map(self.operand, op.args)), op.attr)
        with builder.inside(loop):
            for index in op.blocks[0]:
                if index.code == "index":
                    self.block([index])
                    key = _mix(key + cast(Value(self.new[index]), u64) * _GOLDEN)
            self.state = Variable(key)
            self.block([inner for inner in op.blocks[0] if inner.code != "index"])
        return loop


def seed_streams(body: Block, task_number: int) -> Block:
    if not any(op.code == "random" for op in walk(body)):
        return body
    with Builder() as builder:
        streams = _Streams()
        streams.state = Variable(_mix(_mix(draw()) + constant(u64, task_number * _GOLDEN)))
        streams.block(body)
    return builder.body
