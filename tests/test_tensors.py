"""Sharing memory through DLPack. The tests of PyTorch, CuPy and JAX run where those are installed."""

import ctypes
import gc

import numpy as np
import pytest
from helpers import cells, every_grid

import snodes as sn
from snodes.runtime.session import session
from snodes.runtime.tensors import Tensor, _open, borrow, to_host

pytestmark = pytest.mark.usefixtures("arch")


class Foreign:
    """Another library's array, of which only the protocol can be seen."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


@sn.kernel
def add(a: sn.types.ndarray(), amount: int):
    for at in sn.grouped(a):
        a[at] += amount


@sn.kernel
def total(a: sn.types.ndarray()) -> sn.f64:
    found = sn.f64(0)
    for at in sn.grouped(a):
        found += a[at]
    return found


def placed(node, field):
    node.place(field)
    return field


def beside_another():
    x = sn.Vector.field(3, sn.i16)
    sn.root.dense(sn.ij, (3, 5)).place(sn.field(sn.f64), x, offset=(-1, 7))
    return x


DENSE = {
    "ndarray": lambda: sn.ndarray(sn.f32, (3, 5)),
    "ndarray of vectors": lambda: sn.Vector.ndarray(2, sn.i64, 7),
    "field": lambda: sn.field(sn.u8, shape=(3, 5)),
    "one value": lambda: sn.field(sn.i32, shape=()),
    "columns first": lambda: sn.field(sn.f64, shape=(3, 5), order="ji"),
    "matrices": lambda: sn.Matrix.field(2, 3, sn.f32, shape=4),
    "interleaved": beside_another,
    "a member": lambda: sn.Struct.field({"a": sn.i8, "b": sn.f32}, shape=6).b,
    "nested": lambda: placed(sn.root.dense(sn.i, 3).dense(sn.ij, (2, 4)), sn.field(sn.i32)),
}


@pytest.mark.core
@pytest.mark.parametrize("make", DENSE.values(), ids=DENSE)
@pytest.mark.parametrize("foreign", [Foreign, OldForeign])
def test_what_is_shared_is_the_same_memory(make, foreign):
    x = make()
    values = np.arange(x.to_numpy().size).reshape(x.to_numpy().shape)
    x.from_numpy(values)
    assert np.array_equal(to_host(foreign(x)), values)
    add(foreign(x), 3)
    assert np.array_equal(x.to_numpy(), values + 3)


def test_truth_values_are_shared_as_such():
    assert [to_host(make(sn.u1, 3)).dtype for make in (sn.field, sn.ndarray)] == [bool, bool]


def test_a_view_of_one_field_leaves_its_neighbours_alone():
    @sn.kernel
    def mark(a: sn.types.ndarray(), b: sn.types.ndarray()):
        for i in a:
            a[i], b[i] = 1, 2

    x = sn.Vector.field(3, sn.i32, shape=5)
    x.fill(9)
    mark(Foreign(x.get_scalar_field(0)), Foreign(x.get_scalar_field(2)))
    assert x.to_numpy().tolist() == [[1, 9, 2]] * 5


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: placed(sn.root.pointer(sn.i, 4), sn.field(sn.f32)), "sparse"),
        (lambda: placed(sn.root.hash(sn.i), sn.field(sn.f32)), "sparse"),
        (lambda: placed(sn.root.dense(sn.ij, 2).dense(sn.ij, 2), sn.field(sn.f32)), "in blocks"),
        (lambda: sn.Vector.field(2, sn.f32, shape=4, layout=sn.Layout.SOA), "placed apart"),
        (lambda: sn.Struct.field({"a": sn.f32}, shape=4), "members"),
    ],
)
def test_a_field_that_is_not_one_array_says_why(make, cause):
    with pytest.raises(BufferError, match=cause):
        make().__dlpack__()
    with pytest.raises(sn.ArgumentError, match=f"argument `a`.*{cause}"):
        total(make())


def test_memory_outlives_its_owner_while_it_is_viewed(init, monkeypatch):
    x = sn.ndarray(sn.i32, 1000)
    x.fill(7)
    view, address, backend, freed = borrow(x), x._address, session().backend, []
    monkeypatch.setattr(backend, "free", lambda at, free=backend.free: (freed.append(at), free(at)))
    del x
    init()
    assert address not in freed and (to_host(view) == 7).all()
    del view
    gc.collect()
    assert freed.count(address) == 1


def test_a_copy_is_made_when_it_is_asked_for():
    class Copying(Foreign):
        def __dlpack__(self, **options):
            return self.inner.__dlpack__(copy=True, **options)

    x = sn.field(sn.i32, shape=(2, 3), order="ji")
    x.from_numpy(np.arange(6).reshape(2, 3))
    copy, on_host = borrow(Copying(x)), np.from_dlpack(x, device="cpu", copy=True)
    x.fill(0)
    assert to_host(copy).tolist() == on_host.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_kernel_cannot_write_one_memory_under_two_names():
    @sn.kernel
    def shift(a: sn.types.ndarray(), x: sn.template()):
        for i in x:
            x[i] = a[i] + 1

    x, y = sn.field(sn.i32, shape=8), sn.field(sn.i32, shape=8)
    with pytest.raises(sn.ArgumentError, match="one or the other"):
        shift(Foreign(x), x)
    shift(Foreign(y), x)
    assert x.to_numpy().tolist() == [1] * 8


def test_a_field_takes_a_view_of_itself():
    x = sn.field(sn.i32, shape=(3, 3), order="ji")
    x.from_numpy(np.arange(9).reshape(3, 3))
    x.from_numpy(np.from_dlpack(x, device="cpu").T)
    assert x.to_numpy().T.tolist() == np.arange(9).reshape(3, 3).tolist()


def test_read_only_and_strange_tensors_are_refused():
    frozen = np.ones(4)
    frozen.flags.writeable = False
    assert total(Foreign(frozen)) == 4
    with pytest.raises(sn.ArgumentError, match="read-only"):
        add(Foreign(frozen), 1)
    with pytest.raises(sn.ArgumentError, match="no type for"):
        total(Foreign(np.ones(4, complex)))


@pytest.mark.core
def test_a_loop_that_is_undone_for_room_puts_back_only_the_tensors_bytes(init):
    class Middle(Foreign):
        def _as_tensor(self):
            return whole._buffer, Tensor(whole._start() + 3, np.dtype("u1"), (301,), (1,))

        __dlpack__ = sn.Ndarray.__dlpack__

    @sn.kernel
    def spread(a: sn.types.ndarray()):
        for i in a:
            a[i] += sn.u8(1)
            x[i * 512] = 1

    init(memory_limit=1 << 20)
    x, whole = sn.field(sn.i32), sn.ndarray(sn.u8, 320)
    sn.root.hash(sn.i).dense(sn.i, 512).place(x)
    spread(Middle(whole))
    assert whole.to_numpy().tolist() == [0] * 3 + [1] * 301 + [0] * 16


@every_grid
def test_cells_listed_on_the_device_are_those_listed_on_the_host(grid):
    x, y = sn.Vector.field(2, sn.i32), sn.Vector.field(2, sn.i32)
    for each in (x.get_scalar_field(0), x.get_scalar_field(1), y):
        grid().place(each, offset=(-9, 0))
    assert [each.shape for each in x.to_coo(device=True)] == [(0, 2), (0,)]
    for n, at in enumerate([(3, 20), (-9, 0), (3, 2), (-1, 23), (3, 20)]):
        x.get_scalar_field(n % 2)[at] = n + 1
    coords, values = x.to_coo(device=True)
    assert isinstance(coords, sn.Ndarray) and values.element_shape == (2,)
    assert all(np.array_equal(a.to_numpy(), b) for a, b in zip((coords, values), x.to_coo(), strict=True))
    assert list(cells(x)) == sorted(cells(x)) and len(cells(x)) == coords.shape[0]
    y.from_coo(coords, values)
    assert cells(y) == cells(x)


@pytest.mark.large
def test_pytorch_shares_both_ways(arch):
    torch = pytest.importorskip("torch")
    x = sn.field(sn.i32, shape=(4, 6))
    view = torch.from_dlpack(x)
    assert view.is_cuda == (arch != "cpu")
    x.fill(2)
    view[1] += 5
    assert x[1, 3] == 7 and view.sum().item() == 78
    theirs = torch.arange(12.0, device=view.device).reshape(3, 4)
    for part in (theirs, theirs.T, theirs[1:, 1], theirs[:0]):
        add(part, 1)
    assert theirs.tolist() == [[2, 3, 4, 5], [6, 8, 8, 9], [10, 12, 12, 13]]
    assert total(theirs.cpu()) == total(theirs.half()) == 92
    assert total(theirs.requires_grad_()) == 92
    assert total(theirs.detach().bfloat16()) == 92
    if view.is_cuda:
        sn.init(arch=sn.cpu)
        assert total(theirs.detach()) == 92
        with pytest.raises(sn.ArgumentError, match="another GPU"):
            add(theirs.detach(), 1)


@pytest.mark.large
def test_python_reads_what_a_borrower_wrote_since_its_last_read():
    torch = pytest.importorskip("torch")
    x = sn.field(sn.i32, shape=8)
    assert x[1] == 0
    torch.from_dlpack(x).add_(1)
    gc.collect()
    assert x[1] == 1
    view = torch.from_dlpack(x)
    assert x[1] == 1
    view += 1
    assert x[1] == 2


@pytest.mark.large
def test_jax_arrays_are_read_but_never_written(arch):
    jax = pytest.importorskip("jax")
    x = sn.ndarray(sn.f32, 64)
    x.fill(2)
    theirs = jax.numpy.from_dlpack(x) * 3
    assert total(theirs) == 384
    with pytest.raises(sn.ArgumentError, match="read-only"):
        add(theirs, 1)


@pytest.mark.large
@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_long_work_on_either_side_is_waited_for(arch, library, on_own_stream):
    if arch == "cpu":
        pytest.skip("streams are a GPU's")
    module = pytest.importorskip(library)
    if library == "torch":
        stream = module.cuda.stream(module.cuda.Stream() if on_own_stream else None)
    else:
        stream = module.cuda.Stream(null=not on_own_stream, non_blocking=on_own_stream)

    @sn.kernel
    def double():
        for i in x:
            x[i] *= 2

    x = sn.field(sn.i32, shape=1 << 27)
    with stream:
        view = module.from_dlpack(x)
        assert borrow(view).address == borrow(x).address
        for _ in range(10):
            view += 1
            double()
        assert int(view.min()) == int(view.max()) == 2046
        theirs = module.zeros_like(view)
        del view
        for _ in range(10):
            theirs *= 2
            add(theirs, 1)
        assert int(theirs.min()) == int(theirs.max()) == 1023


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no DLPack 1")
def test_a_copy_says_that_it_is_one_and_strange_tensors_are_refused():
    x = sn.ndarray(sn.i32, 4)
    for options, flag in (({}, 0), ({"copy": True}, 2), ({"copy": True, "dl_device": (1, 0)}, 2)):
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        assert _open(capsule)[1].value & 2 == flag

    class Changed(Foreign):
        def __dlpack__(self, **_):
            return capsule

    header, _ = _open(capsule)
    header.bits = 4
    with pytest.raises(sn.ArgumentError, match="no type for"):
        total(Changed(np.zeros(1)))
    ctypes.c_uint32.from_address(ctypes.addressof(header) - 32).value = 2
    with pytest.raises(sn.ArgumentError, match="DLPack 2"):
        total(Changed(np.zeros(1)))
