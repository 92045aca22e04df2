import math
import warnings

import numpy as np
import pytest
from helpers import raises_by_sync

import snodes as sn
from snodes.runtime import kernel as kernels

pytestmark = pytest.mark.usefixtures("arch")
LIMIT = 3


@pytest.fixture
def compilations(monkeypatch):
    made, original = [], kernels.Compiled
    monkeypatch.setattr(kernels, "Compiled", lambda *given: made.append(given[0]) or original(*given))
    return made


def test_integer_division_floors_and_is_zero_for_zero():
    @sn.kernel
    def divide(a: int, b: int) -> tuple[int, int, float, int, int]:
        return a // b, a % b, a / b, sn.raw_div(a, b), sn.raw_mod(a, b)

    assert [divide(7, 2), divide(-7, 2), divide(7, -2)] == [
        (3, 1, 3.5, 3, 1),
        (-4, 1, -3.5, -3, -1),
        (-4, -1, -3.5, -3, 1),
    ]
    assert divide(7, 0)[:3] == (0, 0, math.inf)
    assert divide(-(2**31), -1)[:2] == (-(2**31), 0)


def test_constants_follow_the_same_rules():
    @sn.kernel
    def run() -> tuple[int, int, float, int, int]:
        return 7 // 0, 7 % 0, 1 / 0, int(1e30), int(math.nan)

    assert run() == (0, 0, math.inf, 2**31 - 1, 0)


def test_conversion_truncates_and_saturates():
    @sn.kernel
    def convert(x: float) -> tuple[int, sn.u8, sn.i64]:
        return int(x), sn.cast(x, sn.u8), sn.i64(x)

    assert [convert(x) for x in (-2.9, 300.5, math.nan)] == [(-2, 0, -2), (300, 255, 300), (0, 0, 0)]
    assert convert(math.inf) == (2**31 - 1, 255, 2**63 - 1)


def test_integers_and_shift_counts_wrap_and_bools_add():
    @sn.kernel
    def run(a: int, n: int) -> tuple[int, int, int, int]:
        return a + 1, 1 << n, sn.bit_shr(-a - 1, 31), (n < a) + (n < a)

    assert run(2**31 - 1, 33) == (-(2**31), 2, 1, 2)


def test_defaults_come_from_init(init):
    init(default_fp=sn.f64, default_ip=sn.i64)

    @sn.kernel
    def run(n: int) -> tuple[int, float]:
        third = 1 / 3
        return n * n, third * sn.math.vec2(n).x

    assert run(2**20) == (2**40, 2**20 / 3)


def test_a_local_keeps_its_first_type_with_a_warning():
    @sn.kernel
    def run(x: float) -> float:
        whole = 7
        whole *= x
        return whole

    with pytest.warns(UserWarning, match="keeps its first type") as caught:
        assert run(0.5) == 3
    assert caught[0].filename == __file__


def test_copies_keep_every_bit():
    bits = np.array([1, 0x7FA00001, 0x80000000, 0xFFC12345], np.uint32)
    a, b = sn.field(sn.f32, shape=4), sn.field(sn.f32)
    sn.root.pointer(sn.i, 2).dense(sn.i, 2).place(b)
    a.from_numpy(bits.view(np.float32))

    @sn.kernel
    def copy():
        for n in a:
            b[n] = a[n]

    copy()
    assert np.array_equal(b.to_numpy().view(np.uint32), bits)


def test_funcs_take_defaults_and_return_early_or_in_tuples():
    @sn.func
    def first_above(limit, step=2):
        for n in range(10):
            if n * step > limit:
                return n, n * 0.5
        return -1, 0

    @sn.kernel
    def run(limit: int) -> tuple[int, float]:
        n, half = first_above(limit)
        return n + 100 * first_above(step=5, limit=limit)[0], half

    assert [run(5), run(30)] == [(203, 1.5), (699, 0)]


def test_arguments_are_copied_unless_they_are_templates():
    @sn.func
    def change(copy, shared: sn.template()):
        copy[0] += 1
        shared[0] += 1

    @sn.kernel
    def run() -> sn.math.ivec2:
        a, b = sn.Vector([1]), sn.Vector([1])
        change(a, b)
        return a[0], b[0]

    assert run().to_list() == [1, 2]


def test_and_or_and_the_conditional_evaluate_only_what_they_need():
    calls = sn.field(sn.i32, shape=())

    @sn.func
    def noted(x):
        calls[None] += 1
        return x

    @sn.kernel
    def run(a: int) -> tuple[int, int, float, bool, bool]:
        return a and noted(5), a or noted(6), noted(1) if a else 0.5, 0 < a <= 2, a not in (1, 2)

    assert (run(0), calls[None]) == ((0, 6, 0.5, False, True), 1)
    assert (run(2), calls[None]) == ((5, 2, 1, True, False), 3)


def test_swaps_read_before_they_write():
    x = sn.field(sn.i32, shape=2)
    x.from_numpy([1, 2])

    @sn.kernel
    def run() -> sn.math.ivec4:
        a, v = 3, sn.Vector([4, 5])
        x[0], x[1] = x[1], x[0]
        v.xy = v.yx
        a, v[0] = v[0], a
        return sn.math.ivec4(x[0], a, v)

    assert run().to_list() == [2, 5, 3, 4]


def test_dataclasses_have_methods_and_nest():
    @sn.dataclass
    class Ball:
        centre: sn.math.vec2
        radius: float

        @sn.func
        def grow(self, by):
            self.radius += by

    pair = sn.types.struct(ball=Ball, tag=sn.i8)
    x = pair.field(shape=3)

    @sn.kernel
    def run(given: Ball) -> pair:
        for n in x:
            x[n] = pair(given, n)
            x[n].ball.grow(n)
        return x[2]

    assert run(Ball([1, 2], radius=0.5)).to_dict() == {"ball": {"centre": [1, 2], "radius": 2.5}, "tag": 2}
    x[1].ball.centre.y = 9
    assert x.to_numpy()["ball"]["centre"].tolist() == [[1, 2], [1, 9], [1, 2]]


def test_templates_take_constants_functions_and_tuples_of_fields():
    a, b = sn.field(sn.i32, shape=1), sn.field(sn.i32, shape=1)

    @sn.func
    def double(x):
        return 2 * x

    @sn.kernel
    def run(targets: sn.template(), change: sn.template(), amount: sn.template()):
        for target in sn.static(targets):
            target[0] += change(amount)

    run((a, b), double, 1)
    run((a,), double, 10)
    run(amount=-100, change=abs, targets=[b])
    assert (a[0], b[0]) == (22, 102)


def test_a_changed_global_closure_or_attribute_is_never_stale(monkeypatch):
    class Settings:
        scale = 1

    x, settings = sn.field(sn.i32, shape=1), Settings()

    @sn.kernel
    def run() -> int:
        total = x[0]
        for _ in sn.static(range(LIMIT)):
            total += settings.scale
        return total

    assert run() == 3
    monkeypatch.setitem(globals(), "LIMIT", 4)
    assert run() == 4
    settings.scale = 10
    assert run() == 40
    x = sn.field(sn.i32, shape=1)
    x[0] = 1
    assert run() == 41
    monkeypatch.setitem(globals(), "LIMIT", 5)
    settings.scale = 0.5
    with warnings.catch_warnings(action="ignore"):
        assert run() == 1


def test_a_scalar_that_keeps_changing_stops_recompiling_and_keeps_its_precision(compilations):
    @sn.data_oriented
    class Clock:
        def __init__(self):
            self.t, self.steps = 0.1, 0

        @sn.kernel
        def read(self) -> tuple[sn.f64, int]:
            return math.sin(self.t) / 3, self.steps * 2 if self.steps > 4 else -1

    clock = Clock()
    for _ in range(9):
        assert clock.read() == (math.sin(clock.t) / 3, clock.steps * 2 if clock.steps > 4 else -1)
        clock.t, clock.steps = clock.t + 0.1, clock.steps + 1
    assert len(compilations) == 2


def test_swapped_fields_compile_once_each_way(compilations):
    class Pair:
        def __init__(self):
            self.old, self.__new = sn.field(sn.i32, shape=1), sn.field(sn.i32, shape=1)

        @sn.kernel
        def advance(self):
            self.__new[0] = self.old[0] + 1

        def step(self):
            self.advance()
            self.old, self.__new = self.__new, self.old

    pair = Pair()
    for _ in range(7):
        pair.step()
    assert (pair.old[0], len(compilations)) == (7, 2)


@pytest.mark.large
def test_random_numbers_depend_on_the_seed_alone(init):
    def draw(**options):
        init(**options)
        x = sn.Vector.field(2, sn.f32, shape=60_000)

        @sn.kernel
        def fill():
            for n in x:
                x[n] = sn.random(), sn.randn()

        fill()
        first = x.to_numpy()
        fill()
        assert not np.array_equal(first, x.to_numpy())
        return first

    drawn = draw(random_seed=5)
    assert np.array_equal(drawn, draw(random_seed=5, cpu_max_num_threads=1))
    assert not np.array_equal(drawn, draw(random_seed=6))
    assert 0 <= drawn[:, 0].min() < drawn[:, 0].max() < 1
    assert np.allclose([drawn.mean(axis=0), drawn.var(axis=0)], [[0.5, 0], [1 / 12, 1]], atol=0.02)


def test_print_formats_values_and_keeps_text_as_text(capsys):
    nasty = '%s {0} "); /* \\ \0 é\n'

    @sn.kernel
    def speak(größe: int, x: float):
        print(größe, x, sn.Vector([x, 2]), sep="|")
        print(f"{x:.2f} {größe:03d} {größe * 2=}", nasty, end="")
        print("{} {name:e}".format(größe, name=x), "%d%% of %.1f" % (größe, x))  # noqa: UP031, UP032

    speak(7, 1.5)
    sn.sync()
    assert (
        capsys.readouterr().out
        == f"7|1.500000|[1.500000, 2.000000]\n1.50 007 größe * 2=14 {nasty}7 1.500000e+00 7% of 1.5\n"
    )


def test_each_iteration_prints_its_line(capsys):
    @sn.kernel
    def speak():
        for n in range(100):
            if n % 3 == 0:
                print(n)

    speak()
    sn.sync()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(0, 100, 3))


def test_assert_needs_debug(init):
    @sn.kernel
    def check(x: int):
        for n in range(20):
            assert n != x, f"met {n}"

    check(3)
    sn.sync()
    init(debug=True)
    check(30)
    with raises_by_sync(AssertionError, "met 3"):
        check(3)
