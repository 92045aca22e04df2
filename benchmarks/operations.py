"""One operation on a tree in each workload, so that its size, contention and layout can be varied.

Each answers with its `error`, which must be zero.
"""

from workloads import Workload


def _checked(step, found, right):
    return Workload(step, lambda: {"error": abs(found() - right)}, 1, 1)


def _sum_of(sn, field):
    @sn.kernel
    def total() -> sn.i64:
        found = sn.cast(0, sn.i64)
        for at in sn.grouped(field):
            found += field[at]
        return found

    return total


def _lists(sn, lists, chunk):
    x, top = sn.field(sn.i32), sn.root.dense(sn.i, lists)
    return x, top.dynamic(sn.j, 2**30, chunk).place(x)


def _blocks(sn, kind, cells):
    """A node of 2^22 cells, each over so many of the field's."""
    x = sn.field(sn.i32)
    node = sn.root.hash(sn.i) if kind == "hash" else getattr(sn.root.pointer(sn.i, 2**13), kind)(sn.i, 2**9)
    node.dense(sn.j, cells).place(x)
    return x, node


def appends(sn, count, lists=4096, chunk=256, run=1, pops=False):
    """Each `run` of items goes to the next list. The lists are then popped empty, or else cleared."""
    x, node = _lists(sn, lists, chunk)

    @sn.kernel
    def fill():
        for n in range(count):
            x[n // run % lists].append(1)

    @sn.kernel
    def drain():
        for n in range(count):
            x[n // run % lists].pop()

    fill()
    empty = drain if pops else node.deactivate_all
    return _checked(lambda: (empty(), fill()), _sum_of(sn, x), count)


def far_writes(sn, count, gap=1, chunk=256):
    """Writes past the end of one list, `gap` items apart."""
    x, node = _lists(sn, 1, chunk)

    @sn.kernel
    def write():
        for n in range(count // gap):
            x[0, n * gap + gap - 1] = gap

    return _checked(lambda: (node.deactivate_all(), write()), _sum_of(sn, x), count // gap * gap)


def short_lists(sn, lists=64, chunk=256, calls=10):
    """Loops over lists of 200 items."""
    x, _ = _lists(sn, lists, chunk)

    @sn.kernel
    def fill():
        for n in range(200 * lists):
            x[n % lists].append(0)

    @sn.kernel
    def mark():
        for at in sn.grouped(x):
            x[at] = 1

    fill()
    return _checked(lambda: [mark() for _ in range(calls)], _sum_of(sn, x), 200 * lists)


def activations(sn, count, blocks=4096, kind="pointer"):
    """Additions, spread over a cleared tree's first `blocks`."""
    x, node = _blocks(sn, kind, 64)

    @sn.kernel
    def add():
        for n in range(count):
            x[n % blocks, n // blocks % 64] += 1

    return _checked(lambda: (node.deactivate_all(), add()), _sum_of(sn, x), count)


def deactivations(sn, live, freed=64, cells=8, kind="pointer", calls=10):
    """Frees some of the `live` blocks, and takes them again."""
    x, node = _blocks(sn, kind, cells)

    @sn.kernel
    def take(count: int):
        for n in range(count):
            x[n, 0] = 1

    @sn.kernel
    def free():
        for n in range(freed):
            sn.deactivate(node, n)

    def step():
        for _ in range(calls):
            take(freed)
            free()

    take(live)
    return _checked(step, _sum_of(sn, x), live - freed)
