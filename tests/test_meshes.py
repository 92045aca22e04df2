import itertools

import numpy as np
import pytest
import trimesh
from helpers import REPOSITORY

import snodes as sn
from snodes.cli import main
from snodes.io import Mesh

SPOT = REPOSITORY.parent / "shared" / "data" / "spot.obj"


@pytest.mark.skipif(not SPOT.exists(), reason="the mesh is outside data, and is not here")
def test_the_particles_of_a_mesh_with_seams_have_its_volume():
    spacing = 1.717 / 48  # As in the example.
    assert len(Mesh.read(SPOT).fill(spacing)) * spacing**3 == pytest.approx(0.718259, rel=0.03)


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "glb"])
def test_formats_and_flipped_faces_fill_alike(tmp_path, suffix):
    ring = trimesh.creation.torus(1, 0.4)
    expected = Mesh(ring.triangles).fill(0.07)
    assert len(expected) * 0.07**3 == pytest.approx(ring.volume, rel=0.03)
    ring.faces[::3] = ring.faces[::3, ::-1]
    ring.export(path := tmp_path / f"ring.{suffix}")
    assert np.allclose(Mesh.read(path).fill(0.07), expected, atol=1e-5)


def test_quads_with_windows_line_ends_and_a_byte_order_mark(tmp_path):
    corners = [f"v {x} {y} {z}" for x, y, z in itertools.product((0, 1), repeat=3)]
    faces = ["f 1 2 4 3", "f 5 6 8 7", "f 1 2 6 5", "f 3 4 8 7", "f 1 3 7 5", "f 2 4 8 6"]
    (path := tmp_path / "cube.OBJ").write_bytes("\r\n".join(corners + faces).encode("utf-8-sig"))
    assert len(Mesh.read(path).fill(0.1)) == 1000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "no triangles"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 3\n", "not closed"),
        (b"v 0 0 0\nf 1 2 9\n", "cannot be read"),
    ],
)
def test_a_bad_mesh_gets_one_line_that_names_the_cause(tmp_path, capsys, monkeypatch, content, cause):
    monkeypatch.setattr("sys.argv", ["snodes"])
    path = tmp_path / "bad.obj"
    if content is not None:
        path.write_bytes(content)
    assert main(["example", "mpm", "--mesh", str(path), "--out", str(tmp_path)]) == 1
    assert cause in (said := capsys.readouterr().err) and "bad.obj" in said and said.count("\n") == 1


def test_a_fill_past_the_limit_is_refused():
    with pytest.raises(sn.ArgumentError, match="at most"):
        Mesh(trimesh.creation.box().triangles).fill(1e-5)
