"""Programs that could pass for right: each gives Python's answer, a warning or an error."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import snodes as sn

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.filterwarnings("error::UserWarning")]

ATOMICS = {
    sn.atomic_add: operator.add, sn.atomic_sub: operator.sub, sn.atomic_mul: operator.mul,
    sn.atomic_min: min, sn.atomic_max: max,
    sn.atomic_and: operator.and_, sn.atomic_or: operator.or_, sn.atomic_xor: operator.xor,
}  # fmt: skip


def expected(python, dtype, old, operand):
    result = python(old, operand)
    if python in (min, max) and dtype.is_integer:
        result = min(max(result, dtype.low), dtype.high)
    return dtype(int(result) if dtype.is_integer else result)


@pytest.mark.parametrize(
    ("dtype", "given", "olds", "operands"),
    [
        (sn.u1, sn.u1, [0, 1], [0, 1]),
        (sn.u1, sn.i32, [0, 1], [-1, 0, 1, 2, 256]),
        (sn.u1, sn.f32, [0, 1], [-1.0, 0.0, 0.5, 1.0]),
        (sn.u8, sn.i32, [0, 100], [-3, 7, 300]),
        (sn.i8, sn.u32, [0, 100], [7, 200]),
        (sn.u32, sn.f32, [10, 1000], [-3.0, 0.0, 3.0]),
        (sn.u64, sn.f64, [10], [-3.0, 3.0]),
        (sn.i32, sn.i64, [-5, 5], [-(2**40) - 1, 2, 2**40 + 1]),
        (sn.i32, sn.u1, [-5, 5], [0, 1]),
        (sn.f32, sn.u32, [-1.5, 8.0], [0, 3]),
    ],
    ids=str,
)
def test_atomics_across_types(dtype, given, olds, operands):
    warnings.filterwarnings("ignore", "this local keeps|this float is truncated")
    atomics = list(ATOMICS)[: 5 if dtype.is_float or given.is_float else 8]
    cells = sn.field(dtype, shape=len(atomics))

    @sn.kernel
    def run(old: dtype, operand: given, out: sn.types.ndarray()):
        for n, atomic in sn.static(enumerate(atomics)):
            cells[n], out[1, n], shared = old, old, old
            for _ in range(1):
                private = old
                out[4, n] = atomic(cells[n], operand)
                atomic(out[1, n], operand)
                atomic(shared, operand)
                atomic(private, operand)
                out[2, n] = private
            out[0, n], out[3, n] = cells[n], shared

    for old, operand in itertools.product(olds, operands):
        out = np.zeros((5, len(atomics)), dtype.numpy)
        run(old, operand, out)
        right = [expected(ATOMICS[each], dtype, old, operand) for each in atomics]
        stored = out.view(np.uint8) if dtype is sn.u1 else out
        assert stored.tolist() == [right] * 4 + [[old] * len(atomics)], (old, operand)


def test_many_hits_leave_a_bool_true():
    hit, grid = sn.field(sn.u1, shape=()), sn.field(sn.u1)
    sn.root.pointer(sn.i, 4).dense(sn.i, 4).place(grid)

    @sn.kernel
    def run() -> bool:
        seen = False
        for _ in range(256):
            hit[None] += True
            grid[5] += 1
            seen += True
        return seen

    assert run() and hit.to_numpy().view(np.uint8) == 1 and grid.to_numpy().view(np.uint8)[5] == 1


def test_subtracting_a_changing_attribute_keeps_its_precision():
    total = sn.field(sn.f64, shape=())

    class Clock:
        @sn.kernel
        def back(self):
            total[None] = 0
            total[None] -= self.step

    clock = Clock()
    for clock.step in (0.1, 0.2, 0.3):
        clock.back()
        assert total[None] == -clock.step


def test_operands_that_cannot_be_meant():
    count = sn.field(sn.i32, shape=())

    @sn.kernel
    def half():
        count[None] += 0.5

    @sn.kernel
    def tally(a: int) -> int:
        n = a > 0
        n += a > 1
        return n

    @sn.kernel
    def mask():
        shared = 1.0
        for i in range(4):
            shared &= i

    with pytest.warns(UserWarning, match="truncated to an i32"):
        half()
    with pytest.warns(UserWarning, match="keeps its first type, u1"):
        tally(2)
    with pytest.raises(sn.CompilationError, match="does not take f32"):
        mask()


def search(stop: int, key: int) -> int:
    j = -1
    sn.loop_config(serialize=True)
    for j in range(stop):
        if j == key:
            break
    return j


def parallel_steps(stop: int, key: int) -> int:
    i, j = -1, -2
    for i in range(key, stop, 3):  # noqa: B007
        pass
    for j in range(stop, key, -2):  # noqa: B007
        pass
    return 100 * i + j


def box(stop: int, key: int) -> int:
    i, j = -1, -2
    for i, j in sn.ndrange(stop, (2, key)):  # noqa: B007
        pass
    return 100 * i + j


def an_argument(stop: int, key: int) -> int:
    for key in range(stop):  # noqa: B007
        pass
    return key


def an_outer_index(stop: int, key: int) -> int:
    total = 0
    for i in range(key):
        for i in range(stop):  # noqa: B007
            pass
        total += i
    return total


def inside_a_parallel_loop(stop: int, key: int) -> int:
    total = 0
    for i in range(key):
        j = 50
        for j in range(stop):
            if j == i:
                break
        total += j
    return total


def unrolled(stop: int, key: int) -> int:
    j = k = -1
    for j in sn.static(range(6)):
        if j == key:
            break
    if stop > 0:
        for k in sn.static(range(3)):  # noqa: B007
            pass
    return 100 * j + k


def next_turn(stop: int, key: int) -> int:
    total, j = 0, 7
    while total < 50:
        total += j + 1
        for j in range(stop):  # noqa: B007
            pass
    return total + key


@pytest.mark.parametrize(
    "program",
    [search, parallel_steps, box, an_argument, an_outer_index, inside_a_parallel_loop, unrolled, next_turn],
)
def test_a_loop_variable_keeps_its_last_value(program, monkeypatch):
    cases = list(itertools.product([0, 1, 9], [0, 4, 20]))
    kernel = sn.kernel(program)
    found = [kernel(*case) for case in cases]
    monkeypatch.setattr(sn, "loop_config", lambda serialize: None)
    assert found == [program(*case) for case in cases]


def test_shadowing_is_refused_only_where_it_has_no_answer():
    x = sn.field(sn.i32, shape=4)

    @sn.func
    def last(n: sn.template()):
        for n in sn.static(range(3)):  # noqa: B007
            pass
        return n

    @sn.kernel
    def harmless() -> int:
        i = sn.Vector([0.5, 2.0])
        for i in x:
            x[i] = i
        mine = 40
        return last(mine) + mine

    @sn.kernel
    def unordered() -> int:
        i = 0
        for i in x:
            x[i] = 0
        return i

    assert harmless() == 42 and x[3] == 3
    with pytest.raises(sn.CompilationError, match="`i` is read after this loop"):
        unordered()


def test_a_global_behind_an_ended_local(monkeypatch):
    monkeypatch.setitem(globals(), "scale", 3)

    @sn.kernel
    def run(a: int) -> int:
        if a > 0:
            scale = 10
        return scale

    with pytest.warns(UserWarning, match="`scale` ended with its block"):
        run(1)


def counts(x: sn.template()):
    n = 0
    for _ in x:
        n = n + 1


def halves(x: sn.template()):
    n = 1.0
    for _ in x:
        n /= 2


def keeps_the_best(x: sn.template()):
    best = 0
    for i in x:
        if x[i] > best:
            best = x[i]


def shares_a_temporary(x: sn.template()):
    total = 0
    for i in x:
        total = 0
        for j in range(i):
            total += j


def keeps_the_last(x: sn.template()) -> int:
    last = 0
    for i in x:
        last = x[i]
    return last


def numbers_items(x: sn.template()):
    n = 0
    for i in x:
        x[n] = i
        n += 1  # noqa: SIM113


def sums_into_a_cell(x: sn.template()):
    for i in range(1, 4):
        x[0] = x[0] + x[i]


def fills_a_histogram(x: sn.template()):
    bins = sn.Vector([0, 0])
    for i in x:
        bins[x[i]] = bins[x[i]] + 1


@pytest.mark.parametrize(
    "program",
    [
        counts,
        halves,
        keeps_the_best,
        shares_a_temporary,
        keeps_the_last,
        numbers_items,
        fills_a_histogram,
        sums_into_a_cell,
    ],
)
def test_a_race_warns(program):
    with pytest.warns(UserWarning, match="is a race") as caught:
        sn.kernel(program)(sn.field(sn.i32, shape=4))
    assert {each.filename for each in caught} == {__file__}


def test_safe_uses_of_a_shared_local_do_not_warn():
    x = sn.field(sn.i32, shape=3)
    x.from_numpy(np.array([4, 9, 2]))

    @sn.kernel
    def run(mark: int) -> tuple[int, int, int, int]:
        found, best, total, v = 0, 0, 0, sn.Vector([1, 2, 3])
        for i in x:
            if x[i] == 9:
                found = mark + 1
            if x[i] > best:
                sn.atomic_max(best, x[i])
            total += x[i]
        for i in range(3):
            v[i] = v[i] * total + found
        sn.loop_config(serialize=True)
        for i in x:
            total = total + i
        for _ in range(1):
            total = total * 2
            x[0] = x[0] * 2
        return found, best, total, v[2]

    assert run(4) == (5, 9, 36, 50)


@sn.func
def size_of(x: sn.template()):
    count = 0
    for _ in x:
        count += 1
    return count


@sn.func
def accumulate(x: sn.template()):
    for i in range(1, 100):
        x[i] += x[i - 1]


def func_in_the_range(x: sn.template()):
    sn.loop_config(serialize=True)
    for i in range(1, size_of(x)):
        x[i] += x[i - 1]


def func_in_between(x: sn.template()):
    sn.loop_config(parallelize=1)
    n = size_of(x)
    for i in range(1, n):
        x[i] += x[i - 1]


def loop_in_a_func(x: sn.template()):
    sn.loop_config(serialize=True)
    accumulate(x)


def loop_in_a_static_loop(x: sn.template()):
    sn.loop_config(serialize=True)
    for start, stop in sn.static([(1, 50), (50, 100)]):
        for i in range(start, stop):
            x[i] += x[i - 1]


@pytest.mark.parametrize(
    "program", [func_in_the_range, func_in_between, loop_in_a_func, loop_in_a_static_loop]
)
def test_loop_config_reaches_its_loop(program):
    x = sn.field(sn.i32, shape=100)
    x.fill(1)
    sn.kernel(program)(x)
    assert x.to_numpy().tolist() == list(range(1, 101))


def test_loop_config_with_no_loop_warns_and_reaches_no_other():
    x = sn.field(sn.i32, shape=100)

    @sn.kernel
    def misplaced():
        for i in x:
            sn.loop_config(serialize=True)
            x[i] = 1
        for i in x:
            x[i] += 1
        sn.loop_config(serialize=True)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        misplaced()
    assert ["must come before its loop" in str(each.message) for each in caught] == [True, True]
    assert misplaced.explain().count("a parallel loop") == 2


def test_a_branch_that_static_leaves_out_may_call_what_is_not_there():
    bins = None

    @sn.kernel
    def count(n: int) -> int:
        total = 0
        for _ in range(n):
            if sn.static(bins is not None):
                for _ in bins.near([0]):
                    total += 100
            total += 1
        return total

    assert count(3) == 3
