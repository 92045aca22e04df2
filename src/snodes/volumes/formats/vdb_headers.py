"""What a .vdb file says about its grids: their types, metadata and transforms."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import ArgumentError
from snodes.volumes.formats.contents import Cursor, Damaged, Unheld, as_bytes, as_text
from snodes.volumes.transforms import Transform

MAGIC = b" BDV\0\0\0\0"
ZIP, ACTIVE_MASK, BLOSC = 1, 2, 4
HALF_MARK, HALF_SUFFIX = "is_saved_as_half_float", "_HalfFloat"
_SCALARS = {"bool": "?", "int32": "i4", "int64": "i8", "half": "f2", "float": "f4", "double": "f8"}
_LETTERS = {"i": "i4", "s": "f4", "d": "f8"}
TYPES = {
    **{name: np.dtype(code) for name, code in _SCALARS.items()},
    **{f"vec{n}{letter}": np.dtype((code, n)) for n in (2, 3, 4) for letter, code in _LETTERS.items()},
    **{f"mat4{letter}": np.dtype((_LETTERS[letter], (4, 4))) for letter in "sd"},
}
"""Of metadata. A grid holds a scalar or a vector of three."""


class Opaque(NamedTuple):
    """Metadata of a type that snodes does not know, which it writes back as it was."""

    type: str
    data: bytes


def name_of(array: Any) -> str | None:
    return next((name for name, x in TYPES.items() if (x.base, x.shape) == (array.dtype, array.shape)), None)


def string(text: str | bytes) -> bytes:
    data = as_bytes(text) if isinstance(text, str) else text
    return struct.pack("<I", len(data)) + data


def read_metadata(cursor: Cursor) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for _ in range(cursor.numbers("I")):
        name, kind, data = cursor.text(), cursor.text(), cursor.take(cursor.numbers("I"))
        if kind == "string":
            found[name] = as_text(data)
        elif kind in TYPES and len(data) == TYPES[kind].itemsize:
            found[name] = any(data) if kind == "bool" else np.frombuffer(data, TYPES[kind]).copy()[0]
        elif not kind.startswith("__"):  # Those are private to one file.
            found[name] = Opaque(kind, bytes(data))
    return found


def _entry(name: str, given: Any) -> tuple[str, str | bytes]:
    if isinstance(given, str | Opaque):
        return given if isinstance(given, Opaque) else ("string", given)
    array = np.asarray(given.to_list() if hasattr(given, "to_list") else given)
    if array.dtype.kind in "iu" and not name_of(array):
        array = array.astype("i4" if array.ndim and (array == array.astype("i4")).all() else "i8")
    if not (kind := name_of(array)) or not np.array_equal(array, given, equal_nan=True):
        raise ArgumentError(f"metadata is text, a number, a short vector or a 4 x 4 matrix; {name!r} is not")
    return kind, array.tobytes()


def write_metadata(metadata: Mapping[str, Any]) -> bytes:
    if not all(isinstance(name, str) and name for name in metadata):
        raise ArgumentError(f"the names of metadata must be text, unlike some of {list(metadata)}")
    parts = (string(part) for name, x in metadata.items() for part in (name, *_entry(name, x)))
    return struct.pack("<I", len(metadata)) + b"".join(parts)


def read_transform(cursor: Cursor, may_be_frustum: bool = True) -> Transform:
    kind, linear, shift = cursor.text(), np.eye(3), np.zeros(3)
    if kind == "NonlinearFrustumMap" and may_be_frustum:
        box, then = cursor.array("f8", 8).copy(), read_transform(cursor, may_be_frustum=False)
        return _sound(Transform(then.linear, then.shift, box))
    if kind in ("AffineMap", "UnitaryMap"):
        matrix = cursor.array("f8", 4, 4).copy()
        return _sound(Transform(matrix[:3, :3].T, matrix[3, :3]))
    if kind.removeprefix("Uniform") not in ("ScaleMap", "ScaleTranslateMap", "TranslationMap"):
        raise Unheld(f"its transform is a {kind[:40]!r}")
    if "Translat" in kind:
        shift = cursor.array("f8", 3).copy()
    if "Scale" in kind:
        linear = np.diag(cursor.array("f8", 5, 3)[0])
    return _sound(Transform(linear, shift))


def _sound(transform: Transform) -> Transform:
    if not transform.is_sound():
        raise Damaged("it is damaged: a transform has no inverse")
    return transform


def write_transform(transform: Transform) -> bytes:
    linear, shift, scale = transform.linear, transform.shift, transform.linear.diagonal()
    start = b"" if transform.frustum is None else string("NonlinearFrustumMap") + transform.frustum.tobytes()
    if start or not np.array_equal(linear, np.diag(scale)):
        matrix = np.block([[linear.T, np.zeros((3, 1))], [shift, 1]])
        return start + string("AffineMap") + matrix.tobytes()
    rows = [shift] * bool(shift.any()) + [scale, abs(scale), 1 / scale, 1 / scale**2, 0.5 / scale]
    name = f"{'Uniform' * (len({*scale}) == 1)}Scale{'Translate' * bool(shift.any())}Map"
    return string(name) + np.array(rows).tobytes()
