"""Python's values in a kernel: when it compiles again, what it keeps alive, and what it refuses."""

import collections
import enum
import functools
import gc
import math
import random
import types
import weakref

import numpy as np
import pytest
from helpers import import_file

import snodes as sn
from snodes.runtime import kernel as kernels

pytestmark = pytest.mark.usefixtures("arch")


@pytest.fixture
def compilations(monkeypatch):
    made, original = [], kernels.Compiled
    monkeypatch.setattr(kernels, "Compiled", lambda *given: made.append(given[0]) or original(*given))
    return made


@sn.dataclass
class Wind:
    speed: sn.f64
    way: sn.math.vec2


def kernel_of(path, body, heading="a: int"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    path.write_text(
        "import collections, math\nimport numpy as np\nimport snodes as sn\n"
        "x, LOG, TABLE, ROWS = sn.field(int, shape=4), [], [4, 5, 6], np.arange(6.0).reshape(2, 3)\n"
        "def push(items, item):\n    items.append(item)\n"
        "def root(value):\n    return np.sqrt(value)\n"
        "@sn.func\ndef add(items: sn.template(), item):\n    items.append(item)\n"
        f"@sn.kernel\ndef run({heading}) -> int:\n{lines}"
    )
    return import_file(path).run


def test_numbers_that_keep_changing_compile_twice_however_they_are_read(compilations):
    class Scene:
        def __init__(self):
            self.t, self.step, self.wind = 0.5, 0, Wind(1.0, [0, 1])
            self.gravity, self.pull = sn.Vector([0.0, 0.1]), sn.Vector([0.0, 0.1])
            self.pair, self.array = (0.1, 0.2), np.array([0.1, 0.2])

        @property
        def later(self):
            return self.t + 1

        def ramp(self, limit=0.9):
            return min(self.later / 2, limit) if self.t > 0.7 else 0.25

        def advance(self):
            self.t, self.step = self.t + 0.1, self.step + 1
            self.gravity, self.pair, self.array = self.gravity * 1.1, (self.t, 0.3), self.array / 3
            self.pull.y += 0.1
            self.wind.speed *= 0.9

        def in_python(self):
            t = self.t
            return (
                *(self.ramp(), np.exp(t), self.gravity.norm(), self.pull.y, self.pair[0]),
                *(self.array.sum(), self.wind.speed, table[self.step], weigh(1.0, t), t, t > 0.75),
            )

        @sn.kernel
        def in_kernel(self) -> tuple[(sn.f64,) * 11]:
            t = sn.static(self.t)
            is_late = 0
            one = sn.cast(1, sn.f64)
            if t > 0.75:
                is_late = 1
            return (
                *(self.ramp(), np.exp(t), self.gravity.norm(), self.pull.y, self.pair[0]),
                *(self.array.sum(), self.wind.speed, table[self.step], weigh(one, t)),
                *(sn.Vector([t, 0]).x, is_late),
            )

    def weigh(x, t):
        return x * (t / 3)

    scene, table = Scene(), np.linspace(0, 1, 8)
    for _ in range(8):
        assert scene.in_kernel() == scene.in_python()
        scene.advance()
    assert len(compilations) == 2


def test_a_number_that_is_needed_as_a_constant_leaves_the_others_hidden(compilations):
    @sn.func
    def unrolled(count):
        total = 0
        for k in sn.static(range(count)):
            total += k
        return total

    @sn.kernel
    def run() -> float:
        return unrolled(count) + t

    for step in range(12):
        count, t = 3 + step % 2, step / 2
        assert run() == sum(range(count)) + t
    assert len(compilations) == 3


def test_fields_chosen_by_a_changing_number_compile_once_each_way(compilations):
    a, b = sn.field(sn.i32, shape=4), sn.field(sn.i32, shape=4)

    def newer():
        return (b, a)[frame % 2]

    @sn.kernel
    def step():
        source = sn.static(a if frame % 2 == 0 else b)
        for i in source:
            newer()[i] = source[i] + 1

    for frame in range(8):  # noqa: B007
        step()
    assert (a[0], len(compilations)) == (8, 3)


def test_a_changed_enum_is_still_that_member():
    Mode = enum.IntEnum("Mode", "SLIP STICK")

    @sn.kernel
    def sticks() -> int:
        return sn.static(mode is Mode.STICK) + 10 * mode.value

    for mode in [*Mode, *Mode]:
        assert sticks() == (mode is Mode.STICK) + 10 * mode.value


def test_a_helper_is_followed_into_another_module(tmp_path):
    (tmp_path / "snodes_config.py").write_text("DT = 1.0\ndef steps(time=8):\n    return time / DT\n")
    config = import_file(tmp_path / "snodes_config.py")

    @sn.kernel
    def run() -> float:
        return config.steps() + config.DT

    for config.DT in (1.0, 2.0, 4.0):
        assert run() == 8 / config.DT + config.DT


def test_what_a_helper_makes_or_counts_causes_no_compilation(compilations):
    class Maker:
        calls = 0

        def settings(self):
            self.calls += 1
            return types.SimpleNamespace(scale=2)

        @property
        def weights(self):
            return np.array([1.0, 2.0])

        @functools.cached_property
        def offset(self):
            return 5

    maker, array = Maker(), np.ones(3)

    def body() -> float:
        return maker.settings().scale + maker.weights[1] + maker.offset + array.sum() + array.T[0]

    first, second = sn.kernel(body), sn.kernel(body)
    for _ in range(3):
        assert (first(), second()) == (13, 13)
        gc.collect()
    assert (len(compilations), maker.calls) == (2, 2)


def test_a_helper_runs_again_only_when_its_numbers_change():
    def noise():
        return random.random() + t

    @sn.kernel
    def run() -> sn.f64:
        return noise()

    for t in (0.0, 1.0, 2.0):
        assert t <= run() == run() < t + 1


def test_a_helper_that_starts_to_write_a_field_writes_it_once():
    x = sn.field(sn.i32, shape=1)

    def count():
        if t > 1:
            x[0] = x[0] + 1
        return t

    @sn.kernel
    def run() -> int:
        return count()

    for t in range(4):
        assert (run(), x[0]) == (t, max(t - 1, 0))


def test_a_changed_float_prints_as_it_did_at_first(capsys, compilations):
    @sn.kernel
    def speak():
        print(t, f"{t:.9f}")

    for t in (1234.1, 1234.2, 1234.3):
        speak()
        sn.sync()
        assert capsys.readouterr().out == f"{t:f} {t:.9f}\n"
    assert len(compilations) == 2


class Slots:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


Named = collections.namedtuple("Named", "x")
HOLDERS = {
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda state: state.x),
    "dict": (lambda x: {"x": x}, lambda state: state["x"]),
    "list": (lambda x: [x], lambda state: state[0]),
    "named tuple": (Named, lambda state: state.x),
    "slots": (Slots, lambda state: state.x),
    "nested": (lambda x: {"a": [types.SimpleNamespace(x=x)]}, lambda state: state["a"][0].x),
    "closure": (lambda x: lambda: x, lambda state: state()),
}


@pytest.mark.parametrize("is_template", [True, False], ids=["template", "closure variable"])
@pytest.mark.parametrize(("wrap", "unwrap"), HOLDERS.values(), ids=HOLDERS)
def test_a_kernel_keeps_no_field_alive(wrap, unwrap, is_template, compilations):
    @sn.kernel
    def given(state: sn.template()):
        unwrap(state)[0] += 1

    @sn.kernel
    def found():
        unwrap(state)[0] += 1

    for _ in range(2):
        state = wrap(sn.field(sn.i32, shape=4))
        for _ in range(2):
            given(state) if is_template else found()
            gc.collect()
        assert unwrap(state)[0] == 2
        field, state = weakref.ref(unwrap(state)), None
        gc.collect()
        assert field() is None
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "body",
    [
        "found = []\nif a > 0:\n    found.append(1)",
        "found = []\nfor j in range(a):\n    found.append(x[j])",
        "found = [1]\nwhile a > x[0]:\n    found.pop()",
        "found = {}\nif a > 0:\n    found.update(k=1)",
        "found = {'k': []}\nif a > 0:\n    found['k'].append(1)",
        "found = {1}\nif a > 0:\n    found.add(2)",
        "found = collections.deque()\nif a > 0:\n    found.append(2)",
        "found = [1, 2]\nif a > 0:\n    found.reverse()",
        "found = []\nif a > 0:\n    push(found, a)",
        "found = [a]\nif a > 0:\n    push(found, a)",
        "found = []\nif a > 0:\n    add(found, a)",
        "found = []\nif a > 0:\n    list.append(found, 1)",
        "found = []\na > 0 and found.append(1)",
        "found = []\nfor j in sn.static(range(3)):\n    if a == j:\n        break\n    found.append(j)",
        "found = []\nfor j in sn.static(range(3)):\n    if a == j:\n        continue\n    found.append(j)",
        "found = iter((1, 2))\nif a > 0:\n    x[0] = next(found)",
        "for i in x:\n    LOG.append(1)",
        "if a > 0:\n    ROWS.fill(1)",
    ],
)
def test_a_container_cannot_change_under_a_run_time_decision(body, tmp_path):
    with pytest.raises(sn.CompilationError, match="once, while the kernel is compiled"):
        kernel_of(tmp_path / "changes.py", f"{body}\nreturn 0")(1)


@pytest.mark.parametrize(
    "body",
    [
        "found = []\nfound.append(1)\nif a > 0:\n    found[0] = 2",
        "found = {}\nif a > 0:\n    found['k'] = 2",
        "if a > 0:\n    TABLE[0] = 2",
        "found = [1]\nif a > 0:\n    found += [2]",
        "found = [1]\nif a > 0:\n    del found[0]",
    ],
)
def test_a_python_item_cannot_be_assigned(body, tmp_path):
    with pytest.raises(sn.CompilationError):
        kernel_of(tmp_path / "assigns.py", f"{body}\nreturn 0")(1)


@pytest.mark.parametrize(
    "body",
    [
        "found = []\nfor j in sn.static(range(3)):\n    found.append(a)\nreturn sum(found)",
        "found = []\nfor j in sn.static(range(3)):\n    push(found, a)\nreturn sum(found)",
        "found = [1]\nif len(TABLE) > 2:\n    found.append(2)\nreturn sum(found)",
        "found = [1]\nif len(TABLE) > 2:\n    found.append(x[0] + 2)\nreturn sum(found)",
        "found = [1, 1]\nif a > 0:\n    found[0] = 2\nreturn sum(found)",
        "n = 0\nif a > 0:\n    found = [1]\n    found.append(2)\n    n = sum(found)\nreturn n",
        "n = 0\nif a > 0:\n    n = TABLE.index(6) + TABLE.count(4)\nreturn n",
        "n = 0\nfor j in sn.static(range(4)):\n    found = []\n    if j == a:\n        continue\n"
        "    found.append(1)\n    n += len(found)\nreturn n",
    ],
)
def test_a_container_can_change_where_that_happens_exactly_once(body, tmp_path):
    assert kernel_of(tmp_path / "sound.py", body)(1) == 3


def test_a_helper_that_changes_a_list_of_its_own_under_a_run_time_decision_warns():
    log = []

    def note():
        log.append(1)

    @sn.kernel
    def run(a: int):
        if a:
            note()

    with pytest.warns(UserWarning, match="once, while the kernel is compiled"):
        run(0)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        ("np.sqrt(a)", "write `sn.sqrt`"),
        ("np.arctan2(1, x[0])", "write `sn.atan2`"),
        ("np.exp(sn.Vector([a, 1.0])).x", "write `sn.exp`"),
        ("np.clip(a, 0, 1)", "write `sn.math.clamp`"),
        ("np.linalg.norm(sn.Vector([a, 1.0]))", r"write `v.norm\(\)`"),
        ("np.float32(a)", r"write `sn.cast\(x, np.float32\)`"),
        ("np.sinc(a)", "snodes.math"),
        ("math.floor(a)", "write `sn.floor`"),
        ("math.fsum([a, 1.0])", "snodes.math"),
        ("root(a)", "snodes.math"),
        ("TABLE[a]", "list takes only constant indices.*field"),
        ("ROWS[0, a]", "NumPy array takes only constant indices.*field"),
        ("ROWS[a][0]", "NumPy array takes only constant indices.*field"),
        ("ROWS[sn.Vector([0, a])]", "NumPy array takes only constant indices.*field"),
        ("{0: 1}[a]", "dict takes only constant indices"),
    ],
)
def test_python_on_a_run_time_value_says_what_to_write(use, advice, tmp_path):
    with pytest.raises(TypeError, match=advice) as caught:
        kernel_of(tmp_path / "late.py", f"return {use}")(1)
    assert caught.value.spans[-1].text() in use


def test_python_works_on_constants(tmp_path):
    body = "k = 1\nreturn np.sqrt(9) + math.floor(1.5) + TABLE[k] + ROWS[k, 2] + sn.Vector(TABLE)[a]"
    assert kernel_of(tmp_path / "early.py", body)(2) == 3 + math.floor(1.5) + 5 + 5 + 6


def test_a_property_is_read_at_each_call():
    ticks = [0.0]

    class Clock:
        @property
        def now(self):
            ticks[0] += 1
            return ticks[0]

        @sn.kernel
        def read(self) -> float:
            return self.now

    clock = Clock()
    for _ in range(4):
        assert clock.read() == ticks[0]


def test_a_dropped_kernel_lets_go_of_a_template_that_it_also_reads():
    def use():
        state = {"x": sn.field(sn.i32, shape=1)}

        @sn.kernel
        def run(given: sn.template()):
            given["x"][0] = state["x"][0]

        run(state)
        return weakref.ref(state["x"])

    field = use()
    gc.collect()  # The kernel, which is in a cycle, goes first.
    gc.collect()
    assert field() is None


def test_a_change_is_seen_after_any_number_of_calls_and_under_any_name():
    class Settings:
        gain = 1

    settings, names = Settings(), ["class", "a b", "x) or (True", "ﬁ"]
    vars(settings).update(dict.fromkeys(names, 0))

    @sn.kernel
    def read() -> int:
        total = settings.gain + getattr(settings, "late", 0)
        for name in sn.static(names):
            total += getattr(settings, name)
        return total

    for number, name in enumerate([*names, "late", "gain"]):
        assert [read() for _ in range(4)] == [1 + 10 * number] * 4
        setattr(settings, name, 10 + (name == "gain"))
    assert read() == 61


def test_a_global_that_comes_to_shadow_a_builtin_is_seen(monkeypatch):
    def helper():
        return round(2.4)

    @sn.kernel
    def direct() -> float:
        return round(2.4)

    @sn.kernel
    def through_python() -> float:
        return helper()

    assert (direct(), through_python()) == (2, 2)
    monkeypatch.setitem(globals(), "round", lambda x: 9)
    assert (direct(), through_python()) == (9, 9)
