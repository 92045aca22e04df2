"""Machine code and plans on disk, each found by a digest of everything that it depends on.

An entry is the SHA-256 of its key and contents, then the contents. A damaged entry is compiled again, and a
folder that is full or cannot be written is only read.
"""

import contextlib
import hashlib
import tempfile
from pathlib import Path

from snodes.runtime.backend import Backend

_DIGEST_BYTES = 32
_MOST_BYTES = 1 << 30


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


class Cache:
    def __init__(self, backend: Backend, folder: Path | None) -> None:
        # For a user with no home, as in some containers, "~" stays, and would become a folder of that name.
        self._backend, self._folder = backend, None if folder and folder.parts[:1] == ("~",) else folder
        self._trimmed, self.misses, self.is_on = False, 0, self._folder is not None

    def key(self, source: str) -> str:
        return hashlib.sha256(f"{self._backend.identity}\0{source}".encode()).hexdigest()

    def compile(self, source: str) -> bytes:
        if (binary := self.find(key := self.key(source))) is None:
            self.misses += 1
            self.store(key, binary := self._backend.compile(source))
        return binary

    def find(self, key: str) -> bytes | None:
        if self._folder is not None:
            with contextlib.suppress(OSError):
                entry = (self._folder / f"{key}.code").read_bytes()
                if _checksum(key, entry[_DIGEST_BYTES:]) == entry[:_DIGEST_BYTES]:
                    return entry[_DIGEST_BYTES:]
        return None

    def store(self, key: str, contents: bytes) -> None:
        if self._folder is not None:
            with contextlib.suppress(OSError):
                self._store(self._folder / f"{key}.code", _checksum(key, contents) + contents)

    def _store(self, path: Path, entry: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # With this suffix, what a killed process leaves behind is trimmed like an entry.
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".code", delete=False) as file:
            draft = Path(file.name)
        try:
            draft.write_bytes(entry)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if not self._trimmed:
            self._trimmed = True
            self._trim(path.parent)

    def _trim(self, folder: Path) -> None:
        """Drops the oldest entries past the limit."""
        total = 0
        entries = [(path.stat(), path) for path in folder.glob("*.code")]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > _MOST_BYTES:
                path.unlink()
