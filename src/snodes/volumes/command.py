"""`snodes volume`."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.io import files
from snodes.io.meshes import read_triangles
from snodes.runtime.session import Arch, init
from snodes.ui import images
from snodes.volumes.files import WRITERS, read, write
from snodes.volumes.formats.contents import LEVEL_SET, as_bytes
from snodes.volumes.outline import Host
from snodes.volumes.pictures import render
from snodes.volumes.volume import Volume


def _volumes(options: argparse.Namespace) -> list[Volume]:
    """A mesh becomes a level set."""
    init(options.arch)
    if options.file.suffix.lower() not in WRITERS:
        corners = np.asarray(read_triangles(options.file), float).reshape(-1, 3, 3)
        size = options.voxel_size or (np.ptp(corners, axis=(0, 1)).max() / 256 if corners.size else 1)
        return [Volume.from_mesh(corners, size, name=options.file.stem)]
    found = read(options.file)
    chosen = [x for n, x in enumerate(found) if options.grid in (None, x.name, str(n))]
    if options.grid is not None and not chosen:
        raise ArgumentError(f"{options.file} has no grid {options.grid!r}, only {[x.name for x in found]}")
    return [x.resample(options.voxel_size) if options.voxel_size else x for x in chosen]


def _one(options: argparse.Namespace) -> Volume:
    if not (found := _volumes(options)):
        raise ArgumentError(f"{options.file} has no grid that can be read")
    best = min(found, key=lambda x: (x.name != "density", x.kind != LEVEL_SET))
    if len(found) > 1:
        warnings.warn(
            f"only {best.name!r} is used, of {len(found)} grids; --grid chooses another", stacklevel=1
        )
    return best


def _info(options: argparse.Namespace) -> None:
    table = Table(
        "", "name", "kind", "type", "active voxels", "bounds", "voxel", "least", "greatest", box=None
    )
    for number, each in enumerate(_volumes(options)):
        numbers = [dict.fromkeys(each.voxel_size), each.min(), each.max()]
        shown = [
            "" if x is None else " ".join(f"{float(n):.4g}" for n in (x if np.iterable(x) else [x]))
            for x in numbers
        ]
        name, box = (
            repr(as_bytes(each.name).decode(errors="replace"))[1:-1],
            " to ".join(map(str, each.bounds() or ())),
        )
        kind = "mask" if each._is_mask else each._grid.element
        table.add_row(
            *(Text(str(x)) for x in (number, name, each.kind, kind, f"{each.active_count():,}", box, *shown))
        )
    Console(width=400).print(table)


def _write_mesh(path: Path, vertices: Host, triangles: Host) -> None:
    mesh = optional("trimesh", "trimesh").Trimesh(vertices, triangles, process=False)
    try:
        data = mesh.export(file_type=path.suffix[1:].lower())
    except (ValueError, NotImplementedError):
        data = None
    if not isinstance(data, str | bytes):
        raise ArgumentError(f"{path} must end in .vdb, .nvdb, .obj, .ply, .stl or .glb")
    files.replace(path, data.encode() if isinstance(data, str) else data)


def _convert(options: argparse.Namespace) -> None:
    if options.out.suffix.lower() in WRITERS:
        return write(options.out, *_volumes(options))
    volume = _one(options)
    level = (
        0
        if volume.kind == LEVEL_SET
        else float(np.mean([volume.background, volume.max() or 0]) if np.ndim(volume.background) == 0 else 0)
    )
    vertices, triangles = volume.to_mesh(level if options.level is None else options.level)
    if not len(triangles):
        raise ArgumentError(f"{volume.name!r} has no surface at that level; see --level")
    if volume.kind != LEVEL_SET and options.level is None:
        warnings.warn(f"the mesh is only the surface at {level:.4g}; --level chooses another", stacklevel=1)
    _write_mesh(options.out, vertices, triangles)


def _render(options: argparse.Namespace) -> None:
    out = options.out or Path(options.file.with_suffix(".png").name)
    images.save(images.to_rows(render(_one(options), options.size)), out)
    print(f"wrote {out}")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="snodes volume", description="Files of .vdb, .nvdb and meshes.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summaries = {
        _info: "list the grids",
        _convert: "write another format",
        _render: "draw a level set or a fog",
    }
    for run, summary in summaries.items():
        command = commands.add_parser(run.__name__[1:], help=summary)
        command.set_defaults(run=run)
        command.add_argument("file", type=Path, metavar="FILE")
        command.add_argument("--grid", metavar="NAME", help="only the grid of this name or number")
        command.add_argument(
            "--voxel-size", type=float, help="for a mesh, by default 1/256 of its longest side"
        )
        command.add_argument("--arch", default="cpu", choices=list(map(str, Arch)))
        if run is not _info:
            command.add_argument("out", type=Path, metavar="OUT", nargs="?" if run is _render else None)
    commands.choices["convert"].add_argument("--level", type=float, help="of the surface that a mesh follows")
    commands.choices["render"].add_argument("--size", type=int, default=640, help="in pixels")
    options = parser.parse_args(arguments)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda text, *_, **__: Console(stderr=True, soft_wrap=True).print(
            Text(f"snodes: {text}")
        )
        options.run(options)
