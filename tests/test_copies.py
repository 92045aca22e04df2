"""Copying, pickling and converting what users hold, and writes from Python that must not be lost."""

import copy
import pickle

import numpy as np
import pytest
from helpers import cells, every_grid, raises_by_sync

import snodes as sn

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.filterwarnings("error::UserWarning")]
either_copy = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


def particle_type():
    inner = sn.types.struct(id=sn.i32, alive=sn.u1)
    return sn.types.struct(mass=sn.f64, position=sn.math.vec3, tag=inner)


@every_grid
@either_copy
def test_a_copy_has_the_same_cells_and_memory_of_its_own(grid, duplicate):
    x, beside = sn.field(sn.f32), sn.field(sn.i8)
    grid().place(beside, x, offset=(-5, 3))
    x[-5, 3], x[10, 20], beside[0, 10] = 1, 0, 2
    before, new = cells(x), duplicate(x)
    assert cells(new) == before
    new[-5, 3], new[18, 26] = 7, 8
    assert cells(x) == before
    x.parent(2).deactivate_all()
    assert (new[-5, 3], new[18, 26]) == (7, 8)


@either_copy
def test_copies_of_structs_and_lists(duplicate):
    particles = particle_type().field(shape=3, offset=-1, layout=sn.Layout.SOA)
    particles[-1].position.y, particles[1].tag.alive = 2, True
    new, member = duplicate(particles), duplicate(particles.position)
    particles.fill(0)
    assert new[-1].position.y == member[-1].y == 2 and new[1].tag.alive

    items = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).dynamic(sn.j, 2**20, chunk_size=8).place(items)
    items[1, 40], items[2, 0] = 5, 0
    sn.activate(items.parent(2), 3)
    new = duplicate(items)
    assert new[1].append(6) == 41 and new[1, 40] == 5 and new.parent(2).active_count() == 3
    assert [items[i].length() for i in range(4)] == [0, 41, 1, 0] and new[2].length() == 1


def test_a_copied_object_keeps_its_fields_in_one_tree():
    @sn.data_oriented
    class Grid:
        def __init__(self):
            self.builder, self.kind = sn.FieldsBuilder(), particle_type()
            self.a, self.b, self.table = sn.field(sn.i32), sn.field(sn.i32), sn.ndarray(sn.i32, 2)
            self.blocks = self.builder.pointer(sn.i, 4)
            self.blocks.dense(sn.i, 2).place(self.a)
            self.blocks.dense(sn.i, 2).place(self.b)
            self.tree, self.same, self.box = self.builder.finalize(), self.a, sn.ndrange(2)

        @sn.kernel
        def step(self):
            for i in self.a:
                self.b[i] += self.a[i]

    old = Grid()
    old.a[2], old.table[1] = 5, 9
    old.step()
    new = copy.deepcopy(old)
    new.step()
    new.table[1] += 1
    assert (old.b[2], new.b[2], old.table[1], new.table[1]) == (5, 10, 9, 10) and new.same is new.a
    new.blocks.deactivate_all()
    assert (new.a[2], new.b[2], old.a[2]) == (0, 0, 5)
    new.tree.destroy()
    assert old.b[2] == 5
    with pytest.raises(sn.LayoutError, match="destroyed"):
        copy.deepcopy(new.a)


def test_copying_seals_nothing():
    x, unplaced = sn.field(sn.i32), sn.field(sn.i32)
    node = sn.root.dense(sn.i, 4).place(x)
    new, other = copy.deepcopy((x, unplaced))
    node.place(unplaced)
    sn.root.dense(sn.i, 2).place(other)
    new[0] = 1
    assert (x[0], unplaced.shape, other.shape) == (0, (4,), (2,))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_copies_of_ndarrays_and_of_values(duplicate):
    array, particles = sn.Vector.ndarray(2, sn.i16, 3), particle_type().field(shape=1)
    array[1] = 4, 5
    new, vector, particle = duplicate(array), duplicate(array[1]), duplicate(particles[0])
    new[1].x, vector.y = 6, 7
    particle.mass = particle.position.x = particle.tag.id = 1
    assert [each.to_list() for each in (array[1], new[1], vector)] == [[4, 5], [6, 5], [4, 7]]
    assert particles[0].to_dict() == particle_type()().to_dict() and particle.tag.id == 1


def test_what_cannot_be_pickled_says_so():
    x, items = sn.Vector.field(2, sn.f32, shape=4), sn.field(sn.i32)
    sn.root.dynamic(sn.i, 8).place(items)
    for thing in (x, x.parent(), items[()], sn.Bins(x, 1.0)):
        with pytest.raises(sn.ArgumentError, match=r"pickled|one list"):
            pickle.dumps(thing)


def test_numpy_takes_fields_ndarrays_and_values():
    x, array, sparse = sn.Vector.field(2, sn.i32, shape=3), sn.ndarray(sn.f32, (2, 2)), sn.field(sn.i32)
    sn.root.pointer(sn.i, 2).dense(sn.i, 2).place(sparse, offset=-2)
    x[1], array[0, 1], sparse[-1] = (3, 4), 2.5, 6
    assert (np.sum(x), np.max(array), np.sum(x[1]), np.min(x[1]), np.all(x[1])) == (7, 2.5, 7, 3, True)
    assert np.asarray(sparse, float).tolist() == [0, 6, 0, 0] and np.array(x).shape == (3, 2)
    np.array(x)[:] = 0
    assert x[1].x == 3
    particles = particle_type().field(shape=2)
    particles[1].tag.id = 8
    table = np.asarray(particles)
    assert table["tag"]["id"].tolist() == [0, 8] and table["position"].shape == (2, 3)
    with pytest.raises(TypeError, match="not an array"):
        np.asarray(sparse.parent())


@pytest.mark.skipif(np.__version__ < "2.2", reason="older NumPy has no `copy=False`, or only read-only views")
def test_numpy_without_a_copy_gives_a_view_or_raises(arch):
    x, array, sparse = sn.Vector.field(2, sn.i32, shape=3), sn.ndarray(sn.i32, (3, 2)), sn.field(sn.i32)
    sn.root.pointer(sn.i, 2).place(sparse)
    for thing in [sparse, x[0], particle_type().field(shape=1), *([] if arch == "cpu" else [x, array])]:
        with pytest.raises(ValueError, match="without a copy"):
            np.array(thing, copy=False)
    if arch == "cpu":
        np.array(x, copy=False)[1, 1] = np.array(array, copy=False)[1, 1] = 5
        assert x[1].y == array[1, 1] == 5


def test_misspelt_attributes():
    x, particles = sn.Vector.field(2, sn.f32, shape=1), particle_type().field(shape=1)
    matrices, array = sn.Matrix.field(2, 2, sn.f32, shape=1), sn.Vector.ndarray(2, sn.f32, 1)
    for owner, name in [
        (x[0], "z"), (x[0], "speed"), (array[0], "xz"), (matrices[0], "x"), (matrices[0][0, :], "z"),
        (sn.Vector([1, 2]), "z"), (particles[0], "mas"), (particles[0], "to_dict"),
        (particles[0].position, "w"), (particles, "mass"),
    ]:  # fmt: skip
        with pytest.raises(AttributeError, match=name):
            setattr(owner, name, 1)
    for owner in (sn.Vector([1, 2]), x, particles, array):
        with pytest.warns(UserWarning, match="label") as caught:
            owner.label = "mine"
        assert owner.label == "mine" and caught[0].filename == __file__
    with pytest.raises(ValueError, match="cannot change its size"):
        array.shape = (1000,)


def test_writes_through_parts_of_a_value_reach_the_field():
    particles = particle_type().field(shape=1)
    particles[0].position.zy[0] = 3
    particle = particles[0]
    particle.tag = {"id": 1, "alive": True}
    particle.tag.id = 2
    assert (particles[0].position.z, particles[0].tag.id, particles[0].tag.alive) == (3, 2, True)


def test_node_functions_warn_of_a_field_with_an_offset():
    x, items = sn.field(sn.i32), sn.field(sn.i32)
    sn.root.bitmasked(sn.i, 8).place(x, offset=-4)
    sn.root.dense(sn.i, 4).dynamic(sn.j, 8).place(items, offset=(1, 0))

    @sn.kernel
    def query() -> int:
        return sn.is_active(x, 1)

    for call in (
        lambda: sn.activate(x, 1), query, lambda: sn.is_active(x, 1), lambda: sn.deactivate(x, 2),
        lambda: sn.append(items, 0, 7), lambda: sn.length(items, 0),
    ):  # fmt: skip
        with pytest.warns(UserWarning, match="uses the node's indices") as caught:
            call()
        assert caught[0].filename == __file__
    assert sn.is_active(x.parent(), 1) and cells(x) == {(-3,): 0} and items[1].length() == 1


def test_a_loop_over_a_fields_own_node_has_its_offset():
    x = sn.field(sn.i32, shape=3, offset=10)

    @sn.kernel
    def total(node: sn.template()) -> int:
        result = 0
        for i in node:
            result += i
        return result

    assert (total(x.snode), total(x.parent(0)), total(x.parent())) == (33, 33, 3)


@sn.kernel
def set_one_each(a: sn.types.ndarray(sn.i32), i: int, b: sn.types.ndarray(sn.i32), j: int):
    a[i] = 1
    b[j] = 0


@pytest.mark.parametrize("dtype", [np.int32, np.int16, np.float64, ">i4"])
@pytest.mark.parametrize(
    ("first", "second"), [(np.s_[0], np.s_[:, 0]), (np.s_[:, 0], np.s_[0]), (np.s_[::-1, 1], np.s_[:, 1])]
)
def test_overlapping_views_keep_both_writes(dtype, first, second):
    array, right = np.full((4, 4), 9, dtype), np.full((4, 4), 9)
    right[first][0], right[second][1] = 1, 0
    with pytest.warns(UserWarning, match="`a` and `b` overlap"):
        set_one_each(array[first], 0, array[second], 1)
    assert array.tolist() == right.tolist()


def test_views_that_only_interleave_do_not_warn():
    array = np.full(4, 9, np.int32)
    set_one_each(array[::2], 0, array[1::2], 1)
    set_one_each(array[::2], 1, array[::2], 0)
    assert array.tolist() == [0, 9, 1, 0]


def test_a_broadcast_argument_keeps_its_write():
    array = np.full(1, 9, np.int32)
    with pytest.warns(UserWarning, match="same memory"):
        set_one_each(np.lib.stride_tricks.as_strided(array, (4,), (0,)), 1, np.zeros(1, np.int32), 0)
    assert array[0] == 1


@pytest.mark.parametrize(("dtype", "old"), [(np.float64, 0.25), (np.int64, 2**32), (np.float16, 0.5)])
def test_a_write_counts_though_the_converted_entry_was_equal(dtype, old):
    array = np.full(3, old, dtype)
    set_one_each(array, 0, array, 1)
    assert array.tolist() == [1, 0, old]
    with raises_by_sync(IndexError, match="outside an array of shape"):
        set_one_each(array, 3, array, 1)


def test_converted_vectors_and_values_that_do_not_fit():
    @sn.kernel
    def nudge(points: sn.types.ndarray(sn.math.vec2)):
        for p in points:
            points[p].x += 0.5

    points = np.array([[1.0, 0.1]] * 40)
    nudge(points)
    assert points.tolist() == [[1.5, 0.1]] * 40
    with pytest.warns(UserWarning, match="cannot hold what the kernel wrote"):
        nudge(np.zeros((1, 2), np.int16))


@pytest.mark.large
def test_a_strided_view_of_a_field_keeps_the_fields_writes(arch):
    if arch != "cpu" or np.__version__ < "2.2":
        pytest.skip("NumPy cannot write this field's memory")
    x = sn.field(sn.i32, shape=4)

    @sn.kernel
    def both(evens: sn.types.ndarray()):
        x[0] = 1
        evens[1] = 2

    both(np.from_dlpack(x)[::2])
    assert x.to_numpy().tolist() == [1, 0, 2, 0]


def test_bins_are_copied_with_their_fields():
    x = sn.Vector.field(1, sn.f32, shape=4)
    x.from_numpy([[0.5], [0.5], [1.5], [7.5]])
    twin, bins = copy.deepcopy((x, sn.Bins(x, 1.0, carry=())))
    twin[3] = [0.25]
    bins.update()
    assert bins.count_in([0]) == 3 and x[3].x == 7.5
