"""STL, as text or binary. Many binary files also start with "solid", and a name in text may hold zeros."""

import re

import numpy as np

from snodes.io.clouds import Array

_HEADER = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("colour", "<u2")])


def read(content: bytes) -> Array:
    if content.startswith((b"\xff\xfes\0", b"\xff\xfeS\0", b"\xfe\xff\0")):
        raise ValueError("it is UTF-16; save it as UTF-8 text")
    is_text = b"\0" not in content[:_HEADER] or re.search(rb"(?i)outer\s+loop", content[:1024])
    return _text(content) if is_text else _binary(content)


def _binary(content: bytes) -> Array:
    stated, held = int.from_bytes(content[80:_HEADER], "little"), (len(content) - _HEADER) // _FACET.itemsize
    if stated > held:
        raise ValueError(f"it is cut short: it holds {max(held, 0):,} of {stated:,} triangles")
    # Writers that stream leave the count at zero.
    return np.frombuffer(content, _FACET, stated or held, _HEADER)["corners"]


def _text(content: bytes) -> Array:
    if (len(content) - _HEADER) / _FACET.itemsize == int.from_bytes(content[80:_HEADER], "little"):
        return _binary(content)  # From 2**24 triangles on, the count need not have a zero byte.
    loops = re.findall(rb"\bouter\s+loop\b(.*?)(?:\bend\s*loop\b|\Z)", content.lower(), re.DOTALL)
    found = []
    for number, loop in enumerate(loops, 1):
        if len(words := loop.decode("utf-8", "replace").split()) != 12 or words[::4] != ["vertex"] * 3:
            raise ValueError(f"facet {number} does not have three vertices of three coordinates")
        del words[::4]
        try:
            found.append(list(map(float, words)))
        except ValueError as error:
            raise ValueError(f"facet {number}: {error}") from None
    return np.reshape(found, (-1, 3, 3))
