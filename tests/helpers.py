"""Small things that several test modules share."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from limits import limited

import snodes as sn
from snodes.ir import statements, values
from snodes.passes import histograms, reductions
from snodes.runtime import growth, pools
from snodes.runtime.session import session
from snodes.schedule import chains, coalescing, tiles

REPOSITORY = Path(__file__).parents[1]

GRIDS = {
    "pointer": lambda: sn.root.pointer(sn.ij, 6).dense(sn.ij, 4),
    "two pointers": lambda: sn.root.pointer(sn.ij, 2).pointer(sn.ij, 3).dense(sn.ij, 4),
    "pointer leaf": lambda: sn.root.dense(sn.ij, 4).pointer(sn.ij, 6),
    "bitmasked": lambda: sn.root.bitmasked(sn.ij, 24),
    "bitmasked leaf": lambda: sn.root.pointer(sn.ij, 4).bitmasked(sn.ij, 6),
    "hash": lambda: sn.root.hash(sn.ij).dense(sn.ij, 4),
}
"""Sparse layouts that each hold the indices from 0 to 23 along two axes."""

every_grid = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)


def cells(field):
    """The active cells of a scalar field, as a dict."""
    coords, values = field.to_coo()
    return dict(zip(map(tuple, coords.tolist()), values.tolist(), strict=True))


def nonzero(field):
    return {index: value for index, value in cells(field).items() if value}


def blocks_taken(node):
    pool = node._level.region
    sn.sync()
    return pools.live_blocks(session(), pool)


def starve_pools(monkeypatch):
    """Pools start with two blocks, and take no more than they must."""
    monkeypatch.setattr(pools, "_FIRST_BLOCKS", 2)
    monkeypatch.setattr(growth, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(pools.Pools, "can_widen", lambda *_: False)


def poison_scratch(monkeypatch):
    """A team's memory starts as large numbers. What happens to be there would often pass for zeros."""

    def poisoned(size):
        memory = statements.scratch(size)
        with statements.lanes(size) as byte:
            memory.at(byte, 1).store(values.constant(sn.u8, 0x42), region=memory)
        statements.barrier()
        return memory

    for module in (tiles, chains, coalescing, reductions, histograms):
        monkeypatch.setattr(module, "scratch", poisoned)


@contextmanager
def raises_by_sync(error, match=None):
    """A GPU may report an error only when it is waited for."""
    with pytest.raises(error, match=match) as caught:
        yield caught
        sn.sync()


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start_script(path, text, **environment):
    path.write_text(textwrap.dedent(text))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(limited(sys.executable, path), env=os.environ | environment, **options)


def run_script(path, text, **environment):
    """Gives what it printed, and what it complained of. A slow compilation is no complaint."""
    printed, complaints = start_script(path, text, **environment).communicate()
    return printed, re.sub(r"snodes: compiling `.*`\.\.\.\n", "", complaints)
