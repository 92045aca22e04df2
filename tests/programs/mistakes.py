"""Common mistakes. `python mistakes.py taichi` records the class that each raises there, in mistakes.json."""

import contextlib
import importlib
import json
import linecache
import sys
import textwrap
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

START = """
import numpy as np
x, v, a = ti.field(ti.f32, 4), ti.Vector.field(2, ti.f32, 4), ti.ndarray(ti.f32, 4)
S = ti.types.struct(a=ti.f32)
s = S.field(shape=4)
@ti.func
def twice(n): return 2 * n
@ti.kernel
def number(n: ti.i32): pass
@ti.kernel
def vector(n: ti.math.vec2): pass
@ti.kernel
def array(n: ti.types.ndarray(ti.f32, 1)): pass
"""
IN_A_KERNEL = r"""
y = nowhere
x[0, 1] = 1
x[0.5] = 1
y = v[0][2]
y = v[0][0, 0]
y = v[0].z
y = v[0].nothing
y = x[0].nothing
y = s[0].b
y = x.nothing
y = ti.nothing
y = ti.math.nothing
y = v[0] + ti.Vector([1, 2, 3])
y = v[0] @ ti.Matrix([[1, 2, 3]])
y = v[0].dot(ti.Vector([1, 2, 3]))
y = v[0].cross(ti.Vector([1, 2, 3]))
y = v[0].inverse()
y = ti.Matrix([[1, 2], [3]])
y = ti.Vector(3)
y = ti.math.vec2(1, 2, 3)
x[0] = v[0]
v[0] = [1, 2, 3]
y = x[0] & 1
y = x[0] << 1
y = ~x[0]
y = x[0] + "a"
y = x[0][0]
y = [1, 2][int(x[0])]
y, z = 1, 2, 3
y, z = x[0]
y = twice()
y = twice(1, 2)
y = twice(m=1)
y = ti.sqrt()
y = ti.static(x[0])
y = ti.cast(x[0], 3)
y = ti.bit_cast(x[0], ti.i64)
y = lambda: 1
y = x[0] is None
y = S(1, 2)
number(1)
return 1
ti.static_assert(False)
ti.atomic_add(1, 2)
ti.append(x.parent(), [], 1)
import math
for i in range(3): break
for i in range(3): i = 1
for i in range(3): return
for i in range(): pass
for i, j in x: pass
for i, j in range(3): pass
for i in ti.ndrange(2.5): pass
for i in ti.ndrange((1, 2, 3)): pass
for i in ti.static(x): pass
for i in 3: pass
for i in range(3): pass\nelse: pass
if v[0]: pass
if x[0] > 0: y = 1\nz = y
try: pass\nexcept: pass
with x: pass
def inner(): pass
y = 1\ny = v[0]
y = 1\ndel y
"""
IN_PYTHON = r"""
number()
number(1, 2)
number(m=1)
number(1.5)
number("a")
number(None)
number(x)
vector([1, 2, 3])
vector(1)
array(1)
array(x)
array(np.zeros((2, 2), np.float32))
array(ti.ndarray(ti.i32, 4))
twice(1)
ti.random()
ti.static(1).x
x[0, 1]
x[0, 1] = 1
x[0:2]
x[0.5]
x[0] = "a"
v[0] = [1, 2, 3]
v[0][2]
v[0].z
s[0].b
s[0]["b"]
a[0, 1]
list(x)
x.from_numpy(np.zeros(3, np.float32))
x.from_numpy([1, 2, 3])
v.from_numpy(np.zeros((4, 3), np.float32))
s.from_numpy({})
a.from_numpy(np.zeros(3, np.float32))
a.from_numpy("a")
x.copy_from(ti.field(ti.f32, 3))
x.copy_from(1)
a.copy_from(ti.ndarray(ti.f32, 3))
v.fill([1, 2, 3])
v.get_scalar_field(0, 0, 0)
ti.field("a", 3)
ti.field(ti.f32, -1)
ti.field(ti.f32, 1.5)
ti.field(ti.f32, (2, 2), offset=(1,))
ti.field(ti.f32, offset=1)
ti.field(ti.f32, (2, 2), order="ii")
ti.field(ti.f32)[0]
ti.field(ti.f32).to_numpy()
ti.ndarray("a", 3)
ti.ndarray(ti.f32, -1)
ti.root.dense(ti.ij, (1, 2, 3))
ti.root.dense(ti.i, 0)
ti.root.dense(ti.i, 2).place(x)
ti.root.dense(ti.i, 2).place(1)
ti.root.dynamic(ti.ij, 2)
ti.root.dense(ti.i, 2).dynamic(ti.i, 2)
b = ti.FieldsBuilder()\nb.dense(ti.i, 1).place(ti.field(int))\nb.finalize()\nb.dense(ti.i, 1)
ti.Vector([1, 2]) + ti.Vector([1, 2, 3])
ti.Matrix([[1, 2]]) @ ti.Matrix([[1, 2]])
ti.Matrix(1)
ti.Matrix([[1, 2], [3]])
ti.math.vec2(1, 2, 3)
ti.types.struct(a="a")
S(1, 2)
ti.types.ndarray(boundary="wrap")
ti.types.ndarray(field_dim=1)
ti.init(default_fp=ti.i32)
ti.set_logging_level("loud")
ti.tools.imwrite(np.zeros((2, 2), np.int32), "a.png")
ti.tools.imwrite(np.zeros((2, 2, 2)), "a.png")
ti.tools.PLYWriter(3).add_vertex_alpha(np.zeros(2))
ti.GUI(show_gui=False).circles(np.zeros((2, 3)))
ti.GUI(show_gui=False).set_image(np.zeros((512, 512), np.int32))
@ti.kernel\ndef k(n): pass\nk(1)
@ti.kernel\ndef k(n: str): pass\nk("a")
@ti.kernel\ndef k(*n): pass\nk(1)
@ti.kernel\ndef k(n: int): n = 1\nk(1)
@ti.kernel\ndef k() -> int: pass\nk()
@ti.kernel\ndef k() -> int: return v[0]\nk()
@ti.func\ndef f(n): return f(n)\n@ti.kernel\ndef k(): f(1)\nk()
"""


def programs():
    for line in IN_A_KERNEL.strip().splitlines():
        yield line, "@ti.kernel\ndef k():\n" + textwrap.indent(line.replace("\\n", "\n"), "    ") + "\nk()\n"
    for line in IN_PYTHON.strip().splitlines():
        yield line, line.replace("\\n", "\n") + "\n"


def raised(ti, program):
    """The exception, or None."""
    ti.init(offline_cache=False)
    text, name = START + program, f"mistake{hash(program)}.py"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(compile(text, name, "exec"), {"ti": ti, "__name__": "mistake"})
    except Exception as error:
        return error


def _named(engine, program):
    error = raised(importlib.import_module(engine), program)
    return error and type(error).__name__


if __name__ == "__main__":
    importlib.import_module(sys.argv[1])
    found = {}
    for line, program in programs():
        # Some of them abort the process.
        with ProcessPoolExecutor(1, get_context("fork")) as pool, contextlib.suppress(BrokenExecutor):
            if name := pool.submit(_named, sys.argv[1], program).result():
                found[line] = name
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=0) + "\n")
