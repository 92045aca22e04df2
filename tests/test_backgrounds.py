"""Fields whose empty space reads as something other than zero."""

import copy
import math

import numpy as np
import pytest
from helpers import cells

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")

LAYOUTS = {
    "dense": lambda: sn.root.dense(sn.i, 96),
    "pointer": lambda: sn.root.pointer(sn.i, 6).dense(sn.i, 16),
    "pointer leaves": lambda: sn.root.pointer(sn.i, 96),
    "bitmasked": lambda: sn.root.pointer(sn.i, 4).bitmasked(sn.i, 24),
    "hash": lambda: sn.root.hash(sn.i).dense(sn.i, 16),
    "dynamic": lambda: sn.root.dynamic(sn.i, 96, 8),
    "quant_array": lambda: sn.root.pointer(sn.i, 48).quant_array(sn.i, 2, 64),
}


def values(x):
    return x.to_numpy(lo=[0], hi=[96])


@pytest.mark.core
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cell_starts_from_the_background_and_goes_back_to_it(layout):
    x = sn.field(sn.f32, background=7.5)
    node = LAYOUTS[layout]().place(x)

    @sn.kernel
    def change() -> tuple[float, float]:
        for n in range(200):
            x[20] += 1
            sn.atomic_min(x[40], 9 - n % 5)
            sn.atomic_max(x[41], n % 5)
        x[3] = 0
        return x[90], x[-(2**31)]

    assert change() == (7.5, 7.5) and x[90] == x.background == 7.5
    expected = np.full(96, 7.5)
    expected[[3, 20, 40]] = 0, 207.5, 5
    assert np.array_equal(values(x), expected)
    node.parent(len(node._level.path) > 1 and layout != "dynamic").deactivate_all()
    assert np.array_equal(values(x), expected if layout == "dense" else np.full(96, 7.5))


@pytest.mark.parametrize(
    ("dtype", "background"),
    [
        *[(sn.f32, math.inf), (sn.f32, -0.0), (sn.f64, 1e300), (sn.f16, -2.5), (sn.bf16, 3.0), (sn.u1, True)],
        *[(sn.i8, -1), (sn.u16, 65535), (sn.i32, -7), (sn.i64, -(2**62)), (sn.u64, 2**64 - 1)],
    ],
    ids=str,
)
def test_every_type_takes_one(dtype, background):
    x = sn.field(dtype, background=background)
    LAYOUTS["pointer"]().place(x)
    x[17] = 0
    expected = np.full(96, background, x.to_numpy().dtype)
    expected[17] = 0
    assert x.to_numpy().tobytes() == expected.tobytes() and x[50] == background


def test_vectors_matrices_and_structs():
    v = sn.Vector.field(3, sn.f32, background=(1, 0, -2))
    m = sn.Matrix.field(2, 2, sn.f32, background=np.eye(2))
    same = sn.types.vector(2, sn.i32).field(background=-1)
    s = sn.Struct.field(
        {"far": sn.f32, "at": sn.math.ivec2, "n": sn.i32}, background={"far": 9, "at": [1, 2]}
    )
    LAYOUTS["pointer"]().place(v, m, same, s)

    @sn.kernel
    def touch():
        for n in range(3):
            m[n] @= 2 * m[n + 50]

    touch()
    assert m[2].to_list() == [[2, 0], [0, 2]] and m[3].to_list() == [[1, 0], [0, 1]]
    assert (list(v[0]), list(same[95]), v.get_scalar_field(2).background) == ([1, 0, -2], [-1, -1], -2)
    assert s[1].to_dict() == s[60].to_dict() == s.background.to_dict() == {"far": 9, "at": [1, 2], "n": 0}


def test_a_member_called_background_wins():
    s = sn.Struct.field({"background": sn.i32}, shape=2, background=4)
    assert s.background.to_numpy().tolist() == [4, 4]


def test_tiles_gather_it_and_add_to_it():
    x, y = sn.field(sn.f32, background=2), sn.field(sn.i32, background=100)
    block = sn.root.pointer(sn.ij, 4)
    block.dense(sn.ij, 8).place(x)
    sn.root.pointer(sn.ij, 4).dense(sn.ij, 8).place(y)
    x[8, 8] = 5

    @sn.kernel
    def spread():
        for i, j in x:
            total = x[i - 1, j] + x[i, j] + x[i, j - 1] + x[i + 1, j]
            for d in sn.static(range(-1, 2)):
                y[i + d, j] += int(total)

    spread()
    a, expected = np.full((32, 32), 2), np.full((32, 32), 100)
    a[8, 8] = 5
    for d in (-1, 0, 1):
        expected[8 + d : 16 + d, 8:16] += a[7:15, 8:16] + a[8:16, 8:16] + a[8:16, 7:15] + a[9:17, 8:16]
    assert np.array_equal(y.to_numpy(), expected)
    assert "gathers from" in spread.explain() and "accumulates into" in spread.explain()


@pytest.mark.parametrize(
    ("dtype", "far"), [(sn.f32, 0.1), (sn.f16, 0.1), (sn.f32, math.nan), (sn.i32, -1)], ids=str
)
def test_only_what_differs_from_it_activates_and_survives_pruning(dtype, far):
    x, array = sn.field(dtype, background=far), np.full(96, far)
    blocks = sn.root.pointer(sn.i, 6)
    blocks.dense(sn.i, 16).place(x)
    array[[5, 70]] = 0
    x.from_numpy(array)
    assert blocks.active_count() == 2
    x[70] = far
    blocks.prune()
    assert blocks.active_count() == 1 and x[5] == 0


def test_a_list_reads_it_past_its_end_and_in_its_gaps():
    x, other = sn.field(sn.i32, background=-1), sn.field(sn.f32, background=0.5)
    lists = sn.root.dense(sn.i, 2).dynamic(sn.j, 64, 8).place(x, other)
    x[0].append(4)
    x[0, 3] = 9
    assert x[0].pop() == 9
    x[0, 20] = 1
    assert x.to_numpy()[0, :5].tolist() == [4, -1, -1, -1, -1] and (other.to_numpy() == 0.5).all()
    x.from_numpy(np.zeros((2, 2)))
    x[0, 30] = 1
    assert sn.length(lists, 0) == 31 and x[0, 20] == -1 and other[0, 20] == 0.5


def test_copies():
    x, twin = sn.field(sn.f32, background=3), sn.field(sn.f32, background=3)
    dense, plain = sn.field(sn.f32, 96), sn.field(sn.f32)
    for each in (x, twin, plain):
        LAYOUTS["pointer"]().place(each)
    x[1], twin[90] = 0, 8
    dense.copy_from(x)
    twin.copy_from(x)
    for each in (dense, twin, copy.deepcopy(x)):
        assert np.array_equal(each.to_numpy(), x.to_numpy())
    with pytest.raises(sn.ArgumentError, match="cannot copy one with 3"):
        plain.copy_from(x)
    assert not cells(plain)


def test_a_dense_field_with_one_is_not_lent_as_an_array():
    x = sn.field(sn.f32, 4, background=1)
    with pytest.raises(BufferError, match="to_numpy"):
        np.from_dlpack(x)
    assert np.asarray(x).tolist() == [1] * 4 and "background 1" in str(x.parent())


@pytest.mark.parametrize(
    ("dtype", "background"),
    [
        *[(sn.u8, -1), (sn.i8, 128), (sn.i32, 0.5), (sn.i32, math.inf), (sn.i32, math.nan), (sn.u1, 2)],
        *[
            (sn.f32, 1e39),
            (sn.f32, 10**400),
            (sn.f16, 1e5),
            (sn.f16, 1e-9),
            (sn.f32, "far"),
            (sn.f32, [1, 2]),
        ],
        *[(sn.math.vec2, [1, 2, 3]), (sn.math.ivec2, [1, 2.5]), (sn.types.struct(a=sn.f32), {"b": 1})],
        *[(sn.types.quant.int(4), 8), (sn.types.quant.fixed(8), 1), (sn.types.quant.float(4, 4), math.inf)],
        (sn.types.quant.float(4, 4, signed=False), -1),
    ],
    ids=lambda x: str(x)[:20],
)
def test_one_that_the_type_cannot_hold_is_refused(dtype, background):
    with pytest.raises(sn.LayoutError, match="background"):
        sn.field(dtype, background=background)
