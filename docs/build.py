"""Writes the API reference from the docstrings, and runs the pages that have pictures."""

import contextlib
import enum
import importlib
import inspect
import re
import runpy
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
MODULES = [
    "",
    ".types",
    ".types.quant",
    ".math",
    ".sparse",
    ".profiler",
    ".graph",
    ".algorithms",
    ".ad",
    ".volumes",
    ".linalg",
    ".ui",
    ".tools",
    ".physics",
    ".io",
    ".distributed",
]
NOT_MADE_BY_USERS = (
    "Field",
    "SNode",
    "Ndarray",
    "Layout",
    "ArgPack",
    "Canvas",
    "Gui",
    "ProjectionMode",
    "Volume",
    "Body",
    "Shape",
)
ILLUSTRATED = {"tutorial": "tutorial"} | dict.fromkeys(
    ["windows", "index-spaces", "moving-domain", "finding-a-nan", "slow-kernel"], "pictures"
)
"""Pages whose code draws their pictures, and the folders of those."""
INTRODUCTION = """# API reference

`make docs` builds this page from the docstrings.
"""


def signature(thing):
    if not callable(thing) or isinstance(thing, enum.EnumType) or thing.__name__ in NOT_MADE_BY_USERS:
        return ""
    formals = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in formals if each.name != "self"]
    return re.sub(r"<(?:class '(\w+)'|([\w.]+): \d+)>", r"\1\2", str(inspect.Signature(bare)))


def summary(thing):
    return " ".join((thing.__doc__ or "").split())


def members(kind, module):
    """Those that snodes defines, less those of a base class that has its own entry."""
    bases = [each for each in kind.__mro__[1:] if each.__name__ in module.__all__]
    owners = [each for each in kind.__mro__ if each.__module__.startswith("snodes") and each not in bases]
    lines = [f"- All that `{each.__name__}` has." for each in bases]
    for name in dict.fromkeys(name for each in owners for name in vars(each) if name[0] != "_"):
        if isinstance(member := getattr(kind, name), property) or inspect.isroutine(member):
            assert member.__doc__, f"{kind.__name__}.{name} has no description"
            lines.append(f"- `.{name}{signature(member)}` {summary(member)}")
    return "\n".join(lines)


def section(module):
    """Names that share a docstring share an entry."""
    errors, others, by_text = [], {}, {}
    for name in module.__all__:
        thing = getattr(module, name)
        if isinstance(thing, str | float | list):
            assert f"`{name}`" in module.__doc__, f"{name} has no description"
            continue
        assert thing.__doc__, f"{name} has no description"
        if name.startswith("Taichi"):
            others[f"Another name for `{thing.__name__}`."] = [f"`{name}`"]
        elif not (inspect.isclass(thing) or inspect.isfunction(thing)):
            others.setdefault(inspect.cleandoc(thing.__doc__).split("\n")[0], []).append(f"`{name}`")
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            bases = ", ".join(f"`{each.__name__}`" for each in thing.__bases__)
            errors.append(f"| `{name}` | {bases} | {summary(thing)} |")
        else:
            text = [inspect.cleandoc(thing.__doc__), members(thing, module) if inspect.isclass(thing) else ""]
            by_text.setdefault("\n\n".join(text).strip(), []).append(f"`{name}{signature(thing)}`")
    entries = [f"### {', '.join(names)}\n\n{text}" for text, names in by_text.items()]
    parts = [f"## {module.__name__}", inspect.cleandoc(module.__doc__), *entries]
    if errors:
        parts += ["### Errors", "\n".join(["| Error | Derives from | Meaning |", "|---|---|---|", *errors])]
    rows = [
        "| Names | Meaning |",
        "|---|---|",
        *(f"| {', '.join(x)} | {text} |" for text, x in others.items()),
    ]
    return "\n\n".join(parts + ["### Other names", "\n".join(rows)] * bool(others))


def reference():
    sections = [section(importlib.import_module(f"snodes{name}")) for name in MODULES]
    return "\n".join([INTRODUCTION, "\n\n".join(sections), ""])


def python_blocks(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


if __name__ == "__main__":
    (DOCS / "api.md").write_text(reference(), "utf-8")
    for page, pictures in ILLUSTRATED.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(DOCS / pictures):
            (script := Path(folder, "page.py")).write_text(python_blocks(DOCS / f"{page}.md"), "utf-8")
            runpy.run_path(str(script))
