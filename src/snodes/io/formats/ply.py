"""PLY: a header that declares elements and their properties, then each element's rows, as text or binary."""

import re
from typing import Any, NamedTuple

import numpy as np

from snodes.io.clouds import Array
from snodes.io.formats.polygons import triangles

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_ALIASES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32"}
_ALIASES |= {"uint": "uint32", "float": "float32", "double": "float64"}
_TYPES = {name: name for name in (*_ALIASES.values(), "int64", "uint64", "float16")} | _ALIASES


class _Property(NamedTuple):
    name: str
    item: np.dtype[Any]
    length: np.dtype[Any] | None
    """The type of a list's length, which comes before its items."""


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Column(NamedTuple):
    sizes: Array
    items: Array


def _header(text: str) -> tuple[bool, list[_Element]]:
    """Whether the rows are text, and the elements. Text is parsed to doubles, and then read as binary is."""
    order, elements = "", list[_Element]()

    def kind(name: str) -> np.dtype[Any]:
        return np.dtype(_TYPES[name]).newbyteorder("<" if order == "<" else ">") if order else np.dtype(float)

    for line in re.split(r"[\r\n]+", text):
        try:
            match line.lower().split():
                case ["format", name, *_]:
                    order = _ORDERS[name]
                case ["element", name, rows] if rows.isdecimal():
                    elements.append(_Element(name, int(rows), []))
                case ["property", "list", length, item, name]:
                    elements[-1].properties.append(_Property(name, kind(item), kind(length)))
                case ["property", item, name]:
                    elements[-1].properties.append(_Property(name, kind(item), None))
                case ["element" | "property", *_]:
                    raise LookupError
        except LookupError:
            raise ValueError(f"its header has the line {line.strip()!r:.80}") from None
    return not order, elements


def _row(body: bytes, at: int, element: _Element) -> tuple[list[Array], int]:
    """Each property's items, and where the next row starts."""

    def take(kind: np.dtype[Any], count: float) -> Array:
        nonlocal at
        if not 0 <= count * kind.itemsize <= len(body) - at:
            raise ValueError(f"it is cut short, or unlike its header, in the element `{element.name}`")
        found = np.frombuffer(body, kind, int(count), at)
        at += found.nbytes
        return found

    lists = [take(x.item, 1 if x.length is None else take(x.length, 1).item()) for x in element.properties]
    return lists, at


def _table(body: bytes, at: int, element: _Element) -> tuple[list[_Column], int] | None:
    """All the rows at once, if each list is as long in every row as in the first."""
    first, end = _row(body, at, element)
    if at + (end - at) * element.rows > len(body):
        return None
    layout: list[Any] = []
    for n, (each, items) in enumerate(zip(element.properties, first, strict=True)):
        layout += [] if each.length is None else [(f"length {n}", each.length)]
        layout += [(f"items {n}", each.item, (len(items),))]
    table = np.frombuffer(body, layout, element.rows, at)
    if any((table[name] != table[name][0]).any() for name, *_ in layout if name.startswith("length")):
        return None
    columns = [_Column(np.full(len(table), len(x)), table[f"items {n}"].ravel()) for n, x in enumerate(first)]
    return columns, at + table.nbytes


def _columns(body: bytes, at: int, element: _Element) -> tuple[list[_Column], int]:
    if whole := _table(body, at, element):
        return whole
    rows = []
    for _ in range(element.rows):
        row, at = _row(body, at, element)
        rows.append(row)
    return [_Column(np.array(list(map(len, x))), np.concatenate(x)) for x in zip(*rows, strict=True)], at


def _strips(corners: Array) -> _Column:
    """In a strip, every three vertices in a row are a triangle. A -1 ends it."""
    threes = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    threes = threes[(threes >= 0).all(axis=1)]
    return _Column(np.full(len(threes), 3), threes.ravel())


def read(content: bytes) -> Array:
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    # The header's last line ends as its first does. Binary rows may well start with a line feed.
    start = re.match(rb"(?i)ply[ \t]*(\r*\n|\r)", content)
    end = start and re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:%b|\r?\n|\Z)" % start[1], content)
    if not end:
        raise ValueError("it has no ASCII header from `ply` to `end_header`")
    is_text, elements = _header(content[: end.start()].decode("utf-8", "replace"))
    body, at, found = content[end.end() :], 0, dict[str, _Column]()
    if is_text:
        body = np.array(body.decode("utf-8", "replace").rstrip("\0\x1a").split(), float).tobytes()
    for element in elements:
        if element.rows and element.properties:
            columns, at = _columns(body, at, element)
            found |= {f"{element.name} {x.name}": y for x, y in zip(element.properties, columns, strict=True)}
    if is_text and at < len(body):
        raise ValueError("it holds more numbers than its header declares")
    return _surface(found)


def _surface(found: dict[str, _Column]) -> Array:
    faces = found.get("face vertex_indices") or found.get("face vertex_index")
    if not faces and (strips := found.get("tristrips vertex_indices")):
        faces = _strips(np.insert(strips.items.astype(np.int64), np.cumsum(strips.sizes), -1))
    if not faces:
        raise ValueError("it has no faces with `vertex_indices`; a cloud of points has no inside")
    if not all(f"vertex {axis}" in found for axis in "xyz"):
        raise ValueError("it has no vertices with `x`, `y` and `z`")
    vertices = np.stack([found[f"vertex {axis}"].items for axis in "xyz"], axis=1).astype(float)
    return triangles(vertices, faces.sizes, faces.items.astype(np.int64))
