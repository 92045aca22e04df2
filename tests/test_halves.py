"""f16 and bf16: stored in two bytes, and computed in f32."""

import pickle

import numpy as np
import pytest

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
HALVES = pytest.mark.parametrize("half", [sn.f16, sn.bf16], ids=str)


def every(half):
    """Each value of the type, as an f32."""
    codes = np.arange(2**16, dtype=np.uint32)
    return (codes << 16).view(np.float32) if half is sn.bf16 else codes.astype("u2").view("f2").astype("f4")


def nearest(half, values):
    """By searching among them all. A tie goes to the even code."""
    table = every(half)[: 0x7C01 if half is sn.f16 else 0x7F81].astype(float)
    table[-1] = 2.0 ** (16 if half is sn.f16 else 128)
    sizes = np.minimum(abs(np.asarray(values, float)), table[-1])
    above = np.clip(np.searchsorted(table, sizes), 1, len(table) - 1)
    middle = (table[above] + table[above - 1]) / 2
    return np.copysign(every(half)[above - ((sizes < middle) | (sizes == middle) & (above % 2 == 1))], values)


@pytest.mark.large
@HALVES
@pytest.mark.parametrize("off", [(), "halves"], ids=["native", "by arithmetic"])
def test_every_value_and_every_tie_rounds_rightly(half, init, off):
    init(disable_optimisations=off)
    exact = np.sort(every(half)[np.isfinite(every(half))])
    ties = (exact[1:] / 2 + exact[:-1] / 2).astype(np.float32)
    edges = np.float32([65519, 65520, 1e30, 3.4e38, np.inf, -np.inf])
    given = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    x, read = sn.field(half, len(given)), np.zeros((2, len(given)), np.float32)

    @sn.kernel
    def store(given: sn.types.ndarray(), read: sn.types.ndarray()):
        for n in given:
            x[n] = given[n]
            read[0, n] = sn.cast(given[n], half)
        for n in x:
            read[1, n] = x[n]

    store(given, read)
    expected = nearest(half, given)
    for found in (*read, x.to_numpy().astype(np.float32)):
        assert np.array_equal(found.view(np.uint32), expected.view(np.uint32))
    store(np.uint32([0x7F800001, 0xFFFFFFFF] * (len(given) // 2)).view(np.float32), read)
    assert np.isnan(read[:, :100]).all()


@pytest.mark.core
@HALVES
def test_threads_that_add_to_neighbouring_halves_lose_nothing(half):
    x = sn.Vector.field(3, half)
    sn.root.pointer(sn.i, 2).dense(sn.i, 3).place(x)

    @sn.kernel
    def add():
        for n in range(600):
            x[n % 6] += sn.Vector([1, -0.5, 2])

    add()
    assert (x.to_numpy() == [100, -50, 200]).all()


@HALVES
def test_arguments_results_and_locals_are_rounded_once_and_computed_in_f32(half):
    third = float(nearest(half, [1 / 3])[0])

    @sn.func
    def same(x: half):
        return x

    @sn.kernel
    def run(a: half, v: sn.types.vector(2, half)) -> tuple[sn.f32, sn.f32, half, sn.f32]:
        return a, v.y * 2**20 + 2**-3, sn.f32(1) / 3, same(v.x / 3)

    assert run(1 / 3, [1, 1 / 3]) == (third, third * 2**20 + 2**-3, third, third)
    assert half(1 / 3) == third


@HALVES
def test_ndarrays(half):
    a, third = sn.ndarray(sn.types.vector(2, half), 3), float(nearest(half, [1 / 3])[0])
    a.fill([1 / 3, 2])
    a[1] = [4, 1 / 3]
    a[2].y = -1

    @sn.kernel
    def double(a: sn.types.ndarray()):
        for n in a:
            a[n] *= 2

    double(a)
    expected = [[2 * third, 4], [8, 2 * third], [2 * third, -2]]
    assert a.to_numpy().tolist() == pickle.loads(pickle.dumps(a)).to_numpy().tolist() == expected
    assert a.to_numpy().dtype == ("f2" if half is sn.f16 else "f4") and list(a[1]) == expected[1]


@HALVES
@pytest.mark.parametrize("given", ["f2", "f4", ">f8", "i4"])
def test_an_array_of_another_type_is_converted_and_copied_back(half, given):
    @sn.kernel
    def add(a: sn.types.ndarray(half)):
        a[1] += 4097

    add(array := np.array([1001, 0, 3], given))
    assert array.tolist() == [1001, 4096, 3]


def test_a_float16_array_with_no_annotation_is_added_to_in_f32():
    @sn.kernel
    def count(a: sn.types.ndarray()):
        for n in range(8192):
            a[n % 2] += 1

    count(array := np.zeros(2, np.float16))
    assert array.tolist() == [4096, 4096]


class Borrowed:
    """What another library would make of a tensor."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


@HALVES
@pytest.mark.parametrize("annotation", ["none", "half", "f32"])
def test_dlpack_goes_both_ways(half, annotation):
    x, other = sn.field(half, (2, 3)), sn.field(sn.f32, (2, 3))
    x.from_numpy(np.arange(6).reshape(2, 3))

    @sn.kernel
    def double(a: sn.types.ndarray({"none": None, "half": half, "f32": sn.f32}[annotation])):
        for i, j in a:
            a[i, j] *= 2

    double(Borrowed(x))
    other.from_numpy(Borrowed(x))
    assert x.to_numpy().tolist() == other.to_numpy().tolist() == [[0, 2, 4], [6, 8, 10]]


@HALVES
def test_pytorch_sees_its_own_types(half, arch):
    torch = pytest.importorskip("torch") if arch == "cuda" else None
    a = sn.ndarray(half, 3)
    a.from_numpy([1, 2.5, -3])
    header = sn.runtime.tensors._open(capsule := a.__dlpack__())[0]
    assert (header.code, header.bits) == (2 if half is sn.f16 else 4, 16) and capsule
    if torch:
        tensor = torch.from_dlpack(a)
        assert tensor.dtype == (torch.float16 if half is sn.f16 else torch.bfloat16)
        assert tensor.tolist() == [1, 2.5, -3]


@HALVES
def test_random_halves_are_below_one(half):
    x = sn.field(half, 3000)

    @sn.kernel
    def draw():
        for n in x:
            x[n] = sn.random(half)

    draw()
    assert x.to_numpy().max() < 1 and abs(x.to_numpy().mean(dtype=float) - 0.5) < 0.03


def test_overflow_is_an_error_under_debug(init):
    init(debug=True)
    x, a = sn.field(sn.f16, 2), sn.ndarray(sn.f16, 2)
    for store in (lambda: x.fill(7e4), lambda: x.from_numpy([1, 7e4]), lambda: a.fill(7e4)):
        with pytest.raises(sn.OutOfRangeError, match=r"70000.* does not fit in f16"):
            store()


@pytest.mark.parametrize("dtype", [sn.f16, sn.bf16])
def test_the_background_may_be_nan(dtype):
    sn.root.pointer(sn.i, 2).dense(sn.i, 2).place(x := sn.field(dtype, background=np.nan))
    x[0] = 1.5
    np.testing.assert_array_equal(x.to_numpy(), [1.5, np.nan, np.nan, np.nan])
