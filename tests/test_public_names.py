"""Every name and option in `public_names.txt` is still there, and takes every call that it took."""

import argparse
import functools
import inspect
import pkgutil
import re
import runpy
from inspect import Parameter

import pytest
from helpers import REPOSITORY

import snodes as sn
from snodes.cli import examples, main

LINES = (REPOSITORY / "tests" / "public_names.txt").read_text("utf-8").splitlines()
NAMES = [line for line in LINES if line and line[0] not in "#$"]
COMMANDS = [line.split()[2:] for line in LINES if line.startswith("$")]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


@sn.kernel
def kernel():
    """Stands for any kernel."""


def find(path):
    start, _, member = path.partition(".")
    if start != "kernel":
        return pkgutil.resolve_name(path)
    return getattr(kernel, member) if member else kernel


def parsed(formals):
    return inspect.signature(eval(f"lambda {formals}: None"))


def calls(old):
    """The shortest and the longest call, with each number of arguments given by position."""
    formals = old.parameters.values()
    kinds, ordered = {x.kind for x in formals}, [x for x in formals if x.kind in POSITIONAL]
    for count in range(len(ordered) + 1):
        rest = [x for x in formals if x.kind in (*POSITIONAL, *NAMED) and x not in ordered[:count]]
        if any(x.kind not in NAMED and x.default is x.empty for x in rest):
            continue
        given = [x.name for x in ordered[:count]]
        yield given, [x.name for x in rest if x.default is x.empty]
        more = ["another"] * 9 * (count == len(ordered) and Parameter.VAR_POSITIONAL in kinds)
        other = ["other"] * (Parameter.VAR_KEYWORD in kinds)
        yield given + more, [x.name for x in rest if x.kind in NAMED] + other


def check_signature(old, new):
    for ordered, named in calls(old):
        bound = new.bind(*ordered, **{name: name for name in named}).arguments
        for name in {*ordered, *named} & old.parameters.keys() & new.parameters.keys():
            assert bound.get(name) == name, f"`{name}` has moved"


def is_on_instances(kind, member):
    """Most classes need a device or a file to make one, so this reads their source."""
    sources = [inspect.getsource(each) for each in kind.__mro__ if each.__module__.startswith("snodes")]
    return hasattr(kind, member) or any(re.search(rf"self\.{member}\b|\n    {member}:", x) for x in sources)


def check_name(line):
    if "()." in line:
        path, member = line.split("().")
        assert is_on_instances(find(path), member), "it is gone"
        return
    path, is_callable, formals = line.removesuffix(")").partition("(")
    thing, (owner, _, name) = find(path), path.rpartition(".")
    if name.startswith("__"):
        assert thing is not getattr(object, name, None), "it is gone"
    if inspect.ismodule(module := find(owner)):
        assert name in getattr(module, "__all__", [name]), "`import *` no longer gives it"
    if is_callable:
        check_signature(parsed(formals), inspect.signature(thing))


def test_every_name_takes_the_calls_that_it_took():
    broken = []
    for line in NAMES:
        try:
            check_name(line)
        except (AssertionError, AttributeError, ImportError, TypeError) as error:
            broken.append(f"{line}: {error}")
    assert NAMES and not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "new",
    [
        "a, *, c=0",
        "a, b, *, c=0",
        "a, renamed=0, *, c=0",
        "a, b=0",
        "a, *, b=0, c=0",
        "a, b=0, /, c=0",
        "a, c=0, b=0",
        "a, first=0, b=0, *, c=0",
        "a, b=0, *, c=0, needed",
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(new):
    old = parsed("a, b=0, *, c=0")
    check_signature(old, parsed("a, b=0, c=0, more=0, *, yet_more=0"))
    with pytest.raises((AssertionError, TypeError)):
        check_signature(old, parsed(new))


class Built(Exception):
    """Stops a program once it has built its parser."""


def test_every_command_line_parses(monkeypatch):
    def stop(parser, *_):
        raise Built(parser)

    @functools.cache
    def parser_of(example):
        with pytest.raises(Built) as caught:
            runpy.run_path(str(examples()[example]), run_name="__main__") if example else main()
        return caught.value.args[0]

    parse = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
    assert COMMANDS
    for words in COMMANDS:
        parse(parser_of(None), words)
        if words[0] == "example" and words[1:]:
            parse(parser_of(words[1]), words[2:])
