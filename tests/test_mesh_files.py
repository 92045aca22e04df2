"""One prism, whose ends are not convex, as different programs would save it."""

import struct
import sys

import numpy as np
import pytest

import snodes as sn
from snodes.io import Mesh

OUTLINE = [(3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)]
VERTICES = [(x, y, z) for z in (0, 1) for x, y in OUTLINE]
SIDES = [(n, (n + 1) % 8, (n + 1) % 8 + 8, n + 8) for n in range(8)]
FACES = [tuple(range(7, -1, -1)), *SIDES, tuple(range(8, 16))]
END = [(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 7), (4, 5, 6), (4, 6, 7)]
TRIANGLES = [*END, *(np.add(END, 8).tolist()), *(x for a, b, c, d in SIDES for x in [(a, b, c), (a, c, d)])]


def obj(corner=lambda n: n + 1, more="", lift=0):
    lines = [f"v {x} {y} {z + lift}{more}" for x, y, z in VERTICES] + ["vt 0 0", "vn 0 0 1", "s off", "l 1 2"]
    return "\n".join([*lines, *("f " + " ".join(str(corner(n)) for n in face) for face in FACES), ""])


def ply(order, faces=FACES, ending="\n"):
    name = {"": "ascii", "<": "binary_little_endian", ">": "binary_big_endian"}[order]
    header = f"""ply\nformat {name} 1.0\ncomment pièce, end_header
        element camera 1\nproperty uchar lens\nelement nothing 0\nproperty int n
        element vertex 16\nproperty uchar red\nproperty double x\nproperty float32 y\nproperty short z
        element face {len(faces)}\nproperty int flags\nproperty list uchar uint vertex_index
        property list int float texcoord\nelement edge 1\nproperty int a\nend_header\n"""
    rows = [("B", 10), *(("Bdfh", 9, *v) for v in VERTICES)]
    rows += [(f"iB{len(f)}Ii2f", -1, len(f), *f, 2, 0.5, 0.5) for f in faces] + [("i", 1)]
    body = [
        struct.pack(order + code, *row) if order else (" ".join(map(str, row)) + ending).encode()
        for code, *row in rows
    ]
    return header.replace("\n", ending).encode("latin-1") + b"".join(body)


def text_stl(triangles=TRIANGLES):
    loops = ("".join("  vertex {:e} {:e} {:e}\n".format(*VERTICES[n]) for n in t) for t in triangles)
    facets = "".join(f"facet normal -1.#IND 0 0\n outer loop\n{loop} endloop\nendfacet\n" for loop in loops)
    return f"solid vertex pièce\n{facets}endsolid\n"


def binary_stl(count):
    facets = (struct.pack("<12fH", 0, 0, 0, *np.take(VERTICES, t, 0).flat, 31) for t in TRIANGLES)
    return b"solid part\n".ljust(80) + struct.pack("<I", count) + b"".join(facets)


FILES = {
    "plain.obj": obj(),
    "textured.obj": "mtllib lost.mtl\nusemtl a\n" + obj(lambda n: f"{n + 1}/1/1"),
    "normals.obj": obj(lambda n: f"{n - 16}//-1"),
    "coloured.obj": obj(more=" 0.5 0.5 1"),
    "continued.obj": "# C:\\models\\\n" + obj(lambda n: f"\\\n{n + 1}").replace("\n", "\r\n"),
    "edges.obj": obj() + "f 1 3\nf 2\n",
    "mac.obj": obj().replace("\n", "\r"),
    "spaced.obj": "\ufeff" + obj().replace(" ", "\t ").replace("\n", " # note\n\n  "),
    "UPPER.OBJ": obj().upper(),
    "latin.obj": ("o pièce\n" + obj()).encode("latin-1"),
    "text.ply": ply(""),
    "windows.ply": b"\xef\xbb\xbf" + ply("", TRIANGLES, "\r\n"),
    "little.ply": ply("<"),
    "big.ply": ply(">", ending="\r\n"),
    "triangles.ply": ply(">", TRIANGLES, "\r"),
    "text.stl": text_stl().encode("latin-1"),
    "UPPER.STL": "\ufeff" + text_stl().upper().replace("\n", "\r"),
    "zeros.stl": text_stl().replace("pièce", "\0" * 70),
    "solids.stl": text_stl(TRIANGLES[:9]) + text_stl(TRIANGLES[9:]),
    "binary.stl": binary_stl(28),
    "streamed.stl": binary_stl(0),
    "padded.stl": binary_stl(28) + bytes(128),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh", None)

    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Mesh.read(tmp_path / name)

    return read


def area(mesh):
    a, b, c = mesh.triangles.transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_prism(read, name):
    mesh = read(name, FILES[name])
    assert (len(mesh.triangles), area(mesh), len(mesh.fill(0.25))) == (28, pytest.approx(22), 5 * 64)


def test_relative_indices_count_back_from_their_own_object(read):
    mesh = read("three.obj", "".join(f"o part\n{obj(lambda n: n - 16, lift=z)}" for z in (0, 2, 4)))
    assert np.array_equal(mesh.bounds, [(0, 0, 0), (3, 2, 5)]) and len(mesh.fill(0.5)) == 15 * 8


@pytest.mark.parametrize("seed", range(5))
def test_a_jagged_face_is_covered_once_however_it_is_turned(read, seed):
    random, angles = np.random.default_rng(seed), np.arange(40) * np.pi / 20
    outline = random.uniform(0.2, 1, (40, 1)) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    vertices = np.vstack([outline, (0, 0, 1)]) @ np.linalg.qr(random.normal(size=(3, 3)))[0]
    text = "".join("v {} {} {}\n".format(*v) for v in vertices)
    text += "".join(f"f {n + 1} {(n + 1) % 40 + 1} 41\n" for n in range(40))
    mesh = read("star.obj", text + "f " + " ".join(map(str, range(1, 41))))
    after = np.roll(outline, -1, axis=0)
    sides = np.linalg.norm(np.cross(outline - (0, 0, 1), after - (0, 0, 1)), axis=1).sum()
    assert area(mesh) == pytest.approx((sides + np.cross(outline, after)[:, 2].sum()) / 2)


def test_triangle_strips(read):
    header = "ply\nformat ascii 1.0\nelement vertex 4\n" + "".join(f"property float {x}\n" for x in "xyz")
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    mesh = read("strips.ply", header + "0 0 0\n1 0 0\n0 1 0\n0 0 1\n9 0 1 2 3 -1 2 3 0 1\n")
    assert area(mesh) == pytest.approx(1.5 + 3**0.5 / 2)


BAD = {
    "comma.obj": ("v 0 0 0\nv 0,5 0 0\n", "line 2.*'0,5'"),
    "zero.obj": (obj(lambda n: n), "line 21.*no vertex 0"),
    "before.obj": (obj(lambda n: n - 17), "no vertex -17"),
    "wide.obj": (obj().encode("utf-16"), "UTF-16"),
    "short.ply": (ply("<")[:-30], "cut short.*face"),
    "long.ply": (ply("") + b"1 2 3\n", "more numbers"),
    "vast.ply": (ply("<").replace(b"vertex 16", b"vertex 99999999999999"), "cut short.*vertex"),
    "cloud.ply": (ply("<", []), "no faces"),
    "type.ply": (ply("<").replace(b"double", b"real"), "property real x"),
    "index.ply": (ply("<", [(0, 1, 16)]), "vertex 16"),
    "short.stl": (binary_stl(28)[:-60], "26 of 28"),
    "torn.stl": (text_stl()[:-60], "facet 28"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_the_cause(read, name):
    with pytest.raises(sn.ArgumentError, match=f"{name}.*{BAD[name][1]}"):
        read(name, BAD[name][0])
