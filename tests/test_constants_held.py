"""Constants in less usual places: on our own objects, in other containers, and behind a helper."""

import collections
import types

import numpy as np
import pytest
from test_constants import compilations  # noqa: F401

import snodes as sn
from snodes.frontend.reach import Reach
from snodes.io import Mesh

pytestmark = pytest.mark.usefixtures("arch")
Pair = collections.namedtuple("Pair", "first second")


@sn.func
def nothing():
    pass


@pytest.mark.filterwarnings("ignore:setting `scale`")
@pytest.mark.parametrize(
    "make",
    [lambda: sn.field(float, 2), lambda: sn.ndarray(float, 2), lambda: sn.FieldsBuilder(), lambda: nothing],
)
def test_an_attribute_that_a_user_sets_on_our_object_is_noticed(make):
    owner = make()

    def helper(thing):
        return thing.scale

    @sn.kernel
    def direct() -> float:
        return owner.scale

    @sn.kernel
    def helped() -> float:
        return helper(owner)

    for owner.scale in (1.0, 2.0, 3.0):
        assert direct() == helped() == owner.scale


def test_a_meshs_new_triangles_are_noticed():
    corners = np.vstack([np.zeros(3), np.eye(3)])
    mesh = Mesh(corners[[(0, 1, 2), (0, 1, 3), (0, 2, 3), (1, 2, 3)]])

    @sn.kernel
    def width() -> float:
        return mesh.bounds[1][0]

    for expected in (1, 2, 4):
        assert width() == expected
        mesh.triangles = mesh.triangles * 2


@pytest.mark.parametrize(
    "wrap",
    [lambda v: Pair(v, 0), lambda v: collections.deque([v]), lambda v: collections.OrderedDict({0: v})],
)
def test_a_vector_is_watched_in_any_container(wrap):
    held = wrap(vector := sn.Vector([0.0, 0.0]))

    @sn.kernel
    def read() -> float:
        return held[0].x

    for vector.x in (1.0, 2.0, 3.0):
        assert read() == vector.x


def test_the_message_of_a_static_assertion_compiles_nothing_in(compilations):  # noqa: F811
    state = types.SimpleNamespace()

    @sn.kernel
    def read() -> int:
        sn.static_assert(state.n < 9, f"{state.n} is too many")
        return state.n

    for state.n in range(5):
        assert read() == state.n
    assert len(compilations) == 2
    state.n = 12
    with pytest.raises(sn.CompilationError, match="12 is too many"):
        read()


class Cloud:
    def __init__(self, points):
        self.points = points

    def count(self):
        return len(self.points)

    def last(self):
        return self.points[-1]


@pytest.mark.parametrize("kind", [np.array, list])
def test_a_helper_runs_again_when_a_long_table_is_rebound(kind, compilations):  # noqa: F811
    cloud = Cloud([])

    @sn.kernel
    def read() -> int:
        return cloud.count() + 1000 * cloud.last()

    for n in range(100, 106):
        cloud.points = kind(range(n))
        assert read() == n + 1000 * (n - 1)
    assert len(compilations) == 2


def test_what_a_helper_finds_in_a_rebound_table_can_still_be_a_constant():
    cloud = Cloud([])

    @sn.kernel
    def read() -> int:
        return sn.Vector.one(int, sn.static(sn.cast(cloud.last(), int))).sum()

    for n in (1, 2, 3, 2):
        cloud.points = np.full(100, n)
        assert read() == n


def test_a_table_that_comes_to_hold_objects_has_their_attributes_watched():
    cloud = Cloud([])

    def helper():
        return getattr(cloud.last(), "size", 0)

    @sn.kernel
    def read() -> int:
        return helper()

    for cloud.points in ([1] * 100, [2] * 100, [3] * 100):
        assert read() == 0
    cloud.points = [item := types.SimpleNamespace()]
    for item.size in (4, 5, 6):
        assert read() == item.size


def test_an_array_with_no_axes_is_a_number():
    saved = types.SimpleNamespace(steps=np.array(3))

    @sn.kernel
    def read(start: float) -> float:
        x = start
        for _ in range(saved.steps):
            x += saved.dt
        return x * saved.dt + sn.sqrt(saved.dt) + int(saved.dt)

    for saved.dt, expected in [(np.array(4.0), 58), (np.array(1.0), 6)]:
        assert read(1) == expected


def test_a_helper_does_not_walk_the_rows_of_a_long_table(monkeypatch):
    cloud, opened, original = Cloud([[n, n] for n in range(1000)]), [], Reach._open
    monkeypatch.setattr(Reach, "_open", lambda self, thing: opened.append(thing) or original(self, thing))

    @sn.kernel
    def read() -> int:
        return cloud.last()[1] + len(cloud.points)

    assert read() == 1999
    assert 0 < len(opened) < 100


def test_a_row_of_a_long_table_cannot_change_under_an_if():
    table = [[n] for n in range(1000)]

    @sn.kernel
    def change(a: int):
        if a:
            table[5].append(1)

    with pytest.raises(sn.CompilationError, match="changes a Python list once"):
        change(0)


def test_a_list_of_objects_is_compared_item_by_item():
    class Part:
        def __init__(self, size):
            self.size = size

    parts = [Part(1), Part(2)]

    @sn.kernel
    def read() -> int:
        return 10 * len(parts) + getattr(parts[0], "size", 0)

    assert read() == 21
    parts.reverse()
    assert read() == 22
    parts.append(Part(3))
    assert read() == 32
    parts[0] = None
    assert read() == 30
