"""Machine code on disk, found by a digest of the source and of everything else that it depends on.

An entry is the SHA-256 of the code, then the code. A damaged entry is compiled again, and a folder that
is full or cannot be written is only read.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from snodes.runtime.backend import Backend

_DIGEST_BYTES = 32
_MOST_BYTES = 1 << 30


def default_folder() -> Path:
    if chosen := os.environ.get("SNODES_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "snodes"


class Cache:
    def __init__(self, backend: Backend, folder: Path | None) -> None:
        # For a user with no home, as in some containers, "~" stays, and would become a folder of that name.
        self._backend, self._folder = backend, None if str(folder).startswith("~/") else folder
        self._trimmed, self.misses = False, 0

    def key(self, source: str) -> str:
        return hashlib.sha256(f"{self._backend.identity}\0{source}".encode()).hexdigest()

    def compile(self, source: str) -> bytes:
        if self._folder is None:
            return self._compile(source)
        path = self._folder / f"{self.key(source)}.code"
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
                return entry[_DIGEST_BYTES:]
        binary = self._compile(source)
        with contextlib.suppress(OSError):
            self._store(path, hashlib.sha256(binary).digest() + binary)
        return binary

    def _compile(self, source: str) -> bytes:
        self.misses += 1
        return self._backend.compile(source)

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
