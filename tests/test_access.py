"""Single elements from Python, and large copies."""

import ctypes
import gc
import threading

import numpy as np
import pytest
from helpers import GRIDS, cells, starve_pools

import snodes as sn
from snodes.runtime.session import session
from snodes_gpu import pinned

LAYOUTS = GRIDS | {
    "dense": lambda: sn.root.dense(sn.ij, 24),
    "blocks": lambda: sn.root.dense(sn.ij, (2, 3)).dense(sn.ij, (12, 8)),
    "columns": lambda: sn.root.dense(sn.j, 24).dense(sn.i, 24),
    "lists": lambda: sn.root.dense(sn.i, 24).dynamic(sn.j, 24, chunk_size=4),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@every_layout
def test_python_and_kernels_see_each_others_elements(arch, layout):
    x, v = sn.field(sn.i16), sn.Vector.field(2, sn.f64)
    layout().place(x, v, offset=(-8, 0))

    @sn.kernel
    def step(i: int, j: int):
        x[i, j] += int(v[i, j].y)
        v[i, j].x = x[i, j]

    for n, at in enumerate([(-8, 0), (15, 23), (3, 9)]):
        x[at], v[sn.Vector(at)] = n, [0, 10.5]
        step(*at)
        x[np.array(at)] += 100
        v[at].y = -1
        assert (x[at], v[at].to_list()) == (110 + n, [10 + n, -1])
    assert x.to_numpy(lo=(3, 9), hi=(4, 10)).tolist() == [[112]] and x[0, 1] == 0


@pytest.mark.parametrize("kind", ["dense", "pointer", "ndarray"])
def test_a_value_is_converted_as_in_a_kernel(arch, kind):
    cases = {
        sn.u8: [(257, 1), (-1, 255), (3.9, 3), (1e9, 255), (True, 1), (np.int64(7), 7)],
        sn.i64: [(-(2**63), -(2**63)), (2**63, -(2**63)), (float("nan"), 0)],
        sn.f32: [(0.1, float(np.float32(0.1))), (1e39, np.inf), (-3, -3), (np.float16(2), 2)],
        sn.u1: [(5, 1), (0.0, 0), (0.5, 1)],
    }
    for dtype, pairs in cases.items():
        x = sn.ndarray(dtype, 4) if kind == "ndarray" else sn.field(dtype)
        if kind != "ndarray":
            getattr(sn.root, kind)(sn.i, 4).place(x)
        for given, stored in pairs:
            for key in (np.int32(2), 2):
                x[key] = 0
                x[key] = given
                assert x[key] == stored and x[1] == x[3] == 0
        with pytest.raises(sn.SnodesError, match="expected a number"):
            x[2] = "1"


def test_components_placed_apart_and_wide_elements(arch):
    v, wide = sn.Vector.field(3, sn.i32), sn.Matrix.field(9, 9, sn.u8, 2)
    record = sn.Struct.field({"flag": sn.u8, "at": sn.math.vec2, "id": sn.i64}, 3)
    for n, kind in enumerate(["dense", "pointer", "dense"]):
        getattr(sn.root, kind)(sn.i, 4).place(v.get_scalar_field(n))
    v[1], wide[1], record[2] = (1, 2, 3), np.arange(81).reshape(9, 9), {"flag": 1, "at": [2, 3], "id": 2**40}
    record[2].at.y = 4
    assert v[1].to_list() == v.to_numpy()[1].tolist() == [1, 2, 3]
    assert wide[1].to_list() == wide.to_numpy()[1].tolist() == np.arange(81).reshape(9, 9).tolist()
    assert record[2].to_dict() == {"flag": 1, "at": [2, 4], "id": 2**40}


@every_layout
def test_a_write_out_of_range_raises_from_its_own_line(arch, layout):
    x = sn.field(sn.f32)
    layout().place(x)
    x[1, 1] = 1
    with pytest.raises(sn.OutOfRangeError, match=r"index \[1, 1099511627776\] is outside"):
        x[1, 2**40] = 2
    with pytest.raises(sn.KernelIndexError, match="takes 2 indices"):
        x[1, 1, 1] = 2
    with pytest.raises(sn.ArgumentError, match="must be integers"):
        x[1, 1.0] = 3
    assert (x[1, 1], x[1, 2**40]) == (1, 0)


@pytest.mark.parametrize("name", ["two pointers", "hash", "lists"])
def test_writes_keep_their_order_while_pools_grow(arch, name, monkeypatch):
    starve_pools(monkeypatch)
    x, total, expected = sn.field(sn.i32), sn.field(sn.i32, ()), {}
    LAYOUTS[name]().place(x)

    @sn.kernel
    def add(i: int, j: int):
        x[i, j] += total[None]

    for n in range(1, 12):
        at = (2 * n, 5 * n % 24)
        x[at], total[None], expected[at] = n, 100 * n, 101 * n
        add(*at)
    assert {at: found for at, found in cells(x).items() if found} == expected


def test_a_negative_index_does_not_count_from_the_end(arch):
    for x in (sn.field(sn.i32, (2, 3)), sn.ndarray(sn.i32, (2, 3))):
        x[1, 2] = 7
        with pytest.raises(sn.OutOfRangeError):
            x[1, -1] = 8
        assert x.to_numpy().tolist() == [[0, 0, 0], [0, 0, 7]]
    x.shape = (3, 2)
    assert x[2, 1] == 7
    sn.reset()
    with pytest.raises(sn.LayoutError, match="destroyed"):
        x[2, 1]


def test_a_destroyed_field_is_not_touched(arch):
    dense, sparse, builder = sn.field(sn.i32), sn.field(sn.i32), sn.FieldsBuilder()
    builder.dense(sn.i, 4).place(dense), builder.pointer(sn.i, 4).place(sparse)
    tree = builder.finalize()
    dense[0], sparse[0] = dense[1], sparse[1]
    tree.destroy()
    for x in (dense, sparse):
        with pytest.raises(sn.LayoutError, match="destroyed"):
            x[0] = 1
        with pytest.raises(sn.LayoutError, match="destroyed"):
            x[0]


def test_writes_never_wait_and_a_read_waits_once(arch, monkeypatch):
    sparse, vector, array = sn.field(sn.f32), sn.Vector.field(3, sn.f32, 8), sn.ndarray(sn.i32, 8)
    sn.root.pointer(sn.i, 8).dense(sn.i, 4).place(sparse)
    backend, waits = session().backend, []
    for x in (sparse, vector, array):
        x[0] = x[0] + 1
        x[0] = x[0] + 1
    for name in ("wait", "upload", "download"):
        call = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *given, call=call: (waits.append(call), call(*given)))
    for x in (sparse, vector, array):
        for n in range(8):
            x[n] = n
        assert not waits
        assert np.all(np.array(x[7]) == 7) and len(waits) == (arch != "cpu")
        waits.clear()


def test_reading_neighbours_takes_few_copies(arch, monkeypatch):
    x = sn.Vector.field(3, sn.i32, shape=1000)
    x.from_numpy(values := np.arange(3000).reshape(-1, 3))
    backend, copies = session().backend, []
    download = backend.download
    monkeypatch.setattr(backend, "download", lambda *given: (copies.append(given), download(*given)))
    assert [x[n].to_list() for n in range(1000)] == values.tolist()
    assert len(copies) <= 12


@pytest.mark.core
@pytest.mark.parametrize("make", [sn.field, sn.ndarray])
def test_a_read_sees_each_kind_of_change_since_the_last(arch, make):
    x, other = make(sn.i32, 8), make(sn.i32, 8)
    other.fill(4)

    @sn.kernel
    def add():
        for i in range(8):
            x[i] += 1

    changes = [add, lambda: x.fill(2), lambda: x.from_numpy(np.full(8, 3)), lambda: x.copy_from(other)]
    changes += [lambda: x.__setitem__(3, 5), add]
    for number, change in enumerate(changes, 1):
        assert x[3] == number - 1
        change()
    replay = sn.capture(add)
    before = x[3]
    replay(3)
    assert x[3] == before + 3


def test_large_copies_arrive_whole(arch, monkeypatch):
    monkeypatch.setattr(pinned, "PIECE_BYTES", 1000)
    monkeypatch.setattr("snodes_gpu.PIECE_BYTES", 1000)
    values = np.arange(3 * 1111, dtype=np.int32).reshape(-1, 3)
    x = sn.Vector.field(3, sn.i32, 1111)

    @sn.kernel
    def add(array: sn.types.ndarray()):
        for i in x:
            array[i, 1] += x[i].z

    x.from_numpy(values)
    assert (x.to_numpy() == values).all()
    add(changed := values.copy())
    assert (changed - values == values[:, 2:] * [0, 1, 0]).all()


class HostDriver:
    """Its device is the host's own memory, and it fails at one address."""

    def __init__(self):
        self.buffers, self.bad = {}, None

    def allocate_pinned(self, size):
        buffer = ctypes.create_string_buffer(size)
        self.buffers[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def free_pinned(self, address):
        del self.buffers[address]

    def upload(self, address, source, size):
        if address == self.bad:
            raise sn.BackendError("the bus failed")
        assert source in self.buffers
        ctypes.memmove(address, source, size)


def test_a_copier_reports_a_failure_and_leaves_nothing_behind():
    driver, threads = HostDriver(), threading.active_count()
    copier = pinned.Copier(driver)
    source = np.random.default_rng(0).integers(0, 255, 3 * pinned.PIECE_BYTES + 5, np.uint8)
    target = np.zeros_like(source)
    copier.upload(target.ctypes.data, source.ctypes.data, source.size)
    assert (target == source).all()
    driver.bad = target.ctypes.data + pinned.PIECE_BYTES
    with pytest.raises(sn.BackendError, match="the bus failed"):
        copier.upload(target.ctypes.data, source.ctypes.data, source.size)
    del copier
    gc.collect()
    assert threading.active_count() == threads and not driver.buffers
