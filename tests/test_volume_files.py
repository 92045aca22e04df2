""".vdb and .nvdb: other programs' files, our own, and damaged ones."""

import os
import random
import shutil
import struct
import subprocess
import tracemalloc
import warnings

import numpy as np
import pytest
from helpers import REPOSITORY
from volume_files import ANSWERS, FOLDER, crcs, figures, quietly, through

import snodes as sn
from snodes import volumes
from snodes.volumes import Volume

needs_samples = pytest.mark.skipif(not ANSWERS, reason="the sample files are outside data, and are not here")
both_formats = pytest.mark.parametrize("suffix", [".vdb", ".nvdb"])
OPENVDB = REPOSITORY / ".openvdb" / "bin" / "python"


def in_order(grids):
    return sorted(grids, key=lambda grid: (grid["name"], grid["leaf_crc"], grid["world_of_3_5_7"]))


def check(found, answers):
    answers = in_order(each for each in answers if not each["type"].startswith("pt"))
    for ours, theirs in zip(in_order(map(figures, found)), answers, strict=True):
        for key, value in ours.items():
            if key in ("sum", "world_of_0_0_0", "world_of_3_5_7"):
                assert value == pytest.approx(theirs[key], rel=1e-9, abs=1e-7), key
            else:
                assert value == (theirs[key] if value else value and theirs[key]), key
                assert value or not theirs[key] or theirs[key][0] is None, key


@needs_samples
@pytest.mark.parametrize("path", ANSWERS, ids=lambda path: path.name)
def test_a_sample_has_its_answers_and_again_after_our_write(path, tmp_path):
    check(found := quietly(volumes.read, path), ANSWERS[path])
    again = through(tmp_path / path.name, *found)
    check(again, ANSWERS[path])
    for a, b in zip(found, again, strict=True):
        assert (a.name, a.kind, a._is_mask) == (b.name, b.kind, b._is_mask)
        np.testing.assert_equal((a.metadata, a.file_metadata), (b.metadata, b.file_metadata))


@needs_samples
def test_points_are_passed_over_and_an_instance_stays_one(tmp_path):
    with pytest.warns(UserWarning, match="'points' is passed over, because it holds points"):
        assert volumes.read(FOLDER / "found" / "gaffer_points.vdb") == []
    a, b = through(tmp_path / "a.vdb", *volumes.read(FOLDER / "made" / "instanced.vdb"))
    assert a._grid is b._grid
    a.field[0, 20, 20] = 77
    assert a[0, 20, 20] == 77 != b[0, 20, 20]


def made(element, seed=0, background=0):
    rng = np.random.default_rng(seed)
    sn.root.hash(sn.ijk).pointer(sn.ijk, 512).bitmasked(sn.ijk, 4).place(
        x := sn.field(element, background=background)
    )
    cells = np.vstack([rng.integers(-9, 9, (300, 3)), [[-(2**31) + 5000, 7, 2**31 - 5000]]])
    x.from_coo(cells, rng.uniform(0, 100, (len(cells), *getattr(element, "shape", ()))).round() % 99)
    return Volume.from_field(x, (0.5, 0.25, 2), (1, -2, 3), name=f"é <{seed}>\udc80")


ELEMENTS = [
    sn.f32,
    sn.f64,
    sn.f16,
    sn.i32,
    sn.i64,
    sn.u1,
    *(sn.types.vector(3, x) for x in (sn.f32, sn.f64, sn.i32)),
]


@both_formats
@pytest.mark.parametrize("element", [*ELEMENTS, sn.u8], ids=str)
def test_what_we_write_comes_back_or_says_what_it_loses(element, suffix, tmp_path):
    volume, path = made(element, background=1), tmp_path / f"a{suffix}"
    with warnings.catch_warnings(record=True, action="always") as said:
        volumes.write(path, volume, volume)
    ours, (_, theirs) = figures(volume), map(figures, volumes.read(path))
    is_retyped = element is sn.u8 or (suffix == ".nvdb" and element in (sn.f16, ELEMENTS[-1]))
    assert any("is written as" in str(each.message) for each in said) == is_retyped
    assert ours | ({"leaf_crc": theirs["leaf_crc"]} if is_retyped else {}) == theirs


def test_metadata_and_halves_survive_in_their_own_format(tmp_path):
    volume = made(sn.f32)
    volume.metadata = {
        "a": "x\0y",
        "n": 2**40,
        "f": np.float32(0.1),
        "v": (1, 2, 3),
        "m": np.eye(4),
        "b": True,
    }
    volume.metadata["is_saved_as_half_float"] = True
    (again,) = through(tmp_path / "a.vdb", volume)
    np.testing.assert_equal(again.metadata, volume.metadata)
    assert crcs(again) == crcs(volume) and again.metadata["f"].dtype == np.float32
    with pytest.warns(UserWarning, match="loses its metadata: a, n, f"):
        volumes.write(tmp_path / "a.nvdb", volume)
    volume.field[0, 0, 0] = 0.1
    with pytest.warns(UserWarning, match="rounded to halves"):
        volumes.write(tmp_path / "a.vdb", volume)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.vdb").write_bytes(b"old")
    (volume := made(sn.f32)).metadata["bad"] = {"a": 1}
    for given, words in (([volume], "metadata is text"), ([[volume]], "expected volumes")):
        with pytest.raises(sn.ArgumentError, match=words):
            volumes.write(path, *given)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["a.vdb"]


def ball():
    return Volume.from_particles([[0, 0, 0]], 2, 0.125, name="ball")


@both_formats
def test_a_bad_file_is_refused_with_its_cause_in_little_memory(suffix, tmp_path):
    volumes.write(path := tmp_path / f"a{suffix}", ball())
    data, is_vdb = path.read_bytes(), suffix == ".vdb"

    def changed(at, form, number):
        return data[:at] + struct.pack(form, number) + data[at + struct.calcsize(form) :]

    cases = [
        (b"", "empty"),
        (b"ply\n" * 9, "not a .vdb"),
        (changed(8, "<I", 221 if is_vdb else 31 << 21), "too old"),
    ]
    cases += [(data[:size], "truncated") for size in (9, 100, len(data) // 2, len(data) - 1)]
    cases += [(changed(*((57, "<I", 2**32 - 1) if is_vdb else (16, "<Q", 2**60))), "truncated or damaged")]
    tracemalloc.start()
    try:
        for damaged, words in cases:
            path.write_bytes(damaged)
            with pytest.raises(sn.ArgumentError, match=f"a{suffix}: .*{words}"):
                volumes.read(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(data) + 2**20
    finally:
        tracemalloc.stop()


@both_formats
def test_a_fuzzed_file_gives_only_our_own_errors(suffix, tmp_path, request):
    rng, path, refused = random.Random(0), tmp_path / f"a{suffix}", 0
    sn.root.dense(sn.ijk, 2).place(x := sn.field(sn.f32))
    volumes.write(path, Volume.from_field(x))
    sources = [path.read_bytes()] + [
        x.read_bytes() for x in ANSWERS if x.suffix == suffix and x.stat().st_size < 40_000
    ]
    for _ in range(20 * request.config.getoption("programs")):
        data = bytearray(rng.choice(sources))
        for _ in range(rng.choice([1, 1, 3])):
            at = rng.randrange(min(len(data), rng.choice([200, 1200, 10**9])))
            data[at : at + 4] = rng.choice(
                [rng.randbytes(4), b"\xff" * 4, b"\0" * 4, rng.randbytes(1) + data[at + 1 : at + 4]]
            )
        path.write_bytes(data)
        try:
            for volume in quietly(volumes.read, path):
                assert volume.active_count() >= 0
        except sn.ArgumentError:
            refused += 1
    assert refused > 50


def written_for_peers(folder, suffix):
    """Pairs of a path and its volumes."""
    groups = [[made(each, n) for n, each in enumerate(ELEMENTS)], [ball()]]
    groups += [
        quietly(volumes.read, path) for path in ANSWERS if suffix == ".vdb" or "frustum" not in path.name
    ]
    for number, group in enumerate(filter(None, groups)):
        for each in group:
            each.name = each.name.encode(errors="ignore").decode()
            each.file_metadata = {}  # OpenVDB's Python aborts at Blender's, in the original too.
        yield (path := folder / f"{number}{suffix}"), through(path, *group)


_ASK_OPENVDB = """
import sys, openvdb
for path in sys.argv[1:]:
    grids = openvdb.readAll(path)[0]
    if any(type(g) is openvdb.GridBase for g in grids):  # It has read them, but its Python cannot show them.
        print(None)
        continue
    print(sorted(
        (g.name, g.activeVoxelCount(), g.leafCount(),
         [round(x, 6) + 0 for x in g.transform.indexToWorld((3, 5, 7))],
         str(g.getConstAccessor().getValue((2, 20, 21))))
        for g in grids
    ))
"""


@pytest.mark.skipif(not OPENVDB.exists(), reason="OpenVDB is not installed; run `make .openvdb`")
def test_openvdb_reads_what_we_write(tmp_path):
    files = dict(written_for_peers(tmp_path, ".vdb"))
    lines = subprocess.run([OPENVDB, "-c", _ASK_OPENVDB, *files], capture_output=True, check=True, text=True)
    compared = 0
    for group, line in zip(files.values(), lines.stdout.splitlines(), strict=True):
        if theirs := eval(line):
            values = [each[2, 20, 21] for each in group]
            ours = [
                (
                    x.name,
                    x.active_count(),
                    len(x._grid.leaves),
                    (x.to_world([3, 5, 7]).round(6) + 0).tolist(),
                    str(tuple(v) if isinstance(v, sn.Vector) else v),
                )
                for x, v in zip(group, values, strict=True)
            ]
            assert sorted(ours) == theirs
            compared += 1
    assert compared > len(files) * 0.4 and not lines.stderr


@pytest.mark.skipif(not shutil.which("nanovdb_validate"), reason="NanoVDB's tools are not installed")
def test_nanovdb_accepts_what_we_write(tmp_path):
    for path, _ in written_for_peers(tmp_path, ".nvdb"):
        done = subprocess.run(["nanovdb_validate", path], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
