"""Numbers of any width, and the words that they are packed into."""

import copy
import itertools
import math

import numba
import numpy as np
import pytest

import snodes as sn
from snodes.types import quant

pytestmark = pytest.mark.usefixtures("arch")


def packed(node, *fields, bits=32, **options):
    word = sn.BitpackedFields(bits)
    word.place(*fields, **options)
    return node.place(word)


# What Taichi 1.7.4 reads back, except where it is noted that its answer is garbage.
STORED = {
    quant.int(5): {15: 15, 16: -16, -17: 15, 100: 4, 2.7: 2, -2.7: -2},
    quant.int(5, False): {31: 31, 32: 0, 100: 4},
    quant.fixed(4, max_value=8): {0.5: 1, 2.5: 3, -0.5: -1, 0.49: 0, 7.4: 7, 7.5: -8, 9: -7, -8.5: 7, 100: 4},
    quant.fixed(4, False, 16): {15: 15, 15.5: 0, -0.4: 0, -0.5: 15, -2: 14},  # Garbage for -2.
    quant.fixed(10, max_value=3): {1: 1.001953125, 0.1: 0.099609375, 3: -3},
    quant.fixed(32): {1e-9: 2**-30, 0.5: 0.5, 1: -1},
    quant.float(4, 3): {1.124: 1, 1.125: 1.25, -1.375: -1.5, 1.875: 2, 0.0117: 0, 0.0155: 2**-6, 256: 256}
    | {500: 448, -math.inf: -448, math.nan: 0},  # Garbage for these.
    quant.float(4, 3, False): {1.0625: 1.125, -1.125: 1.125},
    quant.float(8, 10): {1 / 3: 0.33349609375, math.inf: math.inf, math.nan: math.nan, 1e-38: 0},
    quant.float(8, 24): {1 + 2**-23: 1 + 2**-23, -(2.0**127): -(2.0**127)},
}


@pytest.mark.parametrize("kind", STORED, ids=str)
def test_rounding_and_overflow_leave_the_neighbours_alone(kind):
    x, below, above = sn.field(kind), sn.field(quant.int(7)), sn.field(quant.int(9))
    packed(sn.root.dense(sn.i, len(STORED[kind])), below, x, above, bits=64)
    below.fill(-43)
    above.fill(170)

    @sn.kernel
    def store(given: sn.types.ndarray()):
        for n in given:
            x[n] = given[n]

    store(np.float32(list(STORED[kind])))
    assert np.array_equal(x.to_numpy(), list(STORED[kind].values()), equal_nan=True)
    assert np.array_equal([kind(each) for each in STORED[kind]], x.to_numpy(), equal_nan=True)
    assert (below.to_numpy() == -43).all() and (above.to_numpy() == 170).all()


def test_a_shared_exponent_follows_the_largest():
    v = sn.Vector.field(3, quant.float(4, 5))
    packed(sn.root.dense(sn.i, 1), v, shared_exponent=True)
    for given, stored in [
        ([256, 1, 100], [256, 0, 96]),
        ([1, 0.0625, 0.1875], [1, 0.125, 0.25]),  # The larger values before it do no harm.
        ([-1.99, -0.0625, 1.9375], [-1.875, -0.125, 1.875]),
        ([2**-7, 0, 0], [0, 0, 0]),
        ([2**-6, 2**-8, 2**-9], [2**-6, 2**-8, 2**-9]),
        ([1e9, math.nan, 64], [480, 0, 64]),
        ([1.96, 0.1, 0.6], [1.875, 0.125, 0.625]),
    ]:
        v[0] = given
        assert list(v[0]) == stored
    v[0].x = 8
    assert list(v[0]) == [8, 0, 1]


@pytest.mark.core
@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize("off", [(), "all"], ids=["optimised", "plain"])
def test_threads_that_share_a_word_lose_nothing(bits, init, off):
    init(disable_optimisations=off)
    count, level = sn.field(quant.int(7, False)), sn.field(quant.fixed(5, scale=0.25))
    flag, label = sn.field(quant.int(1, False)), sn.field(quant.int(3))
    packed(sn.root.pointer(sn.i, 2).dense(sn.i, 3), count, level, flag, label, bits=bits)

    @sn.kernel
    def crowd():
        for n in range(6 * 120):
            cell, turn = n % 6, n // 6
            count[cell] += 1
            if turn % 10 == 0:
                level[cell] -= 0.25
            elif turn == 77:
                flag[cell] = 1
            else:
                label[cell] = cell - 3

    crowd()
    found = [each.to_numpy().tolist() for each in (count, level, flag, label)]
    assert found == [[120] * 6, [-3] * 6, [1] * 6, [-3, -2, -1, 0, 1, 2]]


@pytest.mark.core
@pytest.mark.parametrize(("bits", "cells", "word"), [(1, 32, 32), (1, 7, 8), (3, 5, 16), (7, 9, 64)])
def test_threads_that_share_a_quant_array_lose_nothing(bits, cells, word):
    x = sn.field(quant.int(bits, False))
    sn.root.pointer(sn.i, 3).dense(sn.i, 2).quant_array(sn.i, cells, word).place(x)

    @sn.kernel
    def run():
        for n in range(4 * cells):
            x[n] = n * 5
        for n in range(12 * cells):
            x[n % (4 * cells)] += n % 3 + 1
        for n in x:
            x[n] ^= n // 3

    run()
    n = np.arange(4 * cells)
    added = sum((n + turn * 4 * cells) % 3 + 1 for turn in range(3))
    assert np.array_equal(x.to_numpy(), np.pad((n * 5 + added ^ n // 3) % 2**bits, (0, 2 * cells)))


@pytest.mark.parametrize("above", ["dense", "pointer", "bitmasked", "hash"])
def test_a_quant_array_under_each_node(above):
    x, y = (sn.Vector.field(2, quant.int(2)) for _ in range(2))
    node = sn.root.hash(sn.ij) if above == "hash" else getattr(sn.root, above)(sn.ij, 3)
    for each in (x, y):
        node.dense(sn.ij, (4, 2)).quant_array(sn.ij, (2, 3), 32).place(each, offset=(-1, 2))
    given = np.random.default_rng(0).integers(-2, 2, (24, 18, 2))
    x.from_numpy(given, lo=(-1, 2))

    @sn.kernel
    def largest():
        sn.loop_config(bit_vectorize=True)
        for i, j in x:
            y[i, j] = sn.max(x[i - 1, j], x[i, j], x[i, j + 1])

    largest()
    around = np.pad(given, [(1, 0), (0, 1), (0, 0)])
    expected = np.maximum.reduce([around[:-1, :-1], given, around[1:, 1:]])
    if above != "dense":
        sn.deactivate(node, [1, 0])
        expected[8:16, :6] = 0
    assert np.array_equal(y.to_numpy(lo=(-1, 2), hi=(23, 20)), expected)


def test_an_iteration_that_holds_its_word_sees_its_own_writes():
    a, b = sn.field(quant.int(6)), sn.field(quant.fixed(8, scale=0.5))
    node = packed(sn.root.pointer(sn.i, 4).bitmasked(sn.i, 4), a, b)
    seen = sn.field(sn.f32, 16)

    @sn.kernel
    def run():
        for n in range(12):
            a[n] = 30 + n
            b[n] = a[n] + 0.3
            if n % 2:
                a[n] += sn.is_active(node, n)
                continue
            b[n] *= 2
            seen[n] = a[n] + b[n]

    run()
    n = np.arange(12)
    first = (62 + n) % 64 - 32
    assert np.array_equal(a.to_numpy()[:12], (first + n % 2 + 32) % 64 - 32)
    assert np.array_equal(seen.to_numpy()[:12:2], (first + 2 * first + 1)[::2])
    assert not any("cas(" in x and "region=word" in x for x in run.source("ir").splitlines())


def particles(node):
    """Some of each sort, with values that a copy through floats would change."""
    x, v = sn.Vector.field(2, quant.fixed(30, max_value=7.3)), sn.Vector.field(2, quant.float(5, 9))
    ids, heat, mass = sn.field(quant.int(9, False)), sn.field(sn.bf16), sn.field(sn.f16, background=1)
    word = sn.BitpackedFields(32)
    word.place(v, shared_exponent=True)
    word.place(ids)
    packed(node, x, bits=64).place(word, heat, mass)
    rng = np.random.default_rng(0)
    for each in (x, v):
        each.from_numpy(rng.uniform(-3, 3, (40, 2)) * 10.0 ** rng.integers(-2, 1, (40, 1)))
    for each in (ids, heat, mass):
        each.from_numpy(np.arange(40))
    return {"x": x, "v": v, "ids": ids, "heat": heat, "mass": mass}


def table(fields):
    rows = np.column_stack([each.to_numpy() for each in fields.values()])
    return rows[np.argsort(fields["ids"].to_numpy())]


@pytest.mark.parametrize("kind", ["dense", "dynamic"])
def test_bins_carry_them_and_copies_keep_them(kind):
    node = getattr(sn.root, kind)(sn.i, 40)
    fields = particles(node)
    before, bins = table(fields), sn.Bins(fields["x"], 0.5, carry=(node,))
    bins.update()
    assert fields["ids"].to_numpy().tolist() != list(range(40))
    assert np.array_equal(table(fields), before) and np.array_equal(table(copy.deepcopy(fields)), before)
    assert np.array_equal(copy.copy(fields["v"]).to_numpy(), fields["v"].to_numpy())


def test_bins_carry_a_quant_array():
    x, ids = sn.Vector.field(1, sn.f16, 24), sn.field(quant.int(5, False))
    sn.root.dense(sn.i, 4).quant_array(sn.i, 6, 32).place(ids)
    x.from_numpy(23 - np.arange(24)[:, None])
    ids.from_numpy(np.arange(24))
    sn.Bins(x, 1.0, carry=(ids,)).update()
    assert ids[0] != 0 and np.array_equal(x.to_numpy()[:, 0], 23 - ids.to_numpy())


def test_checkpoints_keep_every_bit_in_any_layout(tmp_path):
    fields, path = particles(sn.root.dense(sn.i, 40)), tmp_path / "saved"
    array = sn.ndarray(sn.bf16, 2)
    array.fill(0.3)
    sn.save(path, **fields, array=array, halves=np.float16([0.1]))
    for above in (sn.SNode.pointer, sn.SNode.dense):
        others = particles(above(sn.FieldsBuilder(), sn.i, 5).dense(sn.i, 8))
        others["v"].fill(3000)
        others["mass"].fill(9)
        rest = sn.load(path, **others)
        assert np.array_equal(table(others), table(fields))
    assert rest["array"].tolist() == array.to_numpy().tolist() and rest["halves"].dtype == np.float16
    assert path.read_bytes()[8] == 2
    for target, cause in [
        (sn.field(sn.f32, 40), "dtype of `mass` is f16"),
        (sn.field(sn.f16, 40), "background"),
    ]:
        with pytest.raises(sn.CheckpointError, match=cause):
            sn.load(path, mass=target)


def test_a_checkpoint_takes_a_bit_for_a_bit(tmp_path):
    x, y = (sn.field(quant.int(1, False)) for _ in range(2))
    sn.root.pointer(sn.i, 9).dense(sn.i, 99).quant_array(sn.i, 31, 32).place(x)
    packed(sn.root.dense(sn.i, x.shape), y, bits=8)
    x.from_numpy(given := np.random.default_rng(0).integers(0, 2, x.shape))
    sn.save(path := tmp_path / "saved", x=x)
    sn.load(path, x=y)
    assert np.array_equal(y.to_numpy(), given) and path.stat().st_size < len(given) / 4


def test_lists():
    s = sn.Struct.field({"a": quant.int(11), "b": sn.types.vector(2, quant.float(4, 6))})
    word = sn.BitpackedFields(32)
    word.place(s.a)
    word.place(s.b, shared_exponent=True)
    sn.root.dense(sn.i, 2).dynamic(sn.j, 200, 8).place(word)

    @sn.kernel
    def fill():
        for n in range(100):
            s[n % 2].append(sn.Struct(a=-n, b=sn.Vector([n % 16, 16])))

    fill()
    assert sorted(s.a.to_coo()[1]) == list(range(-99, 1))
    last = s[1].pop()
    assert list(last.b) == [-last.a % 16, 16] and s[1, 49].to_dict() == {"a": 0, "b": [0, 0]}


def test_numba_functions(arch):
    x, half = sn.field(quant.fixed(9, scale=0.5), background=2), sn.field(sn.f16, 4)
    sn.root.pointer(sn.i, 4).quant_array(sn.i, 3, 32).place(x)

    @numba.njit
    def run(x, half):
        x[4] = 1.3
        sn.atomic_add(x, 5, 1.0)
        half[1] = x[4] / 7
        return x[5] + x[11]

    if arch != "cpu":
        with pytest.raises(sn.KernelTypeError, match="runs on the CPU"):
            x._numba_type_  # noqa: B018
        return
    assert run(x, half) == 5 and x.to_numpy()[3:6].tolist() == [2, 1.5, 3] and half[1] == np.float16(1.5 / 7)


def test_printing_a_node_shows_the_packing():
    node = packed(sn.root.dense(sn.i, 10), sn.Vector.field(3, quant.int(5), name="v"), bits=16)
    assert "v: 3 x quant.int(5), packed in 16 bits" in str(node) and " 20 " in str(node)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (quant.int(5), -16, 16),
        (quant.int(32), 1, 2**32 + 1),
        (quant.int(5, False), 31, -1),
        (quant.fixed(8), 0.99, 1),
        (quant.fixed(8), -1, math.nan),
        (quant.float(4, 3), 448, 480),
        (quant.float(4, 3, False), 1e-30, -1),
    ],
    ids=str,
)
def test_what_does_not_fit_is_an_error_under_debug(init, kind, good, bad):
    init(debug=True, non_finite="ignore")
    x = sn.field(kind)
    sn.root.dynamic(sn.i, 8).place(x)
    given = sn.f32 if kind.is_float else sn.i64

    @sn.kernel
    def store(way: int, new: given):
        if way == 0:
            x[0] = new
        else:
            x[None].append(new)

    for way in range(1 + (bad != 2**32 + 1)):  # An item is converted to its computed type first.
        store(way, good)
        with pytest.raises(sn.OutOfRangeError, match="does not fit in quant"):
            store(way, bad)


def test_a_sum_that_does_not_fit_is_an_error_under_debug(init):
    init(debug=True)
    x = sn.field(quant.int(5, False), 1)

    @sn.kernel
    def count(times: int):
        for _ in range(times):
            x[0] += 1

    count(31)
    with pytest.raises(sn.OutOfRangeError, match="32 does not fit"):
        count(1)
    with pytest.raises(sn.OutOfRangeError, match="40 does not fit"):
        x.from_numpy([40])


def some(bits, count=1):
    return [sn.field(quant.int(bits)) for _ in range(count)]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: sn.BitpackedFields(32).place(*some(11, 3)), "33 bits in all do not fit in a word of 32"),
        (lambda: sn.BitpackedFields(24), "8, 16, 32 or 64"),
        (lambda: sn.BitpackedFields(32).place(*some(3), shared_exponent=True), "needs `quant.float`"),
        (lambda: sn.BitpackedFields(32).place(*some(3) * 2), "only once"),
        (lambda: sn.root.quant_array(sn.i, 11, 32).place(*some(3)), "11 cells of 3 bits"),
        (lambda: sn.root.quant_array(sn.i, 8, 32).place(*some(3)).place(*some(2)), "8 cells of 5 bits"),
        (lambda: sn.root.quant_array(sn.ij, 6, 32), "36 cells"),
        (lambda: sn.root.quant_array(sn.i, 2, 32).dense(sn.i, 2), "holds only fields"),
        (lambda: quant.int(0), "from 1 to 64"),
        (lambda: quant.int(20, compute=sn.i16), "at least 20 bits"),
        (lambda: quant.fixed(8, max_value=0), "positive"),
        (lambda: quant.float(9, 5), "from 1 to 8"),
        (lambda: quant.float(5, 5, compute=sn.i32), "f32 or f64"),
        (lambda: sn.ndarray(quant.int(3), 4), "only a field"),
    ],
)
def test_a_bad_declaration_is_refused(declare, cause):
    with pytest.raises(sn.LayoutError, match=cause):
        declare()


@pytest.mark.parametrize(
    ("real", "integer"), list(itertools.product([sn.f32, sn.f64], [sn.i32, sn.i64]))[1:], ids=str
)
def test_other_default_types(init, real, integer):
    init(default_fp=real, default_ip=integer)
    fields = [sn.field(x) for x in (quant.int(20), quant.fixed(20, max_value=64), quant.float(5, 9), sn.u1)]
    packed(sn.root.dense(sn.i, 2), *fields, bits=64)
    for each in fields:
        each[1] = -12
    assert [each[1] for each in fields] == [-12, -12, -12, True]
    assert [each.to_numpy().dtype for each in fields[:3]] == [integer.numpy, real.numpy, real.numpy]


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_a_whole_vector_that_shares_an_exponent_is_updated_at_once(kind):
    v, word = sn.Vector.field(3, quant.float(5, 9)), sn.BitpackedFields(32)
    word.place(v, shared_exponent=True)
    getattr(sn.root, kind)(sn.i, 5).place(word)
    v.from_numpy(np.array([[128] * 3] * 3 + [[0] * 3] * 2))

    @sn.kernel
    def run() -> sn.math.vec3:
        for _ in range(100):
            v[3] += sn.Vector([1, 2, -1])
        v[0] *= 2.0**-10
        v[1] -= sn.Vector([127.75, 127.5, 128])
        return sn.atomic_min(v[2], 0.125)

    assert list(run()) == [128] * 3
    assert v.to_numpy().tolist() == [[0.125] * 3, [0.25, 0.5, 0], [0.125] * 3, [100, 200, -100], [0] * 3]


def test_a_struct_that_shares_an_exponent_is_loaded_at_once():
    pairs, word = sn.Struct.field(dict.fromkeys("ab", quant.float(5, 9))), sn.BitpackedFields(32)
    word.place(pairs.a, pairs.b, shared_exponent=True)
    sn.root.dense(sn.i, 1).place(word)
    for load in (pairs.from_numpy, lambda arrays: pairs.from_coo([[0]], arrays)):
        pairs.fill(1000)
        load({"a": np.array([0.5]), "b": np.array([0.25])})
        assert pairs[0].to_dict() == {"a": 0.5, "b": 0.25}


def test_a_negative_float_does_not_fit_an_unsigned_integer(init):
    init(debug=True)
    x = sn.field(quant.int(4, signed=False), 1)

    @sn.kernel
    def store(number: float):
        x[0] = number

    store(15.9)
    with pytest.raises(sn.OutOfRangeError, match="does not fit"):
        store(-3)
