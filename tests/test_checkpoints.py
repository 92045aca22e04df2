import json
import os
import struct
import zlib

import numpy as np
import pytest
from helpers import GRIDS, REPOSITORY, cells, every_grid, nonzero, start_script

import snodes as sn
from snodes.checkpoints import container

FIXTURE = REPOSITORY / "tests" / "checkpoints" / "fields-1.checkpoint"
WRITTEN = {(0, 0): 1.5, (23, 23): -2.0, (5, 17): 3.0, (6, 17): 0.0}
LAYOUTS = GRIDS | {
    "odd": lambda: sn.root.pointer(sn.j, 5).bitmasked(sn.ij, (5, 1)).dense(sn.ij, (7, 5)),
    "dense": lambda: sn.root.dense(sn.ij, (24, 1031)),
    "lists": lambda: sn.root.pointer(sn.i, 24).dynamic(sn.j, 100, 8),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état [1].checkpoint"


def make(layout, written=(), dtype=sn.f32, **options):
    layout().place(x := sn.field(dtype), **options)
    for at in written:
        x[at] = written[at]
    return x


def activity(x):
    return [x.parent(n).active_count() for n in range(1, 5) if x.parent(n + 1)]


@pytest.mark.core
@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "dense"])
def test_a_field_comes_back_with_its_values_and_its_activity(arch, path, name):
    x = make(LAYOUTS[name], WRITTEN)
    before, active = cells(x), activity(x)
    sn.save(path, x=x)
    x[12, 2], x[0, 0], x[5, 23] = 7, 8, 9
    assert sn.load(path, x=x) == {}
    assert cells(x) == before and activity(x) == active


@pytest.mark.large
@pytest.mark.parametrize("source", ["two pointers", "bitmasked leaf", "lists"])
@pytest.mark.parametrize("target", LAYOUTS)
def test_a_checkpoint_loads_into_another_layout_on_another_back_end(init, path, source, target):
    sn.init()
    sn.save(path, x=(x := make(LAYOUTS[source], WRITTEN)))
    saved = cells(x)
    init()
    sn.load(path, x=(y := make(LAYOUTS[target], {(1, 9): 4})))
    assert nonzero(y) == {at: value for at, value in WRITTEN.items() if value}
    assert cells(y).keys() >= saved.keys() and (target != "bitmasked" or cells(y) == saved)
    sn.save(path, x=y)
    loaded = cells(y)
    sn.init()
    sn.load(path, x=(z := make(lambda: sn.root.hash(sn.ij))))
    assert cells(z) == loaded


def test_an_emptied_parent_stays_active(arch, path):
    x, y = (make(GRIDS["two pointers"]) for _ in range(2))
    sn.activate(x.parent(3), [1, 0])
    sn.save(path, x=x)
    sn.load(path, x=y)
    assert activity(y) == [0, 0, 1] and sn.is_active(y.parent(3), [1, 0])


def test_indices_keep_their_meaning_under_another_offset(arch, path):
    x = make(GRIDS["bitmasked leaf"], written := {(-7, 3): 1.0, (2, 20): 2.0}, offset=(-7, 1))
    sn.save(path, x=x)
    sn.load(path, x=(y := make(GRIDS["bitmasked"], offset=(-9, 0))))
    assert cells(y) == written


def test_lists_keep_their_lengths_though_they_end_in_zeros(arch, path):
    x, y = (make(lambda n=n: sn.root.dense(sn.i, 4).dynamic(sn.j, 2**20, n), dtype=sn.i16) for n in (8, 64))
    x[0, 2], x[3, 70], y[1, 5], y[3, 300] = 5, 0, 1, 1
    sn.save(path, x=x)
    sn.load(path, x=y)
    assert [y[n].length() for n in range(4)] == [3, 0, 0, 71] and nonzero(y) == {(0, 2): 5}


def test_every_bit_of_a_struct_is_kept_wherever_its_members_are_placed(arch, path):
    members = {
        "m": sn.types.matrix(2, 2, sn.f64),
        "flag": sn.u1,
        "v": sn.types.vector(3, sn.f32),
        "n": sn.u64,
    }
    x, y = sn.Struct.field(members, shape=5), sn.Struct.field(dict(reversed(members.items())))
    for name in members:
        sn.root.pointer(sn.i, 3).dense(sn.i, 2).place(getattr(y, name))
    bits = np.random.default_rng(0).integers(0, 2**64, (5, 4), np.uint64)
    odd = np.array([0x7FC12345, 0x80000000, 1] * 5, np.uint32).reshape(5, 3)
    given = {
        "m": bits.view("f8").reshape(5, 2, 2),
        "flag": bits[:, 0] % 2 > 0,
        "v": odd.view("f4"),
        "n": bits[:, 1],
    }
    x.from_numpy(given)
    sn.save(path, x=x)
    sn.load(path, x=y)
    assert {k: a[:5].tobytes() for k, a in y.to_numpy().items()} == {k: a.tobytes() for k, a in given.items()}


def test_a_field_that_was_not_loaded_keeps_its_values_in_a_shared_node(arch, path):
    x, other = sn.field(sn.f32), sn.field(sn.f32)
    GRIDS["pointer"]().place(x, other)
    x[1, 1] = 1
    sn.save(path, x=x)
    x[20, 20] = other[20, 20] = 2
    sn.load(path, x=x)
    assert nonzero(x) == {(1, 1): 1} and nonzero(other) == {(20, 20): 2}


def test_arrays_and_plain_values_come_back(arch, path):
    scalar, array = sn.field(sn.i32, shape=()), sn.ndarray(sn.types.vector(2, sn.f32), 3)
    scalar[None], array[1] = 4, (5, 6)
    plain = {"path": 'a "b"\n\udc80', "t": np.float32(0.5), "more": {"rows": [(1, None), True, 2**70]}}
    rows = np.arange(12, dtype=">i2").reshape(3, 4).T[::2]
    sn.save(path, scalar=scalar, array=array, rows=rows, none=np.empty((0, 3)), one=np.array(2.5), **plain)
    scalar[None], array[1] = 0, (0, 0)
    found = sn.load(path, scalar=scalar, array=array)
    assert scalar[None] == 4 and array.to_numpy().tolist() == [[0, 0], [5, 6], [0, 0]]
    assert found.pop("rows").tolist() == rows.tolist() and found.pop("none").shape == (0, 3)
    assert found == plain | {"more": {"rows": [[1, None], True, 2**70]}, "one": 2.5}


@pytest.mark.large
@every_grid
def test_many_pieces_make_one_field(arch, path, monkeypatch, grid):
    monkeypatch.setattr("snodes.checkpoints.saving.PIECE_BYTES", 100)
    x, array = make(grid), np.random.default_rng(0).integers(0, 2, (24, 24)) * np.arange(24.0)
    x.from_numpy(array, lo=(0, 0))
    sn.save(path, x=x, array=array)
    assert np.array_equal(sn.load(path, x=(y := make(grid)))["array"], array) and cells(y) == cells(x)


@pytest.mark.large
def test_the_size_follows_the_live_cells(arch, path):
    x = make(lambda: sn.root.pointer(sn.ijk, 64).bitmasked(sn.ijk, 32))
    x.from_coo(np.random.default_rng(0).integers(0, 100, (10_000, 3)), np.ones(10_000))
    sn.save(path, x=x)
    assert path.stat().st_size < 25 * 10_000
    y = make(lambda: sn.root.pointer(sn.ijk, 128).dense(sn.ijk, 8))
    y.from_numpy(np.ones((64, 64, 64)), lo=(800, 0, 8))
    sn.save(path, y=y)
    assert path.stat().st_size < 1.01 * 4 * 64**3


def test_a_version_1_file_opens(arch):
    cell = sn.Struct.field({"mass": sn.f32, "velocity": sn.types.vector(2, sn.f64)})
    (top := sn.root.pointer(sn.ij, 2)).pointer(sn.ij, 2).bitmasked(sn.ij, 4).place(cell, offset=(-8, -8))
    lists, plain = (
        make(lambda: sn.root.dense(sn.i, 3).dynamic(sn.j, 64), dtype=sn.i32),
        sn.field(sn.u8, shape=4),
    )
    found = sn.load(FIXTURE, cell=cell, lists=lists, plain=plain)
    assert cells(cell.mass) == {(-8, 7): 1.5, (3, 2): 0} and list(cell[3, 2].velocity) == [0.1, -4]
    assert top.active_count() == 3 and cells(lists) == {(2, 0): 7, (2, 1): 0}
    assert plain.to_numpy().tolist() == [1, 2, 3, 255] and found.pop("rows").tolist() == [[1, 2], [3, 4]]
    assert found == {"time": 0.25, "note": "é"}


def version_2_fields():
    quant, word = sn.types.quant, sn.BitpackedFields(max_num_bits=64)
    far, half = sn.field(sn.f32, background=np.inf), sn.field(sn.bf16, background=1)
    steps, speed = sn.field(quant.fixed(12, max_value=8)), sn.Vector.field(2, quant.float(5, 9))
    word.place(steps)
    word.place(speed, shared_exponent=True)
    sn.root.pointer(sn.i, 8).bitmasked(sn.i, 4).place(far, half, word)
    sn.root.pointer(sn.i, 4).quant_array(sn.i, 32, 32).place(bit := sn.field(quant.int(1, signed=False)))
    return {"far": far, "half": half, "steps": steps, "speed": speed, "bit": bit}


def test_a_version_2_file_opens(arch):
    path, fields = FIXTURE.with_stem("fields-2"), version_2_fields()
    assert sn.load(path, **fields) == {} and path.read_bytes()[8] == 2
    far, half, steps, speed, bit = fields.values()
    assert cells(far) == {(5,): 0.5, (30,): np.inf} and cells(half) == {(5,): 1, (30,): -2.5}
    assert cells(steps) == {(5,): -7.25, (30,): 0} and list(speed[30]) == [100, -3]
    assert nonzero(bit) == {(33,): 1, (63,): 1}


def with_index(data, change):
    """A file whose checksums are right, with an index that is not."""
    at = struct.unpack_from("<Q", data, 16)[0]
    change(index := json.loads(data[at:]))
    text = json.dumps(index).encode()
    return data[:12] + struct.pack("<IQQ", zlib.crc32(text), at, len(text)) + data[32:at] + text


def last_piece(**changes):
    return lambda data: with_index(data, lambda index: index["pieces"][-1].update(changes))


DAMAGE = {
    "empty": (lambda data: b"", "empty"),
    "half a header": (lambda data: data[:20], "truncated"),
    "truncated": (lambda data: data[:-1], "truncated"),
    "foreign": (lambda data: b"\x93NUMPY" + data[6:], "not a snodes checkpoint"),
    "text mode": (lambda data: data.replace(b"\n", b"\r\n"), "not a snodes checkpoint"),
    "newer": (lambda data: data[:8] + b"\3" + data[9:], "version 3, is newer"),
    "huge index": (lambda data: data[:24] + struct.pack("<Q", 2**62) + data[32:], "claims 4,611,686"),
    "flipped data": (lambda data: data[:90] + b"\1" + data[91:], "fails its checksum"),
    "flipped index": (lambda data: data[:-9] + b"~" + data[-8:], "index fails its checksum"),
    "huge piece": (last_piece(bytes=2**60), "more than the file has"),
    "huge count": (last_piece(bricks=10**6, cells=16 * 10**6), "more than the file has"),
    "huge bricks": (last_piece(extents=[2**20, 2**20]), "bricks are not valid"),
    "negative": (last_piece(cells=-1), "damaged"),
    "wrong kind": (last_piece(at="32"), "damaged"),
    "no pieces": (lambda data: with_index(data, lambda index: index.pop("pieces")), "index is not valid"),
    "huge array": (
        lambda data: with_index(data, lambda index: index["arrays"]["a"].update(shape=[2**40])),
        "claims the shape",
    ),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_and_changes_nothing(path, damage, cause):
    sn.init()
    x, y = (make(GRIDS["pointer"], WRITTEN) for _ in range(2))
    sn.save(path, a=np.ones(2), x=x, y=y)
    path.write_bytes(damage(path.read_bytes()))
    x[9, 9] = y[0, 0] = 6
    before = cells(x), cells(y)
    with pytest.raises(sn.CheckpointError, match=cause):
        sn.load(path, x=x, y=y)
    assert (cells(x), cells(y)) == before


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("y", lambda: sn.field(sn.f64, shape=(24, 24)), "dtype of `y` is f32, and in the field it is f64"),
        ("y", lambda: sn.Vector.field(2, sn.f32, shape=(24, 24)), r"dtype of `y\[0\]` is absent"),
        ("y", lambda: sn.field(sn.f32, shape=24), "rank 2"),
        ("y", lambda: sn.field(sn.f32, shape=(24, 23)), r"cell \[23, 23\], which is outside"),
        ("y", lambda: sn.field(sn.f32, shape=(24, 24), offset=(1, 0)), r"cell \[0, 0\], which is outside"),
        ("z", lambda: sn.field(sn.f32, shape=(24, 24)), "no field `z`; its fields are x, y"),
        ("a", lambda: sn.ndarray(sn.f64, 3), r"shape \[2\]"),
    ],
)
def test_a_field_that_does_not_fit_is_refused_and_nothing_changes(path, name, target, cause):
    sn.init()
    x = make(GRIDS["bitmasked"], WRITTEN)
    sn.save(path, x=x, y=x, a=np.ones(2))
    x[9, 9] = 6
    with pytest.raises(sn.CheckpointError, match=cause):
        sn.load(path, x=x, **{name: target()})
    assert cells(x) == WRITTEN | {(9, 9): 6}


@pytest.mark.parametrize("bad", [object(), {1: 2}, [np.ones(2)], np.ones(2, complex), np.longdouble(1)])
def test_what_cannot_be_saved_leaves_the_old_file(path, bad):
    sn.save(path, n=1)
    with pytest.raises(sn.ArgumentError, match="cannot save `bad`"):
        sn.save(path, bad=bad)
    assert sn.load(path) == {"n": 1}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes, and links need a privilege")
def test_a_save_follows_a_link_keeps_the_mode_and_refuses_a_folder(path):
    sn.save(path, n=1)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    sn.save(link, n=2)
    assert link.is_symlink() and sn.load(path) == {"n": 2} and path.stat().st_mode & 0o777 == 0o600
    for function in (sn.save, sn.load):
        with pytest.raises(sn.CheckpointError, match="not a regular file"):
            function(path.parent)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(path):
    resource = pytest.importorskip("resource")
    sn.save(path, n=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            sn.save(path, n=2, rows=np.ones(1 << 18))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sn.load(path) == {"n": 1} and os.listdir(path.parent) == [path.name]


def test_a_kill_during_a_save_leaves_the_previous_checkpoint_whole(path):
    sn.save(path, n=1)
    script = """
        import os, numpy as np, snodes as sn
        os.fsync = lambda _: os._exit(9)
        sn.save(os.environ["TARGET"], n=2, rows=np.ones(1000))
    """
    assert start_script(path.with_name("saver.py"), script, TARGET=str(path)).wait() == 9
    assert sn.load(path) == {"n": 1} and len(list(path.parent.glob(".*.partial"))) == 1
    sn.save(path, n=3)
    assert not list(path.parent.glob(".*.partial"))


def test_a_save_that_is_under_way_here_or_elsewhere_is_left_alone(path):
    (recent := path.with_name(f".{path.name}.1234.partial")).write_bytes(b"of another machine")
    (old := path.with_name(f".{path.name}.5678.partial")).write_bytes(b"of another machine")
    os.utime(old, (0, 0))
    with container.replacing(path) as file:
        sn.save(path, n=1)
        assert set(os.listdir(path.parent)) == {path.name, recent.name, os.path.basename(file.name)}
