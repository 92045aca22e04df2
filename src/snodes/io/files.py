"""Changes to a file that happen wholly or, on a full disk, not at all."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """The error of a failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise


def replace(path: str | os.PathLike[str], *parts: bytes | memoryview) -> None:
    """The old file stays until the new one is whole."""
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        with _naming(path), partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(file: io.FileIO, at: int, data: bytes | memoryview) -> None:
    file.seek(at)
    left = memoryview(data)
    while left:
        left = left[file.write(left) :]


class _Draft(io.RawIOBase):
    """A file whose writes never fail, since HDF5 does not survive one that does.

    Bytes past the old end go to the disk, where nothing refers to them yet. The others wait in memory,
    as all do once the disk has refused some.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._at = file, 0
        self.old_size = self._size = file.seek(0, os.SEEK_END)
        self._waiting: list[tuple[int, bytes]] = []
        self._error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def truncate(self, size: int | None = None) -> int:
        self._size = self._at if size is None else size
        return self._size

    def readinto(self, buffer: Any) -> int:
        view, first = memoryview(buffer).cast("B"), self._at
        self._file.seek(first)
        view[:] = self._file.read(len(view)).ljust(len(view), b"\0")
        for at, data in self._waiting:
            if (low := max(at, first)) < (high := min(at + len(data), first + len(view))):
                view[low - first : high - first] = data[low - at : high - at]
        self._at += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        inside = max(self.old_size - self._at, 0)
        if not self._error:
            try:
                _write(self._file, self._at + inside, view[inside:])
            except OSError as error:
                self._error = error.with_traceback(None)
        if held := bytes(view if self._error else view[:inside]):
            self._waiting.append((self._at, held))
        self._at += len(view)
        self._size = max(self._size, self._at)
        return len(view)

    def grow(self) -> None:
        if self._error:
            raise self._error
        self._file.truncate(max(self._size, self.old_size))

    def commit(self) -> None:
        """These bytes have their room already."""
        for at, data in self._waiting:
            _write(self._file, at, data)
        self._file.truncate(self._size)


@contextmanager
def editing(path: str | os.PathLike[str], *, afresh: bool = False) -> Iterator[io.RawIOBase]:
    """An open file that is as it was if anything goes wrong."""
    with _naming(path), io.FileIO(path, "w+" if afresh else "r+") as file:
        draft = _Draft(file)
        try:
            yield draft
            draft.grow()
        except BaseException:
            if file.seek(0, os.SEEK_END) > draft.old_size:
                file.truncate(draft.old_size)
            raise
        draft.commit()
