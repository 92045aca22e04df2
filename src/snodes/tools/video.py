"""Films from images."""

import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from snodes.errors import ArgumentError
from snodes.tools.image import imresize, imwrite
from snodes.ui import reels
from snodes.ui.tables import on_host


class VideoManager:
    """Writes frames to `output_dir/frames`, and makes `video.gif` and `video.mp4` of them.

    Frames take the size `width` by `height`, or that of the first made even. A `post_processor` is given each
    as an array, and returns another. With `automatic_build`, the MP4 is renewed each time the frames double.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Callable[[Any], Any] | None = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None) or not framerate > 0:
            raise ArgumentError("give both `width` and `height` or neither, and a `framerate` above 0")
        self._folder, self._name = Path(output_dir), Path(video_filename or "video")
        if self._name.suffix.lower() in (".gif", ".mp4"):
            self._name = self._name.with_suffix("")
        self._size = (width, height) if width and height else None
        self._change, self._rate, self._builds = post_processor, framerate, automatic_build
        self._frames: list[Path] = []
        (self._folder / "frames").mkdir(parents=True, exist_ok=True)

    def get_frame_directory(self) -> str:
        """The folder of the frames."""
        return str(self._folder / "frames")

    def get_output_filename(self, suffix: str) -> str:
        """The film's path, with a suffix such as ".gif"."""
        return f"{self._folder / self._name}{suffix}"

    def write_frame(self, img: Any) -> None:
        """Adds an image, as `imwrite` takes it."""
        image = on_host(self._change(on_host(img)) if self._change else img)
        even = tuple(slice(max(side // 2 * 2, 1)) for side in image.shape[:2])
        image = image[even] if self._size is None or image[even].shape[:2] == self._size else image
        path = self._folder / "frames" / f"{len(self._frames):06}.png"
        imwrite(imresize(image, *self._size) if self._size else image, path)
        self._size = self._size or image.shape[:2]
        self._frames.append(path)
        count, film = len(self._frames), Path(self.get_output_filename(".mp4"))
        if self._builds and count >= 4 and count.bit_count() == 1 and reels.can_encode(film):
            reels.encode(self._frames, film, self._rate)

    def write_frames(self, images: Iterable[Any]) -> None:
        """Adds several."""
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Deletes the frames' files."""
        for path in (self._folder / "frames").iterdir():
            if re.fullmatch(r"\d{6,}\.png", path.name):
                path.unlink()
        self._frames = []

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        """Makes the films. Without the program ffmpeg there is no MP4, and it warns."""
        if not self._frames:
            raise ArgumentError("there are no frames yet")
        for suffix in [".gif"] * bool(gif) + [".mp4"] * bool(mp4):
            if reels.can_encode(film := Path(self.get_output_filename(suffix))):
                reels.encode(self._frames, film, self._rate)
            else:
                warnings.warn(f"{film} was not made, because ffmpeg is not installed", stacklevel=2)
