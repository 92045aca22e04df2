"""A launch that finds a pool too small loses nothing, and one that does not costs no wait and no copy."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from helpers import REPOSITORY, blocks_taken, cells, import_file, raises_by_sync, run_script

import snodes as sn
from snodes.runtime import growth, pools
from snodes.runtime.growth import Way
from snodes.runtime.session import session

pytestmark = pytest.mark.usefixtures("arch")
COUNT = 200
workloads = import_file(REPOSITORY / "benchmarks" / "workloads.py")


@pytest.fixture
def ways(monkeypatch):
    """Pools start with two blocks and take no more than they must. Gives the precautions that are taken."""
    taken, original = [], growth.Growth.precaution

    def noting(*given, **named):
        taken.append((found := original(*given, **named)).way)
        return found

    monkeypatch.setattr(pools, "_FIRST_BLOCKS", 2)
    monkeypatch.setattr(growth, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(pools.Pools, "can_widen", lambda *_: False)
    monkeypatch.setattr(growth.Growth, "precaution", noting)
    return taken


@pytest.fixture(params=["pointers", "hash", "bitmasked"])
def grid(request, ways):
    x, hashed = sn.field(sn.i32), request.param == "hash"
    top = sn.root.hash(sn.i) if hashed else sn.root.pointer(sn.i, 64).pointer(sn.i, 8)
    (top.bitmasked if request.param == "bitmasked" else top.dense)(sn.i, 4).place(x)
    x[1] = 5
    ways.clear()
    return x


def spread(value=lambda n: n + 1):
    return {(1,): 5} | {(4 * n,): value(n) for n in range(COUNT)}


def nonzero(x):
    return {at: value for at, value in cells(x).items() if value}


@pytest.mark.core
def test_stores_are_simply_made_again(grid, ways):
    @sn.kernel
    def store():
        for n in range(COUNT):
            grid[4 * n] = n + 1

    store()
    assert nonzero(grid) == spread() and set(ways) <= {Way.redo, Way.none}


def test_additions_to_a_cleared_tree_are_undone_by_zeroing_it(grid, ways):
    @sn.kernel
    def add():
        for n in range(COUNT):
            grid[4 * n] += n + 1
            grid[1] += n < 5

    sn.deactivate_all_snodes()
    add()
    assert nonzero(grid) == spread() and set(ways) <= {Way.redo, Way.none}


@pytest.mark.core
def test_a_loop_that_changes_its_particles_is_rehearsed(grid, ways):
    where, calls = sn.field(sn.f32, shape=COUNT), sn.field(sn.i32, shape=COUNT)
    where.from_numpy(np.arange(COUNT) * 4 - 1.5)

    @sn.kernel
    def move() -> int:
        total = 0
        for n in where:
            where[n] += 2
            calls[n] += 1
            grid[int(where[n] * 1.0001)] += n + calls[n]
            total += 1
        return total

    assert move() == COUNT and nonzero(grid) == spread() and (calls.to_numpy() == 1).all()
    assert Way.rehearse in ways and Way.back_up not in ways


@pytest.mark.parametrize("block", [(2, 3), (4, 4), (5, 1)])
def test_a_rehearsal_reaches_every_block_of_a_box(ways, block):
    x, where = sn.field(sn.i32), sn.Vector.field(2, sn.i32, shape=COUNT)
    (top := sn.root.pointer(sn.ij, 500)).dense(sn.ij, block).place(x, offset=(-60, -60))
    where.from_numpy(points := np.random.default_rng(0).integers(-50, 400, (COUNT, 2), np.int32))
    x[0, 0] = 0

    @sn.kernel
    def scatter():
        for p in where:
            where[p] += 1
            for offset in sn.static(sn.grouped(sn.ndrange((-1, 3), 6))):
                x[where[p] + offset] += 1

    scatter()
    expected = Counter((i + a, j + 1 + b) for i, j in points.tolist() for a in range(4) for b in range(6))
    assert nonzero(x) == expected and Way.rehearse in ways
    assert blocks_taken(top) == len({tuple(np.floor_divide(at, block)) for at in [*expected, (0, 0)]})


@pytest.mark.core
def test_a_loop_whose_cells_depend_on_its_own_additions_is_backed_up(grid, ways, capsys):
    @sn.kernel
    def deal(counts: sn.types.ndarray()) -> int:
        tickets = 0
        for n in range(COUNT):
            ticket = sn.atomic_add(tickets, 1)
            grid[4 * ticket] += ticket + 1
            counts[n % 3] += 1
            if ticket == 0:
                print("once")
        return tickets

    assert deal(counts := np.zeros(3, np.int8)) == COUNT == counts.sum(dtype=int)
    assert nonzero(grid) == spread() and Way.back_up in ways and capsys.readouterr().out == "once\n"


def test_a_loop_over_a_growing_tree_visits_only_its_old_blocks(ways):
    top = sn.root.pointer(sn.i, 4096).place(x := sn.field(sn.i32))
    x[0] = 1

    @sn.kernel
    def double(reach: int):
        for i in x:
            x[i + reach] += 1

    for power in range(8):
        double(2**power)
    assert cells(x) == {(i,): 1 for i in range(256)} and blocks_taken(top) == 256


@pytest.mark.parametrize("adds", [False, True])
def test_writes_far_past_the_ends_of_lists_leave_no_gap(ways, adds):
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 8).dynamic(sn.j, 4096, 8).place(x)
    x[0, 0] = 3

    @sn.kernel
    def extend():
        for i in range(8):
            if sn.static(adds):
                x[i, 50 + i] += 7
            else:
                x[i, 50 + i] = 7

    extend()
    assert cells(x) == {(i, j): 7 * (j == 50 + i) for i in range(8) for j in range(51 + i)} | {(0, 0): 3}


def test_calls_that_were_queued_behind_a_growth_run_once_and_in_order(grid):
    history = sn.field(sn.i64, shape=())

    @sn.kernel
    def add(first: int):
        for n in range(first, first + COUNT // 8):
            grid[4 * n] += n + 1

    @sn.kernel
    def note(digit: int):
        history[None] = history[None] * 10 + digit + (grid[4 * digit * (COUNT // 8) - 4] == 0)

    for step in range(8):
        add(step * (COUNT // 8))
        note(step + 1)
    assert history[None] == 12345678 and nonzero(grid) == spread()


def test_a_field_that_is_dropped_stays_until_its_launches_have_run(grid):
    @sn.kernel
    def copy(source: sn.template()):
        for n in source:
            grid[4 * n] = source[n]

    source = sn.field(sn.i32, shape=COUNT)
    source.from_numpy(np.arange(COUNT) + 1)
    copy(source)
    del source
    sn.field(sn.i32, shape=COUNT).fill(-1)
    assert nonzero(grid) == spread()


def test_an_error_beside_a_growth_is_raised_once_the_loop_has_finished(ways):
    sn.root.pointer(sn.i, COUNT).dense(sn.i, 4).place(x := sn.field(sn.i32))
    x[1] = 5

    @sn.kernel
    def overrun():
        for n in range(COUNT + 1):
            x[4 * n] += n + 1

    with raises_by_sync(IndexError, rf"in overrun: index \[{4 * COUNT}\]"):
        overrun()
    assert nonzero(x) == spread()


@pytest.mark.parametrize("binned", [0, 1])
@pytest.mark.parametrize("room_is_dear", [False, True])
@pytest.mark.large
def test_a_steady_step_neither_waits_nor_copies(arch, monkeypatch, binned, room_is_dear):
    if arch == "cpu":
        pytest.skip("the CPU has nothing to wait for")
    monkeypatch.setattr(growth, "_NEGLIGIBLE", 0 if room_is_dear else growth._NEGLIGIBLE)
    step = workloads.mpm(sn, side=16, material="elastic", binned=binned).step
    for _ in range(3):
        step()
        sn.sync()
    device, seen, original = session(), [], growth.Growth.precaution

    def passing_on(name, call, *given):
        seen.append(name)
        return call(*given)

    for owner, names in ((device.backend, "wait download upload allocate free"), (device.memory, "copy")):
        for name in names.split():
            monkeypatch.setattr(owner, name, partial(passing_on, name, getattr(owner, name)))

    def noting(*given, **named):
        found = original(*given, **named)
        seen.extend(found.restores if found.way is Way.back_up else ())
        return found

    monkeypatch.setattr(growth.Growth, "precaution", noting)
    for _ in range(50):
        step()
    monkeypatch.undo()
    assert seen == []


HOST_MEMORY = """
    import resource, numpy as np, snodes as sn
    def used():
        return [int(pages) * resource.getpagesize() for pages in open("/proc/self/statm").read().split()[:2]]
    @sn.kernel
    def wander(x: sn.template(), steps: int):
        for p in range(100):
            n = 0
            while n < steps:
                x[64 * n, 16 * p, 0] += 1
                n += 1
    def add(root):
        x = sn.field(sn.f32)
        root(sn.FieldsBuilder()).pointer(sn.ijk, 4).dense(sn.ijk, 4).place(x)
        x[1, 1, 1] = 1
        wander(x, 1), wander(x, 50)
        assert x.to_coo()[1].sum() == 5101
        return x
    roots = [lambda tree: tree.pointer(sn.ijk, 256), lambda tree: tree.hash(sn.ijk)] * 2
    fields, before = [add(root) for root in roots[:2]], used()
    if LIMITED:
        resource.setrlimit(resource.RLIMIT_AS, (before[0] + (1 << 30),) * 2)
    fields += map(add, roots)
    print(*(after - x < 256 << 20 for after, x in zip(used(), before)))
"""


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.large
def test_on_the_host_address_space_and_memory_follow_the_live_blocks(arch, tmp_path, limited):
    if arch != "cpu":
        pytest.skip("a GPU has memory of its own")
    script = HOST_MEMORY.replace("LIMITED", str(limited))
    assert run_script(tmp_path / "memory.py", script) == ("True True\n", "")


@pytest.mark.core
def test_blocks_that_a_halted_launch_unlinked_keep_their_values_for_its_second_run(ways):
    x, moved, top = sn.field(sn.i32), sn.field(sn.i32), sn.root.pointer(sn.i, 64)
    top.dense(sn.i, 4).place(x)
    sn.root.pointer(sn.i, 64).dense(sn.i, 4).place(moved)
    x.from_numpy(np.arange(256))

    @sn.kernel
    def move(stop: int):
        for n in range(64):
            if n < stop:
                moved[4 * n] += x[4 * n + 1]
                sn.deactivate(top, n)

    move(1)
    sn.sync()  # The backup has its memory now, so the loop itself is what halts.
    move(64)
    assert nonzero(moved) == {(4 * n,): 4 * n + 1 for n in range(64)} and Way.back_up in ways
    assert blocks_taken(top) == 0


@pytest.mark.parametrize("live", [1, 2])
def test_undoing_brings_nothing_back_from_an_earlier_backup(ways, live):
    """Blocks of 8 bytes end in the middle of the 16 that a backup is laid out in."""
    x, device = sn.field(sn.i32), session()
    sn.root.pointer(sn.i, 64).dense(sn.i, 2).place(x)

    @sn.kernel
    def chase():
        for n in range(40):
            x[2 * (n + sn.atomic_add(x[2 * n], 1) // 1000)] += 1

    x.from_numpy(np.ones(2 * live), lo=[0])
    device.memory.allocate(growth._SPARE, 4096)
    device.upload(device.memory.address(growth._SPARE), np.ones(1024, np.int32))
    chase()
    expected = np.zeros(128)
    expected[:80:2] = 2
    expected[: 2 * live] += 1
    assert Way.back_up in ways and np.array_equal(x.to_numpy(), expected)


@pytest.mark.core
def test_a_look_at_one_pool_may_set_off_a_recovery_that_forgets_the_others():
    starving, roomy, tight = (sn.field(sn.i32) for _ in range(3))
    for field in (starving, roomy, tight):
        sn.root.hash(sn.i).place(field)

    @sn.kernel
    def outgrow(count: int):
        for n in range(count):
            starving[n] = 1

    @sn.kernel
    def add(count: int):
        for n in range(count):
            roomy[0] += 1
            tight[n] += 1

    add(3)
    sn.sync()
    outgrow(5000)
    add(4200)
    assert (roomy[0], tight[2], tight[4199], starving[4999]) == (4203, 2, 1, 1)
