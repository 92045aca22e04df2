"""Finds the fewest values from which some others can be computed again.

The 108 amounts that a particle scatters come from about 16 numbers. Those are a minimum cut of the data flow,
found by pushing as many paths as will go, no two through one op, from the results back to what was read.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from snodes.ir.nodes import Op

_Port = tuple[Op | None, bool]
"""An op, on the side of its operands or of its users. None stands for all the results together."""


class Cut(NamedTuple):
    values: list[Op]
    between: set[Op]
    """The ops that compute the results from those values, and from ones that are not `varying`."""


def _is_source(op: Op) -> bool:
    return not op.pure or op.code in ("read", "query", "load")


def narrowest_cut(results: Sequence[Op], varying: Collection[Op], most: int) -> Cut | None:
    """None if it has more than `most` values. Of equal cuts, it gives the one nearest the results."""
    carried: dict[Op, Op | None] = {}
    """For each op on a path, the user that the path came from."""

    def onward(port: _Port) -> Sequence[_Port]:
        op, is_past = port
        if op is None:
            return [(x, False) for x in results if x in varying]
        if is_past:
            return [(x, False) for x in op.args if x in varying] + [(op, False)] * (op in carried)
        return [(carried[op], True)] if op in carried else [(op, True)]

    for _ in range(most + 1):
        start: _Port = (None, True)
        came_from, pending, end = {start: start}, deque([start]), None
        while pending and end is None:
            for port in onward(here := pending.popleft()):
                if port not in came_from:
                    came_from[port] = here
                    pending.append(port)
                    end = port if port[0] and port[1] and _is_source(port[0]) else end
        if end is None:
            between = {op for op, is_past in came_from if op and is_past}
            return Cut([op for op, _ in came_from if op and op not in between], between)
        while end != start:
            (op, is_past), (user, _) = end, came_from[end]
            if op and not is_past and user is op:
                del carried[op]
            elif op and not is_past:
                carried[op] = user
            end = came_from[end]
    return None
