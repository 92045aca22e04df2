import gc

import numpy as np
import pytest
from helpers import cells, nonzero

import snodes as sn
from snodes.runtime.session import session

pytestmark = pytest.mark.usefixtures("arch")


def test_shape_is_the_product_of_sizes_and_indices_go_by_axis_number():
    x = sn.field(sn.i32)
    top = sn.root.pointer(sn.k, 3)
    leaf = top.bitmasked(sn.axes(2, 0), (5, 2)).dense(sn.i, 7)
    assert leaf.place(x) is leaf
    assert (x.shape, top.shape, x.parent(), x.parent(3), x.snode.parent(3)) == (
        (14, 15),
        (3,),
        leaf,
        top,
        top,
    )
    x[13, 14] = 5
    assert x.to_numpy()[13, 14] == 5


def test_eight_axes():
    x = sn.field(sn.i16)
    sn.root.pointer(sn.axes(*range(8)), 2).dense(sn.axes(7, 0), 3).place(x)
    x[5, 1, 0, 1, 0, 1, 0, 4] = 9
    assert nonzero(x) == {(5, 1, 0, 1, 0, 1, 0, 4): 9}


@pytest.mark.parametrize(
    "dtype", [sn.i8, sn.i16, sn.i32, sn.i64, sn.u8, sn.u16, sn.u32, sn.u64, sn.f32, sn.f64]
)
def test_every_type_keeps_its_extremes_and_adds_atomically(dtype):
    x, pad = sn.field(dtype), sn.field(sn.u8)
    sn.root.pointer(sn.i, 2).dense(sn.i, 3).place(pad, x)
    info = (np.finfo if dtype.is_float else np.iinfo)(dtype.numpy)
    x[0], x[1] = info.min, info.max

    @sn.kernel
    def count():
        for n in range(200):
            x[4 + n % 2] += sn.cast(1, dtype)

    count()
    assert x.to_numpy().tolist() == [info.min, info.max, 0, 0, 100, 100]
    assert not pad.to_numpy().any()


def test_siblings_share_their_ancestors_activity():
    a, b = sn.field(sn.i32), sn.field(sn.f32)
    block = sn.root.pointer(sn.i, 4)
    block.dense(sn.i, 2).place(a)
    block.dense(sn.i, 3).place(b)
    a[5] = 1
    assert list(cells(b)) == [(6,), (7,), (8,)]


def test_components_can_be_placed_apart():
    v = sn.Vector.field(2, sn.f32)
    block = sn.root.pointer(sn.i, 4)
    for n in range(2):
        block.dense(sn.i, 2).place(v.get_scalar_field(n))
    v[3] = [1, 2]
    assert (v.n, v.m, v.dtype, v.shape, v.get_scalar_field(1)[3]) == (2, 1, sn.f32, (8,), 2)


@pytest.mark.parametrize("options", [{}, {"layout": sn.Layout.SOA}, {"order": "ji"}, {"offset": (-3, 7)}])
def test_shape_is_short_for_a_dense_layout(options):
    m = sn.Matrix.field(2, 3, sn.i32, shape=(4, 5), **options)
    expected = np.arange(120).reshape(4, 5, 2, 3)
    m.from_numpy(expected)
    i, j = options.get("offset", (0, 0))

    @sn.kernel
    def double():
        for at in sn.grouped(m):
            m[at] *= 2

    double()
    assert np.array_equal(m.to_numpy(), 2 * expected)
    assert np.array_equal(m[i + 3, j + 1], 2 * expected[3, 1])


def test_a_field_with_no_indices():
    x, y = sn.field(sn.f32, shape=()), sn.field(sn.i32)
    sn.root.place(y)
    x[None], y[None] = 1.5, 2

    @sn.kernel
    def mix():
        for at in sn.grouped(x):
            x[at] += y[None]

    mix()
    assert x.to_numpy() == 3.5


def test_nodes_ignore_offsets_and_fields_do_not():
    x = sn.field(sn.i32)
    block = sn.root.pointer(sn.i, 4)
    block.dense(sn.i, 4).place(x, offset=-8)
    x[-7] = 3
    assert list(cells(x)) == [(-8,), (-7,), (-6,), (-5,)]
    assert [sn.is_active(block, n) for n in range(4)] == [True, False, False, False]
    assert sn.rescale_index(x, block, [9]).to_list() == [2]
    assert sn.rescale_index(block, x, [2]).to_list() == [8]


def test_hash_takes_signed_indices_a_million_children_out():
    x = sn.field(sn.i32)
    top = sn.root.hash(sn.ijk)
    top.dense(sn.ijk, 2).place(x)
    far = 2**21
    x[-far, far - 1, -1] = 4
    assert (x.shape, top.shape, top.active_count()) == (None, None, 1)
    assert nonzero(x) == {(-far, far - 1, -1): 4}
    assert x.to_numpy(lo=(-far, far - 1, -2), hi=(-far + 1, far, 1)).ravel().tolist() == [0, 4, 0]
    with pytest.raises(sn.ArgumentError, match="lo="):
        x.to_numpy()


def test_root_opens_a_new_tree_once_one_is_used():
    x, y = sn.field(sn.i32), sn.field(sn.i32)
    old = sn.root.pointer(sn.i, 4)
    old.place(x)
    x[1] = 1
    with pytest.raises(sn.LayoutError, match="sealed"):
        old.dense(sn.i, 2)
    sn.root.pointer(sn.i, 4).place(y)
    y[2] = 2
    assert (cells(x), cells(y)) == ({(1,): 1}, {(2,): 2})


BAD_DECLARATIONS = {
    "2\\*\\*31 - 1": lambda: sn.root.pointer(sn.i, 2**16).dense(sn.i, 2**15),
    "from 1 to": lambda: sn.root.dense(sn.i, 0),
    "must be integers": lambda: sn.root.dense(sn.i, 2.5),
    "2 axes cannot take 3": lambda: sn.root.dense(sn.ij, (1, 2, 3)),
    "same axis twice": lambda: sn.root.dense(sn.axes(0, 0), 2),
    "numbered from 0 to 7": lambda: sn.axes(8),
    "comes after": lambda: sn.root.dense(sn.j, 2).dynamic(sn.i, 4),
    "can hold dense nodes": lambda: sn.root.dynamic(sn.i, 4).pointer(sn.j, 2),
    "exactly one axis": lambda: sn.root.dynamic(sn.ij, 4),
    "only under the root": lambda: sn.root.dense(sn.i, 2).hash(sn.j),
    "only once": lambda: sn.root.dense(sn.i, 2).place(sn.field(sn.i32, shape=2)),
    "does not fit": lambda: sn.root.dense(sn.i, 2).place(sn.field(sn.i32), offset=(1, 2)),
    "past 32 bits": lambda: sn.field(sn.i32, shape=4, offset=2**31 - 2),
    "not placed": lambda: sn.field(sn.i32)[0],
    "not a scalar type": lambda: sn.field("wide", shape=2),
}


@pytest.mark.parametrize(("message", "declare"), BAD_DECLARATIONS.items(), ids=BAD_DECLARATIONS)
def test_a_bad_declaration_raises_at_once_and_spares_other_fields(message, declare):
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).place(x)
    with pytest.raises(sn.CompilationError, match=message):
        declare()
    x[3] = 1
    assert cells(x) == {(3,): 1}


def test_a_dense_field_larger_than_memory_is_refused():
    x = sn.field(sn.f64, shape=(2**20, 2**20))
    with pytest.raises(MemoryError, match="pointer"):
        x[0, 0] = 1


def test_a_destroyed_field_raises_from_python_and_from_a_compiled_kernel():
    x, other, builder = sn.field(sn.i32), sn.field(sn.i32, shape=1), sn.FieldsBuilder()
    builder.pointer(sn.i, 4).place(x)
    tree = builder.finalize()

    @sn.kernel
    def write():
        x[0] = 1

    write()
    tree.destroy()
    for use in (write, lambda: x[0], x.to_numpy, x.parent().deactivate_all):
        with pytest.raises(sn.LayoutError, match="destroyed"):
            use()
    other[0] = 2
    assert other[0] == 2


def test_reset_destroys_fields_and_kernels_compile_again(init):
    x = sn.field(sn.i32, shape=1)

    @sn.kernel
    def bump(target: sn.template()):
        target[0] += 1

    bump(x)
    init()
    with pytest.raises(sn.LayoutError, match="destroyed"):
        bump(x)
    bump(y := sn.field(sn.i32, shape=1))
    assert y[0] == 1


def test_dropping_the_last_reference_frees_a_tree_that_kernels_have_seen():
    @sn.kernel
    def touch(target: sn.template()):
        target[0] = 1

    @sn.data_oriented
    class Holder:
        def __init__(self):
            self.x = sn.field(sn.i32)
            sn.root.pointer(sn.i, 4).place(self.x)

        @sn.kernel
        def touch(self):
            self.x[1] = 1

    holder = Holder()
    touch(holder.x)
    holder.touch()
    holder.x.parent().deactivate_all()
    assert session().memory.pool_bytes > 0
    del holder
    gc.collect()
    assert session().memory.pool_bytes == 0


@pytest.mark.parametrize("use", [lambda: sn.Texture, lambda: sn.types.texture])
def test_what_is_not_offered_says_so(use):
    with pytest.raises(sn.NotOfferedError, match="does not offer"):
        use()
