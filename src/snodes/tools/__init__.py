"""Image files, films and PLY files. An image is indexed [x, y] with y up, and then by channel."""

from snodes.errors import NotOfferedError
from snodes.tools import image, np2ply, video, vtk  # noqa: F401  Programs for Taichi import from these.
from snodes.tools.image import imread, imresize, imshow, imwrite
from snodes.tools.np2ply import PLYWriter
from snodes.tools.video import VideoManager
from snodes.tools.vtk import write_vtk

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]


def __getattr__(name: str) -> object:
    raise NotOfferedError.for_name("the module `snodes.tools`", name)
