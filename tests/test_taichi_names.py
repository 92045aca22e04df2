"""Each of Taichi's names works or says that it is not offered, and each mistake raises Taichi's class."""

import builtins
import importlib.util
import inspect
import json
import subprocess
import sys

import pytest
from helpers import REPOSITORY, import_file

import snodes as sn

PROGRAMS = REPOSITORY / "tests" / "programs"
names, mistakes = import_file(PROGRAMS / "names.py"), import_file(PROGRAMS / "mistakes.py")
NOT_MADE_BY_USERS = {
    *("ArgPack", "Field", "MatrixField", "ScalarField", "StructField", "SNode", "Graph", "Canvas", "Gui"),
    "WidgetValue",
}
"""Taichi's constructors of these take its own insides."""


def refused_keywords(thing, keywords):
    if getattr(thing, "__name__", "") in NOT_MADE_BY_USERS:
        return []
    formals, thing = inspect.signature(thing).parameters, thing.__init__ if inspect.isclass(thing) else thing
    if any(each.kind is each.VAR_KEYWORD for each in formals.values()):
        return []
    return [x for x in keywords if x not in formals and x not in getattr(thing, "synonyms", ())]


@pytest.mark.skipif(not importlib.util.find_spec("taichi"), reason="Taichi is not installed")
def test_every_public_name_and_keyword_works_or_is_not_offered():
    listed = subprocess.run([sys.executable, PROGRAMS / "names.py"], capture_output=True, check=True).stdout
    sn.init()
    missing, seen = [], 0
    for text, members in json.loads(listed.splitlines()[-1]).items():
        owner = eval(text, {"ti": sn})
        for name, keywords in members.items():
            try:
                thing, seen = getattr(owner, name), seen + 1
                missing += [f"{text}.{name}({x}=)" for x in keywords and refused_keywords(thing, keywords)]
            except sn.SnodesError:  # It says why.
                continue
            except AttributeError:
                missing.append(f"{text}.{name}")
    assert seen > 600 and not missing, "\n".join(missing)


ACCIDENTS = {
    *("y = x[0] is None", "for i in ti.ndrange(2.5): pass", "vector(1)", "array(x)", "ti.random()", "v[0].z"),
    *("x.from_numpy([1, 2, 3])", "ti.field(ti.f32).to_numpy()", "v.get_scalar_field(0, 0, 0)"),
}
"""Here Taichi trips over its own insides, and the class says nothing of the mistake."""


def test_a_mistake_raises_an_instance_of_the_class_that_taichi_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classes = vars(builtins) | {"TaichiIndexError": sn.KernelIndexError} | vars(sn)
    recorded, wrong, seen = json.loads((PROGRAMS / "mistakes.json").read_text()), [], 0
    for line, program in mistakes.programs():
        if line in recorded.keys() - ACCIDENTS and (error := mistakes.raised(sn, program)):
            seen += 1
            wrong += [f"{line}: {error!r}, not {recorded[line]}"] * (
                not isinstance(error, classes[recorded[line]])
            )
    assert seen > 100 and not wrong, "\n".join(wrong)
