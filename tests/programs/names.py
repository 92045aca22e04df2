"""Lists what Taichi shows in public: `python names.py` prints each name, with its keywords, as JSON."""

import importlib
import inspect
import json
import os
import re

OWNERS = [
    *(f"ti{x}" for x in ("", ".math", ".types", ".types.quant", ".sparse", ".profiler", ".graph")),
    *("ti.algorithms", "ti.linalg", "ti.ui", "ti.tools", "ti.Matrix", "ti.Vector", "ti.Struct", "ti.root"),
    *("ti.field(float, 2)", "ti.Vector.field(2, float, 2)", "ti.Matrix.field(2, 2, float, 2)"),
    *("ti.Struct.field({'a': float}, 2)", "ti.ndarray(float, 2)", "ti.Vector.ndarray(2, float, 2)"),
    *("ti.Matrix.ndarray(2, 2, float, 2)", "ti.Vector([1, 2])", "ti.Matrix([[1, 2]])", "ti.Struct(a=1)"),
    *(
        "ti.root.dense(ti.i, 2)",
        "ti.FieldsBuilder()",
        "ti.BitpackedFields(32)",
        "ti.math.vec2",
        "ti.math.mat2",
    ),
    *("ti.types.struct(a=float)", "ti.types.ndarray()", "ti.types.argpack(a=int)(1)"),
    *("ti.graph.GraphBuilder()", "ti.algorithms.PrefixSumExecutor", "ti.GUI('', 8, show_gui=False)"),
    *("ti.ui.Window", "ti.ui.Canvas", "ti.ui.Scene", "ti.ui.Camera", "ti.ui.Gui"),
    *("ti.tools.PLYWriter(1)", "ti.tools.VideoManager"),
]
SKIPPED = "_.*|[xyzw]+|[rgba]+|[stpq]+"
"""What is private, and swizzles, which Taichi lists whether or not a vector has those entries."""


def keywords(thing):
    try:
        formals = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        x.name for x in formals if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY) and x.name != "self"
    ]


def is_computed(owner, name):
    return isinstance(inspect.getattr_static(owner, name, None), property)


def public(owner):
    names = [name for name in getattr(owner, "__all__", dir(owner)) if not re.fullmatch(SKIPPED, name)]
    if inspect.isclass(owner):  # What only an instance can answer is asked of one.
        names = [name for name in names if not is_computed(owner, name) and name != "determinant"]
    return {
        name: keywords(None if is_computed(owner, name) else getattr(owner, name, None)) for name in names
    }


if __name__ == "__main__":
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
    (ti := importlib.import_module("taichi")).init()
    print(json.dumps({owner: public(eval(owner)) for owner in OWNERS}))
