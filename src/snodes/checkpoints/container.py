"""The bytes of a checkpoint: a header, pieces with a checksum each, and an index in JSON."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import secrets
import socket
import stat
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from snodes import host
from snodes.errors import CheckpointError
from snodes.ir.types import SCALARS

VERSION = 2
"""Version 1 has no small types, and no background but zero. A file that needs neither says 1."""
PIECE_BYTES = 1 << 25
"""About how much a writer puts in one piece. Each costs a launch, after which idle threads spin a while."""
MOST_INDEX_BYTES = 1 << 28
_MAGIC = b"\x89SNODES\n"
_HEADER = struct.Struct("<8sIIQQ")
"""The magic, the version, and the index's checksum, position and length."""
_ALIGNMENT = 8
_SECONDS_UNTIL_ABANDONED = 24 * 3600

Array = NDArray[Any]
Index = dict[str, Any]
PathLike = str | os.PathLike[str]


def append_pieces(file: BinaryIO, pieces: Iterable[tuple[Index, Sequence[Array]]]) -> list[Index]:
    """Gives each piece's entry, with what is needed to find it. One is written while the next is made."""

    def write(parts: Sequence[Any]) -> None:
        first = file.tell()
        file.writelines(parts)
        if hasattr(os, "posix_fadvise"):  # The disk starts now, and not at the final `fsync`.
            os.posix_fadvise(file.fileno(), first, file.tell() - first, os.POSIX_FADV_DONTNEED)

    entries, start = [], file.tell()
    with ThreadPoolExecutor(1) as disk:
        writing = disk.submit(file.flush)
        for entry, arrays in pieces:
            flat = [array.reshape(-1).view(np.uint8) for array in arrays]
            parts = [part for each in flat for part in (each.data, bytes(-each.size % _ALIGNMENT))]
            checksum = functools.reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0)
            size = sum(map(len, parts))
            entries.append(entry | {"at": start, "bytes": size, "crc32": checksum})
            writing.result()
            writing, start = disk.submit(write, parts), start + size
        writing.result()
    return entries


def _version_for(index: Index) -> int:
    fields, plain = index["fields"].values(), {dtype.name for dtype in SCALARS}
    types = {x for field in fields for x in field["scalars"].values()} | {
        x["dtype"] for x in index["arrays"].values()
    }
    return 1 if types <= plain and not any(field.get("backgrounds") for field in fields) else VERSION


def finish(file: BinaryIO, index: Index) -> None:
    text, start = json.dumps(index, separators=(",", ":")).encode(), file.seek(0, os.SEEK_END)
    if len(text) > MOST_INDEX_BYTES:
        raise CheckpointError(f"plain values can take {MOST_INDEX_BYTES:,} bytes; save long lists as arrays")
    file.write(text)
    file.seek(0)
    file.write(_HEADER.pack(_MAGIC, _version_for(index), zlib.crc32(text), start, len(text)))


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _remove_abandoned(target: Path) -> None:
    """What killed saves left. Another machine's lock may not show here, so its file must be old too."""
    for name in os.listdir(target.parent):
        if found := re.fullmatch(rf"\.{re.escape(target.name)}\.([0-9a-f]+)\.partial", name):
            with contextlib.suppress(OSError):
                status = (path := target.with_name(name)).stat()
                is_ours = found[1].startswith(_machine()) and status.st_size
                if is_ours or time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED:
                    host.remove_unless_held(path)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, open just past its header. It takes the place of `path` once it is whole and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise CheckpointError(f"cannot save to {path}: it is not a regular file")
    _remove_abandoned(target)
    partial = target.with_name(f".{target.name}.{_machine()}{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            host.hold(file)
            if target.exists():
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(bytes(_HEADER.size))
            file.flush()
            yield file
            file.flush()
            os.fsync(file.fileno())
            host.rename_held(file, target)
    finally:
        partial.unlink(missing_ok=True)


class Container:
    """A checkpoint that is open for reading. Its header and the checksum of its index have been checked."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            raise self.error("it is empty" if stat.S_ISREG(status.st_mode) else "it is not a regular file")
        self._bytes = np.asarray(np.memmap(path, mode="r"))
        header = self._bytes[: _HEADER.size].tobytes()
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise self.error("it is not a snodes checkpoint")
        if len(header) < _HEADER.size:
            raise self.error("it is truncated")
        _, version, checksum, self._end, length = _HEADER.unpack(header)
        if version > VERSION:
            raise self.error(f"its format, version {version}, is newer than {VERSION}; upgrade snodes")
        if self._end + length > len(self._bytes):
            sizes = f"it has {len(self._bytes):,} bytes, and its header claims {self._end + length:,}"
            raise self.error(f"it is truncated: {sizes}")
        text = self._bytes[self._end : self._end + length]
        self.require(version > 0 and length <= MOST_INDEX_BYTES, "its header is not valid")
        self.require(zlib.crc32(text.data) == checksum, "its index fails its checksum")
        with self.parsing():
            self.index: Index = json.loads(text.tobytes())
            total = sum(piece["bytes"] for piece in self.index["pieces"])
        self.require(total <= self._end, f"its index claims {total:,} bytes, more than the file has")

    def error(self, cause: str) -> CheckpointError:
        return CheckpointError(f"cannot load {self._path}: {cause}")

    def require(self, condition: Any, fault: str) -> None:
        if not condition:
            raise self.error(f"it is damaged: {fault}")

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """For code that reads the index as if it were well formed."""
        try:
            yield
        except CheckpointError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            raise self.error(f"it is damaged: its index is not valid ({error!r:.200})") from None

    def arrays(self, piece: Index, kinds: Sequence[tuple[Sequence[int], Any]]) -> list[Array]:
        """Views of a piece's arrays, given the shape and the type of each."""
        at, found = piece["at"], []
        for shape, dtype in kinds:
            self.require(all(type(n) is int and n >= 0 for n in (at, *shape)), "a size is not valid")
            size = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
            self.require(at + size <= self._end, f"a piece claims {size:,} bytes, more than the file has")
            found.append(self._bytes[at : at + size].view(dtype).reshape(shape))
            at += size + -size % _ALIGNMENT
        self.require(at - piece["at"] == piece["bytes"], "a piece is not the size of its contents")
        return found

    def is_intact(self, piece: Index) -> bool:
        return bool(zlib.crc32(self._bytes[piece["at"] :][: piece["bytes"]].data) == piece["crc32"])
