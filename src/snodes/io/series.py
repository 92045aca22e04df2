"""A time series of points or boxes in one VTKHDF file, for ParaView."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.io import files
from snodes.io.clouds import Array, columns, in_space
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.session import LOCK

_POLY_VERTEX, _PIXEL, _VOXEL = 2, 8, 11
_CHUNK_ROWS = 4096


def _append(group: Any, name: str, rows: Any) -> int:
    """Gives the number of rows before."""
    rows = np.asarray(rows)
    if name not in group:
        rest = rows.shape[1:]
        group.create_dataset(
            name, (0, *rest), rows.dtype, maxshape=(None, *rest), chunks=(_CHUNK_ROWS, *rest)
        )
    before: int = len(dataset := group[name])
    dataset.resize(before + len(rows), axis=0)
    dataset[before:] = rows
    return before


class Series:
    """The first frame replaces the file. It is closed after each frame, so it opens whenever a run ends.

    A frame that the disk has no room for raises `OSError`, and leaves the earlier ones as they were.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._h5py, self._path = optional("h5py", "h5py"), path
        self._times: list[float] = []
        self._kinds: dict[str, Any] = {}

    @contextmanager
    def _open(self, afresh: bool = False) -> Iterator[Any]:
        """The file is not locked, so ParaView can have it open while it grows."""
        # To HDF5, a Ctrl-C within a write is a write that failed. Only the main thread gets one.
        is_main = threading.current_thread() is threading.main_thread()
        with (
            LOCK if is_main else nullcontext(),
            uninterrupted if is_main else nullcontext(),
            files.editing(self._path, afresh=afresh) as draft,
            self._h5py.File(draft, "w" if afresh else "r+") as file,
        ):
            yield file

    def resume(self, frames: int) -> None:
        """Keeps the file's first `frames` frames, for the next to follow."""
        with self._open() as file:
            root = file["VTKHDF"]
            frames = min(frames, int(root["Steps"].attrs["NSteps"]))
            points, cells = (int(root[name][:frames].sum()) for name in ("NumberOfPoints", "NumberOfCells"))
            rows = {"Points": points, "Connectivity": points, "PointData": points}
            rows |= {"Types": cells, "Offsets": cells + frames}

            def cut(name: str, item: Any) -> None:
                if isinstance(item, self._h5py.Dataset):
                    item.resize(rows.get(name.split("/")[0], frames), axis=0)

            root.visititems(cut)
            root["Steps"].attrs["NSteps"] = frames
            self._times = root["Steps/Values"][:].tolist()
            self._kinds = {name: (x.dtype, x.shape[1:]) for name, x in root.get("PointData", {}).items()}

    def add_points(self, time: float, points: Any, data: Mapping[str, Any] | None = None) -> None:
        """`data` has a number, a vector or a matrix for each point, under the same names in every frame."""
        points = in_space(points)
        self._add(time, points, len(points), _POLY_VERTEX, columns(points, data))

    def add_boxes(self, time: float, low: Any, size: Any) -> None:
        """Boxes with these low corners, and one size or a size for each axis."""
        corners, dimensions = in_space(low), np.shape(low)[1]
        steps = in_space((np.arange(2**dimensions)[:, None] >> np.arange(dimensions) & 1) * np.asarray(size))
        points = (corners[:, None] + steps).reshape(-1, 3)
        self._add(time, points, 2**dimensions, _PIXEL if dimensions == 2 else _VOXEL, {})

    def _add(
        self, time: float, points: Array, cell_size: int, cell_type: int, data: dict[str, Array]
    ) -> None:
        kinds = {name: (x.dtype, x.shape[1:]) for name, x in data.items()}
        if not np.isfinite(time) or (self._times and time <= self._times[-1]):
            raise ArgumentError(f"each frame needs a finite time after the last one's, not {time!r}")
        if self._times and kinds != self._kinds:
            raise ArgumentError(f"each frame needs the data of the first, {self._kinds}, not {kinds}")
        cells = len(points) // max(cell_size, 1)
        with self._open(afresh=not self._times) as file:
            root = file.require_group("VTKHDF")
            root.attrs["Version"], root.attrs["Type"] = (2, 0), np.bytes_("UnstructuredGrid")
            steps = root.require_group("Steps")
            _append(steps, "PartOffsets", [_append(root, "NumberOfPoints", [len(points)])])
            _append(steps, "NumberOfParts", [1])
            _append(steps, "PointOffsets", [_append(root, "Points", points)])
            _append(root, "NumberOfCells", [cells])
            _append(steps, "CellOffsets", [[_append(root, "Types", np.full(cells, cell_type, np.uint8))]])
            _append(root, "Offsets", np.arange(cells + 1, dtype=np.int32) * cell_size)
            _append(root, "NumberOfConnectivityIds", [len(points)])
            first = _append(root, "Connectivity", np.arange(len(points), dtype=np.int32))
            _append(steps, "ConnectivityIdOffsets", [[first]])
            for name, array in data.items():
                _append(steps, f"PointDataOffsets/{name}", [_append(root, f"PointData/{name}", array)])
            _append(steps, "Values", [float(time)])
            steps.attrs["NSteps"] = len(self._times) + 1
        self._times.append(time)
        self._kinds = kinds
