"""Dense grids for ParaView."""

import os
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from snodes.errors import ArgumentError
from snodes.io import files
from snodes.ui.tables import on_host

_TEXT = """<VTKFile type="RectilinearGrid" byte_order="LittleEndian" header_type="UInt64">
<RectilinearGrid WholeExtent="{extent}"><Piece Extent="{extent}">
<CellData><DataArray Name={name} type="Float64" format="appended" offset="0"/></CellData>
<Coordinates>{axes}</Coordinates>
</Piece></RectilinearGrid>
<AppendedData encoding="raw">_"""


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Writes a field of numbers with two or three axes to `filename.vtr`."""
    if (values := on_host(scalar_field)).ndim not in (2, 3):
        raise ArgumentError(f"expected numbers along two or three axes, not the shape {values.shape}")
    sides, stem = (*values.shape, 1)[:3], os.fspath(filename).removesuffix(".vtr")
    axes = "".join(
        f'<DataArray type="Float64" format="ascii">{" ".join(map(str, range(n + 1)))}</DataArray>'
        for n in sides
    )
    extent, data = " ".join(f"0 {n}" for n in sides), values.astype("<f8").tobytes("F")
    head = _TEXT.format(extent=extent, name=quoteattr(os.path.basename(stem)), axes=axes).encode()
    files.replace(
        f"{stem}.vtr", head, np.array(len(data), "<u8").tobytes(), data, b"</AppendedData></VTKFile>"
    )
