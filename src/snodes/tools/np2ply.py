"""PLY files, a column at a time."""

import io
import os
import re
import warnings
from typing import Any

import numpy as np

from snodes.errors import ArgumentError, Withholding
from snodes.io import files
from snodes.io.ply import TYPES
from snodes.ui.tables import Host, on_host

_CODES = {name: code for code, name in TYPES.items()} | {"double": "f8"}
Path = str | os.PathLike[str]


class PLYWriter(Withholding):
    """Vertices, and faces that are all "tri" or all "quad". A *channel* is a value for each of them."""

    def __init__(
        self,
        num_vertices: int,
        num_faces: int = 0,
        face_type: str = "tri",
        comment: str = "created by PLYWriter",
    ) -> None:
        if num_vertices < 1 or num_faces < 0 or face_type not in ("tri", "quad"):
            raise ArgumentError('a PLY file needs a vertex, and faces of "tri" or "quad"')._also(
                AssertionError
            )
        self.num_vertices, self.num_faces, self.face_type = num_vertices, num_faces, face_type
        self.comment = comment
        self._channels: dict[str, dict[str, tuple[str, Host]]] = {"vertex": {}, "face": {}}
        self._faces: Host | None = None

    def _add(self, element: str, key: str, data_type: str, data: Any) -> None:
        count, values = self.num_vertices if element == "vertex" else self.num_faces, on_host(data)
        if data_type not in _CODES:
            problem = f"{data_type!r} is not one of {', '.join(_CODES)}"
            return warnings.warn(f"the channel {key!r} is left out, because {problem}", stacklevel=3)
        if not re.fullmatch(r"[!-~]+", key):
            raise ArgumentError(f"a channel's name is ASCII with no spaces, unlike {key!r}")
        if not (count and values.size) or values.size % count or (values.ndim == 1 and values.size != count):
            raise ArgumentError(f"`{key}` has the shape {values.shape}, but needs {count:,} rows")._also(
                AssertionError
            )
        columns = values.reshape(count, -1).T.astype(f"<{_CODES[data_type]}")
        for number, column in enumerate(columns, 1):
            self._channels[element][f"{key}_{number}" if len(columns) > 1 else key] = data_type, column

    def _add_floats(self, names: str, *columns: Any) -> None:
        for name, column in zip(names.split(), columns, strict=True):
            self.add_vertex_channel(name, "float", column)

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        """The type is PLY's, such as "float" or "uchar". Columns become `key_1`, `key_2` and so on."""
        self._add("vertex", key, data_type, data)

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        """As `add_vertex_channel`, for faces."""
        self._add("face", key, data_type, data)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        """The places, which every file needs."""
        self._add_floats("x y z", x, y, z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        """The normals."""
        self._add_floats("nx ny nz", nx, ny, nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        """The velocities."""
        self._add_floats("vx vy vz", vx, vy, vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        """The colours, as floats."""
        self._add_floats("red green blue", r, g, b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        """The opacities."""
        self._add_floats("Alpha", alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        """The colours and the opacities."""
        self._add_floats("red green blue Alpha", r, g, b, a)

    def add_vertex_id(self) -> None:
        """Numbers the vertices, in the channel `id`."""
        self.add_vertex_channel("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        """The number of the part that each vertex belongs to."""
        self.add_vertex_channel("piece", "int", piece)

    def add_face_id(self) -> None:
        """Numbers the faces, in the channel `id`."""
        self.add_face_channel("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        """The number of the part that each face belongs to."""
        self.add_face_channel("piece", "int", piece)

    def add_faces(self, indices: Any) -> None:
        """The numbers of each face's vertices."""
        corners, numbers = 3 if self.face_type == "tri" else 4, on_host(indices)
        if numbers.size != corners * self.num_faces:
            raise ArgumentError(
                f"{self.num_faces:,} faces need {corners * self.num_faces:,} indices, not {numbers.size:,}"
            )._also(AssertionError)
        self._faces = numbers.reshape(-1, corners).astype("<i4")

    def _write(self, path: Path, is_text: bool) -> None:
        if not self._channels["vertex"].keys() >= {*"xyz"} or (self.num_faces and self._faces is None):
            raise ArgumentError("call `add_vertex_pos`, and `add_faces` if there are any")._also(
                AssertionError
            )
        header = ["ply", f"format {'ascii' if is_text else 'binary_little_endian'} 1.0"]
        header += [f"comment {line}" for line in self.comment.splitlines()]
        body = io.BytesIO()
        for element, count in [
            ("vertex", self.num_vertices),
            *[("face", self.num_faces)] * bool(self.num_faces),
        ]:
            header.append(f"element {element} {count}")
            columns = [column for _, column in self._channels[element].values()]
            if element == "face" and self._faces is not None:
                header.append("property list uchar int vertex_indices")
                columns[:0] = np.full(count, self._faces.shape[1], np.uint8), *self._faces.T
            header += [f"property {kind} {name}" for name, (kind, _) in self._channels[element].items()]
            if is_text:
                np.savetxt(body, np.stack([column.astype(str) for column in columns], axis=1), "%s")
            else:
                body.write(np.rec.fromarrays(columns).tobytes())
        files.replace(path, "\n".join([*header, "end_header\n"]).encode(), body.getvalue())

    def export(self, path: Path) -> None:
        """Writes a binary file."""
        self._write(path, is_text=False)

    def export_ascii(self, path: Path) -> None:
        """Writes a text file."""
        self._write(path, is_text=True)

    def export_frame(self, series_num: int, path: Path) -> None:
        """Writes one of a series: frame 3 of "a.ply" is "a_000003.ply"."""
        self.export(_numbered(path, series_num))

    def export_frame_ascii(self, series_num: int, path: Path) -> None:
        """As `export_frame`, in text."""
        self.export_ascii(_numbered(path, series_num))


def _numbered(path: Path, number: int) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{number:06}.ply"
