"""`sn.capture` gives what the plain loop gives."""

import functools
import itertools
import os
import signal
import threading
import types

import numpy as np
import pytest
from helpers import blocks_taken, cells, raises_by_sync

import snodes as sn
from snodes.runtime import growth, pools
from snodes.runtime.session import session

pytestmark = pytest.mark.usefixtures("arch")


class Trail:
    """Walkers that leave a trail in one tree, list their steps in a second, and are counted in a third."""

    def __init__(self, walkers=2):
        self.x, self.clock = sn.field(sn.i32, shape=walkers), sn.field(sn.i32, shape=())
        self.trail, self.log, self.now = sn.field(sn.i32), sn.field(sn.i32), sn.field(sn.i32)
        self.top = sn.root.hash(sn.i)
        self.top.dense(sn.i, 4).place(self.trail)
        sn.FieldsBuilder().dense(sn.i, walkers).dynamic(sn.j, 2**12, 8).place(self.log)
        self.counted = sn.FieldsBuilder().pointer(sn.i, 2**12).place(self.now)

    @sn.kernel
    def walk(self, stride: int):
        for p in self.x:
            self.x[p] += stride * (sn.random(sn.u32) % 2 == 0)
            self.trail[self.x[p]] += 1 + self.clock[None]

    @sn.kernel
    def count(self):
        for p in self.x:
            self.log[p].append(self.x[p])
            self.now[self.x[p] + p] += 1
            if p == 0:
                self.clock[None] += 1

    def step(self):
        self.counted.deactivate_all()
        self.walk(2)
        self.count()

    def state(self):
        return [cells(each) for each in (self.x, self.clock, self.trail, self.log, self.now)]


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param([1000], marks=pytest.mark.core),
        pytest.param([1, 1, 1, 0, 3, 494, 500], marks=pytest.mark.large),
    ],
)
def test_a_thousand_steps_in_which_pools_grow_a_hundredfold(init, monkeypatch, pieces):
    monkeypatch.setattr(pools, "_FIRST_BLOCKS", 2)
    monkeypatch.setattr(growth, "_NEGLIGIBLE", 0)
    sn.init(sn.cpu, random_seed=3)
    plain = Trail()
    for _ in range(1001):
        plain.step()
    expected = plain.state()
    init(random_seed=3)
    trail = Trail()
    run = sn.capture(trail.step)
    for times in pieces:
        run(times)
    trail.step()
    assert trail.state() == expected and blocks_taken(trail.top) > 200


@pytest.mark.core
def test_only_the_first_steps_run_python():
    x, calls = sn.field(sn.i32, shape=4), []

    @sn.kernel
    def add(amount: int):
        for i in x:
            x[i] += amount * i

    def step():
        calls.append(1)
        x[0] = 7
        add(2)

    run = sn.capture(step)
    run(9), run(), run(90)
    assert x.to_numpy().tolist() == [7, 200, 400, 600] and len(calls) == 2


@pytest.mark.parametrize("removes", [False, True])
@pytest.mark.large
def test_bins_are_updated_in_a_replay(removes):
    def simulate(repeat):
        x, ids, count = (
            sn.Vector.field(2, sn.f32, shape=300),
            sn.field(sn.i32, shape=300),
            sn.field(sn.i32, shape=()),
        )
        node = sn.FieldsBuilder().pointer(sn.ij, 256)
        node.dense(sn.ij, 8).place(mass := sn.field(sn.i32))
        x.fill(1000)
        ids.from_numpy(np.arange(300) + 1)
        count[None] = 300
        bins = sn.Bins(x, 1.0, grid=mass, carry=(ids,))

        @sn.kernel
        def scatter():
            for p, cell in bins:
                for d in sn.static(sn.grouped(sn.ndrange(2, 2))):
                    mass[cell + d] += ids[p]
            for p in range(bins.count):
                x[p] += sn.Vector([ids[p] % 17 - 8, ids[p] % 13 - 6]) / 2
                if sn.static(removes) and x[p].x > 1300:
                    ids[p] = 0

        def step():
            node.deactivate_all()
            bins.update(count, keep=ids if removes else None)
            scatter()

        repeat(step, 120)
        return cells(mass), count[None], bins.count, sorted(ids.to_numpy()[: bins.count])

    found = simulate(lambda step, n: sn.capture(step)(n))
    assert found == simulate(lambda step, n: [step() for _ in range(n)]) and (found[1] < 300) == removes


@pytest.mark.parametrize("failing", [500, pytest.param(9, marks=pytest.mark.core)])
def test_an_error_names_its_kernel_and_line_and_leaves_the_tree_usable(failing):
    clock, x = sn.field(sn.i32, shape=()), sn.field(sn.i32)
    sn.root.pointer(sn.i, failing).place(x)

    @sn.kernel
    def tick():
        clock[None] += 1

    @sn.kernel
    def mark():
        x[clock[None]] += 1

    run = sn.capture(lambda: (tick(), mark()))
    with raises_by_sync(IndexError, rf"(?s)in mark: index \[{failing}\].*line \d+.*x\[clock\[None\]\]"):
        run(2 * failing)
    assert clock[None] == failing and cells(x) == {(i,): 1 for i in range(1, failing)}
    clock[None] = 0
    run(3)
    assert [x[i] for i in range(5)] == [0, 2, 2, 2, 1]


def test_what_kernels_print_comes_in_order(capsys):
    clock = sn.field(sn.i32, shape=())

    @sn.kernel
    def tell():
        print(sn.atomic_add(clock[None], 1))

    sn.capture(tell)(7)
    sn.sync()
    assert capsys.readouterr().out.split() == list("0123456")


def test_a_value_that_changes_between_runs_is_seen():
    x, settings, gain = sn.field(sn.i32, shape=()), types.SimpleNamespace(amount=1), 1

    @sn.kernel
    def add(amount: int):
        x[None] += amount * gain

    run = sn.capture(lambda: add(settings.amount))
    run(5)
    settings.amount = 10
    run(5)
    for gain in (10, 100, 1000):  # noqa: B007
        run(5)
    assert x[None] == 55555


def refusals():
    a, b, state = sn.field(sn.f32, shape=4), sn.field(sn.f32, shape=4), types.SimpleNamespace(t=0.0, n=0)
    bins = sn.Bins(sn.Vector.field(1, sn.f32, shape=4), 1.0)

    @sn.kernel
    def advance(x: sn.template(), dt: float):
        x[0] += dt

    @sn.kernel
    def drift():
        a[1] = state.t

    @sn.kernel
    def total() -> float:
        return a[0]

    @sn.kernel
    def fill(out: sn.types.ndarray()):
        out[0] = 1

    def stepping(body):
        def step():
            state.t, state.n = state.t + 0.5, state.n + 1
            body()

        return step

    bodies = {
        "the argument `dt` changes from one call of `advance`": lambda: advance(a, state.t),
        "the argument `x` changes from one call of `advance`": lambda: advance((a, b)[state.n % 2], 1),
        "`t` changes from one call of `drift`": drift,
        "it calls `advance` only sometimes": lambda: state.n % 2 and advance(a, 1),
        "it calls `(advance|field.fill)` one time": lambda: advance(a, 1) if state.n % 2 else a.fill(0),
        "reads the result of `total`": total,
        "reads data back, after calling `advance`": lambda: (advance(a, 1), a[0]),
        "copies data from the host": lambda: a.from_numpy(np.zeros(4)),
        "copies the argument `out` of `fill`": lambda: fill(np.zeros(8, np.float32)[::2]),
        "reads the count of some bins": lambda: (bins.update(keep=a), bins.count),
    }
    return {message: stepping(body) for message, body in bodies.items()}


@pytest.mark.parametrize("number", range(10))
def test_a_step_that_cannot_be_replayed_is_refused(number):
    message, step = list(refusals().items())[number]
    with pytest.raises(sn.CaptureError, match=message):
        sn.capture(step)(10)
    step()


def test_bad_arguments_are_refused():
    with pytest.raises(sn.ArgumentError, match="takes a function"):
        sn.capture(3)
    for times in (-1, 2.5):
        with pytest.raises(sn.ArgumentError, match="whole number of times"):
            sn.capture(lambda: None)(times)


def test_a_captured_step_may_be_a_part_of_another_and_may_take_ndarrays():
    array = sn.ndarray(sn.i32, 2)

    @sn.kernel
    def add(out: sn.types.ndarray(), at: int):
        out[at] += 1

    inner = sn.capture(lambda: add(array, 0))
    sn.capture(lambda: (inner(3), add(array, 1)))(6)
    assert array.to_numpy().tolist() == [18, 6]


def test_a_replay_is_one_call_of_the_back_end(monkeypatch):
    x, backend, runs = sn.field(sn.i32, shape=()), session().backend, []
    chain = backend.chain

    def counting(*given):
        run = chain(*given)
        return lambda repeats: (runs.append(repeats), run(repeats))

    monkeypatch.setattr(backend, "chain", counting)

    @sn.kernel
    def add():
        x[None] += 1

    run = sn.capture(add)
    run(3), run(40)
    assert x[None] == 43 and runs == [1, 40]


@pytest.fixture
def adder():
    x = sn.field(sn.i32, shape=())

    @sn.kernel
    def add(amount: int):
        x[None] += amount

    return x, add


def tenth_times():
    """Functions that are true at every tenth call."""
    n, box, table, space, counter = 0, [0], {"n": 0}, types.SimpleNamespace(n=0), itertools.count(1)
    history = []

    def by_variable():
        nonlocal n
        n += 1
        return n % 10 == 0

    def by_list():
        box[0] += 1
        return box[0] % 10 == 0

    def by_dict():
        table["n"] += 1
        return table["n"] % 10 == 0

    def by_attribute():
        space.n = (space.n + 1) % 10
        return not space.n

    def by_length():
        history.append(None)
        return len(history) % 10 == 0

    def by_argument(given):
        given[0] += 1
        return given[0] % 10 == 0

    others = functools.partial(by_argument, [0]), lambda: next(counter) % 10 == 0
    held, tick = {"count": itertools.count(1)}, itertools.count(1).__next__
    unnamed = (
        functools.partial(lambda given: next(given) % 10 == 0, itertools.count(1)),
        lambda given=counter: next(given) % 10 == 0,
        lambda: next(held["count"]) % 10 == 0,
        lambda: tick() % 10 == 0,
    )
    return [by_variable, by_list, by_dict, by_attribute, by_length, *others, *unnamed]


@pytest.mark.parametrize("number", range(11))
def test_a_step_that_counts_in_python_is_not_replayed(adder, number):
    (x, add), is_tenth = adder, tenth_times()[number]
    run = sn.capture(lambda: (add(1), is_tenth() and add(100)))
    with pytest.warns(UserWarning, match="runs as a plain loop"):
        run(5)
    with pytest.raises(sn.CaptureError, match="calls `add` only sometimes"):
        run(20)
    assert x[None] == 110


def test_a_change_deep_in_containers_is_seen(adder):
    (x, add), scene, sizes = adder, {"bodies": [[{"parts": [[1]]}]]}, bytearray([0])
    scene["bodies"].append(scene)
    run = sn.capture(lambda: add(scene["bodies"][0][0]["parts"][0][0] + sizes[0]))
    run(5)
    scene["bodies"][0][0]["parts"][0][0] = 10
    run(5)
    sizes[0] = 90
    run(5)
    assert x[None] == 555


def test_a_step_may_assert_under_pytest(adder):
    x, add = adder

    def step():
        assert add(1) is None

    sn.capture(step)(5)
    assert x[None] == 5


def test_a_tally_that_a_kernel_reads_is_not_left_behind():
    x, n = sn.field(sn.i32, shape=()), 0

    @sn.func
    def tens():
        return n // 10

    @sn.kernel
    def add():
        x[None] += tens()

    def step():
        nonlocal n
        n += 1
        add()

    with pytest.raises(sn.CaptureError, match="changes `n`"):
        sn.capture(step)(30)
    assert (n, x[None]) == (10, 1)


def test_on_the_host_random_numbers_go_on_from_an_error():
    def simulate(repeat):
        sn.init(sn.cpu)
        x, clock = sn.field(sn.f32, shape=9), sn.field(sn.i32, shape=())

        @sn.kernel
        def draw():
            clock[None] += 1
            x[clock[None]] = sn.random()

        with pytest.raises(IndexError):
            repeat(draw, 100)
        clock[None] = 0
        draw()
        return x[1]

    assert simulate(lambda step, n: sn.capture(step)(n)) == simulate(lambda f, n: [f() for _ in range(n)])


def test_tallies_that_a_step_never_looks_at_do_not_stop_a_replay(adder):
    (x, add), n, box, table, space = adder, 0, [0], {"n": 0}, types.SimpleNamespace(t=0.0, dt=0.5)

    def step():
        nonlocal n
        n += 1
        box[0] += 1
        table["n"] += 1
        space.t += space.dt
        add(1)

    sn.capture(step)(20)
    assert (x[None], n, box, table, space.t) == (20, 2, [2], {"n": 2}, 1)


@pytest.mark.parametrize("make", [lambda: [1], lambda: {0: 1}, lambda: np.ones(1, int)])
def test_a_container_that_changes_between_runs_is_seen(adder, make):
    (x, add), settings = adder, make()
    inner = sn.capture(lambda: add(settings[0]))
    run = sn.capture(lambda: inner())
    run(5)
    settings[0] = 10
    run(5)
    assert x[None] == 55


@pytest.mark.parametrize("lent", [False, True])
def test_python_that_writes_the_kernels_memory_is_not_left_out(lent):
    sn.init(sn.cpu)
    total, ours = sn.field(sn.i32, shape=()), sn.ndarray(sn.i32, 2)
    array = np.from_dlpack(ours) if lent else np.zeros(2, np.int32)
    given = ours if lent else array

    @sn.kernel
    def add(out: sn.types.ndarray()):
        out[0] += 1
        total[None] += out[0]

    def step():
        array[:] = 0
        add(given)

    sn.capture(lambda: add(given))(5)
    assert array[0] == 5 and total[None] == 15
    with pytest.warns(UserWarning, match="writes the array `array` from Python"):
        sn.capture(step)(10)
    assert total[None] == 25


@pytest.mark.parametrize("element", [sn.u1, sn.i8, sn.f64, sn.types.vector(3, sn.i16), sn.math.mat2])
def test_ndarrays_are_filled_copied_and_stored_into_in_a_replay(element):
    a, b, total = sn.ndarray(element, (3, 5)), sn.ndarray(element, (3, 5)), sn.field(sn.i32, shape=())
    expected = np.ones((3, 5, *a.element_shape), a.dtype.numpy)
    expected[2, 3] = 0

    @sn.kernel
    def spoil(x: sn.types.ndarray(element)):
        total[None] += 1
        x[0, 0] = sn.zero(x[0, 0])

    def step():
        a.fill(1)
        a[2, 3] = 0
        b.copy_from(a)
        spoil(a)

    run = sn.capture(step)
    run(3)
    b.fill(0)
    run(2)
    assert np.array_equal(b.to_numpy(), expected) and total[None] == 5


def test_memory_that_has_gone_is_never_replayed_on(init):
    builder, array = sn.FieldsBuilder(), sn.ndarray(sn.i32, 4)
    builder.pointer(sn.i, 4).place(x := sn.field(sn.i32))
    tree, runs = builder.finalize(), [sn.capture(lambda: x.fill(1)), sn.capture(lambda: array.fill(1))]
    for run, destroy in zip(runs, (tree.destroy, init), strict=True):
        run(4)
        destroy()
        with pytest.raises(sn.LayoutError, match="destroyed"):
            run(4)


@pytest.mark.parametrize("options", [{"debug": True}, {"memory_limit": 4096}, {"kernel_profiler": True}])
def test_options_change_no_result(init, options):
    def simulate(repeat):
        init(**options)
        repeat((trail := Trail()).step, 12)
        return trail.state()

    assert simulate(lambda step, n: sn.capture(step)(n)) == simulate(lambda f, n: [f() for _ in range(n)])


@pytest.mark.large
def test_ctrl_c_stops_a_run_between_two_steps(adder):
    x, add = adder
    run = sn.capture(lambda: (add(1), add(-1), add(0)))
    run(3)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(10**12)
    run(3)
    assert x[None] == 0


def test_memory_that_a_step_does_not_use_may_come_and_go(adder, monkeypatch):
    (x, add), backend, chains = adder, session().backend, []
    chain, run = backend.chain, sn.capture(lambda: add(1))
    monkeypatch.setattr(backend, "chain", lambda *given: (chains.append(1), chain(*given))[1])
    for _ in range(4):
        run(3)
        sn.ndarray(sn.i32, 4)
    assert x[None] == 12 and len(chains) == 1


@pytest.mark.parametrize(
    ("settings", "name"), [({0: 1}, "get"), ([1], "__getitem__"), (np.ones(1, int), "item")]
)
def test_a_container_that_is_read_through_its_bound_method_is_watched(settings, name):
    x, read, log = sn.field(sn.i32, ()), getattr(settings := settings.copy(), name), [].append

    @sn.kernel
    def add(amount: int):
        x[None] += amount

    run = sn.capture(lambda: log(add(read(0))))
    run(5), run(5)
    settings[0] = 10
    run(5)
    assert x[None] == 60
