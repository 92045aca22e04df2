"""Runs a script that was written for Taichi, on either engine, with windows that draw nothing.

    python frames.py ENGINE ARCH SCRIPT FRAMES [FIELDS.npz]

It prints the median frame after the first, and may save the fields that the script holds at the end.
"""

import importlib
import json
import os
import random
import statistics
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class Finished(BaseException):
    pass


class Anything:
    """A canvas, a scene or a panel. Its widgets leave their values as they are."""

    running, frame = True, 0

    def __getattr__(self, name):
        if name.startswith(("get_canvas", "get_gui", "get_scene", "sub_window")):
            return lambda *_, **__: self
        if name.startswith(("slider_", "checkbox", "color_edit")):
            return lambda _, value, *__, **___: value
        if name in ("slider", "label"):
            return lambda _, value=0, *__, **___: SimpleNamespace(value=value)
        return lambda *_, **__: (0.0, 0.0) if name == "get_cursor_pos" else ()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def blind(ti, frames, times):
    class Window(Anything):
        def __init__(self, name="", res=512, *_, **__):
            self.res = (res, res) if isinstance(res, int) else res

        def show(self, *_):
            ti.sync()
            times.append(time.perf_counter())
            self.frame += 1
            if len(times) >= frames:
                raise Finished

    for name in filter(str.isupper, dir(ti.GUI)):
        setattr(Window, name, getattr(ti.GUI, name))
    ti.GUI = ti.ui.Window = Window
    ti.ui.Camera.track_user_inputs = lambda *_, **__: None


def fields_in(names, ti, prefix="", depth=0):
    for name, thing in names.items():
        if isinstance(thing, ti.Field | ti.Ndarray) and not isinstance(thing, ti.StructField):
            yield f"{prefix}{name}", thing
        elif depth < 2 and isinstance(thing, list):
            yield from fields_in(dict(enumerate(thing[:8])), ti, f"{prefix}{name}.", depth + 1)
        elif depth < 2 and type(thing).__module__ == "__main__" and hasattr(thing, "__dict__"):
            yield from fields_in(vars(thing), ti, f"{prefix}{name}.", depth + 1)


def main(engine, arch, script, frames, fields=None):
    warnings.simplefilter("ignore")
    os.environ |= {"TI_SKIP_VERSION_CHECK": "ON", "MPLBACKEND": "agg", "SNODES_ARCH": arch}
    os.environ["TI_ARCH"] = "x64" if arch == "cpu" else arch
    if engine == "snodes":
        importlib.import_module("snodes.app.scripts").stand_in()
    ti, names = importlib.import_module("taichi"), {"__name__": "__main__", "__file__": script}
    blind(ti, int(frames), times := [])
    random.seed(0)
    np.random.seed(0)
    sys.argv = [script]
    try:
        exec(compile(Path(script).read_bytes(), script, "exec"), names)
    except Finished as end:
        trace = end.__traceback__
        while trace := trace.tb_next:
            names = trace.tb_frame.f_locals | names
    if fields:
        small = {name: x for name, x in fields_in(names, ti) if np.prod(x.shape, dtype=float) < 2**25}
        np.savez(fields, **{name: x.to_numpy() for name, x in small.items()})
    print(json.dumps({"frame_s": statistics.median(np.diff(times)) if len(times) > 1 else None}))


if __name__ == "__main__":
    main(*sys.argv[1:])
