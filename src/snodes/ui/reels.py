"""Makes a film of image files: a GIF through Pillow, and any other sort through the program ffmpeg."""

import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from snodes.errors import ArgumentError, RunError
from snodes.ui.images import pillow
from snodes.ui.tables import Host

_VIDEOS = (".mp4", ".mov", ".mkv", ".webm", ".avi")


def can_encode(film: Path) -> bool:
    return film.suffix.lower() == ".gif" or shutil.which("ffmpeg") is not None


def encode(frames: Sequence[Path], film: Path, rate: float) -> None:
    """The frames are PNG files of one size. An old film stays until the new one is whole."""
    with tempfile.TemporaryDirectory(dir=film.absolute().parent) as folder:
        draft = Path(folder, f"film{film.suffix}")
        if film.suffix.lower() == ".gif":
            images = (pillow().open(frame).convert("RGB") for frame in frames)
            milliseconds = 10 * max(round(100 / rate), 2)
            next(images).save(draft, save_all=True, append_images=images, duration=milliseconds, loop=0)
        else:
            even = "pad=ceil(iw/2)*2:ceil(ih/2)*2"
            options = f"-v error -f image2pipe -framerate {rate} -i - -vf {even} -pix_fmt yuv420p".split()
            done = subprocess.run(
                ["ffmpeg", *options, draft],
                input=b"".join(frame.read_bytes() for frame in frames),
                capture_output=True,
            )
            if done.returncode:
                raise RunError(f"ffmpeg could not make {film}: {done.stderr.decode(errors='replace')}")
        draft.replace(film)


class Reel:
    """Keeps frames on the disk until it is closed. All take the size of the first."""

    def __init__(self, film: Path, rate: float = 30) -> None:
        if film.suffix.lower() not in (".gif", *_VIDEOS):
            raise ArgumentError(f"a film's name must end in .gif, {', '.join(_VIDEOS)}, unlike {str(film)!r}")
        if not can_encode(film):
            raise ArgumentError(f"a {film.suffix} film needs the program ffmpeg; install it, or make a .gif")
        if not film.absolute().parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(film.parent))
        self._film, self._rate, self._image = film.absolute(), rate, pillow()
        self._folder = tempfile.TemporaryDirectory()
        self._frames: list[Path] = []

    def add(self, pixels: Host) -> None:
        image = self._image.fromarray(pixels[..., :3])
        if not self._frames:
            self._size = image.size
        image.resize(self._size).save(
            path := Path(self._folder.name, f"{len(self._frames)}.png"), compress_level=1
        )
        self._frames.append(path)

    def close(self) -> bool:
        """Whether there was a frame to make a film of."""
        with self._folder:
            if self._frames:
                encode(self._frames, self._film, self._rate)
        return bool(self._frames)
