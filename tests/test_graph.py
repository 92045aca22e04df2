"""A graph does what its calls do, and repeats them with no Python between launches."""

import numpy as np
import pytest
from helpers import cells, every_grid, raises_by_sync

import snodes as sn
from snodes.graph import Arg, ArgKind, GraphBuilder
from snodes.runtime.program import Program

pytestmark = pytest.mark.usefixtures("arch")
SCALAR, MATRIX, NDARRAY = ArgKind.SCALAR, ArgKind.MATRIX, ArgKind.NDARRAY
OLD, NEW, BY = (
    Arg(NDARRAY, "old", sn.i32, 1),
    Arg(NDARRAY, "new", sn.i32, field_dim=1),
    Arg(SCALAR, "by", sn.i32),
)


@sn.kernel
def shift(old: sn.types.ndarray(sn.i32, 1), new: sn.types.ndarray(), by: int):
    for i in old:
        new[i] = old[i] + by


@sn.kernel
def mark(x: sn.template(), by: int):
    x[by, by] += 1


def graph_of(*dispatches):
    builder = GraphBuilder()
    for each in dispatches:
        builder.dispatch(*each)
    return builder.compile()


def test_arguments_that_come_again_are_replayed(monkeypatch):
    a, b, graph = sn.ndarray(sn.i32, 3), sn.ndarray(sn.i32, 3), graph_of(*[(shift, OLD, NEW, BY)] * 3)
    launched, launch = [], Program.launch
    monkeypatch.setattr(Program, "launch", lambda *given: (launched.append(given[0].name), launch(*given)))
    for _ in range(10):
        graph.run({"old": a, "new": b, "by": 2, "unused": None})
        a, b = b, a
    assert a.to_numpy().tolist() == [20] * 3 and launched.count("shift") == 2 * 3


def test_scalars_may_change_at_every_run():
    a, graph, amounts = sn.ndarray(sn.i32, 1), graph_of((shift, OLD, OLD, BY)), [*range(20), 3, 3, 3, 19, 19]
    for by in amounts:
        graph.run({"old": a, "by": by})
    assert a[0] == sum(amounts)


def test_vectors_matrices_and_globals_are_read_at_each_run():
    out, gain = sn.Vector.ndarray(2, sn.f32, ()), 1

    @sn.kernel
    def apply(m: sn.math.mat2, v: sn.math.vec2, to: sn.types.ndarray(sn.math.vec2)) -> int:
        to[None] += gain * (m @ v)
        return 1

    kinds = Arg(MATRIX, "m", sn.math.mat2), Arg(MATRIX, "v", sn.math.vec2)
    graph = graph_of((apply, *kinds, Arg(tag=NDARRAY, name="to", dtype=sn.math.vec2, ndim=0)))
    given = {"m": sn.Matrix([[1.0, 2], [3, 4]]), "v": sn.Vector([1.0, 0]), "to": out}
    graph.run(given), graph.run(given)
    given["v"][1] = 1
    graph.run(given), graph.run(given)
    gain = 10
    graph.run(given), graph.run(given)
    assert out.to_numpy().tolist() == [2 + 66, 6 + 154]


def test_a_sequence_counts_as_it_is_when_the_graph_is_compiled():
    builder, a = GraphBuilder(), sn.ndarray(sn.i32, 1)
    sequence = builder.create_sequential()
    sequence.dispatch(shift, OLD, OLD, BY)
    builder.append(sequence), builder.append(sequence)
    sequence.dispatch(shift, OLD, OLD, BY)
    graph = builder.compile()
    sequence.dispatch(shift, OLD, OLD, BY)
    graph.run({"old": a, "by": 1})
    sn.capture(lambda: graph.run({"old": a, "by": 10}))(5)
    GraphBuilder().compile().run({})
    assert a[0] == 204


@every_grid
def test_fields_of_any_layout_are_templates_or_attributes(grid):
    @sn.data_oriented
    class Walker:
        def __init__(self):
            self.x, self.at = sn.field(sn.i32), sn.field(sn.i32, shape=())
            grid().place(self.x)

        @sn.kernel
        def walk(self, by: int):
            self.at[None] += by
            self.x[self.at[None], 0] += 1

    walker = Walker()
    graph = graph_of((walker.walk, BY), (mark, walker.x, BY))
    for _ in range(4):
        graph.run({"by": 5})
    found = {at: value for at, value in cells(walker.x).items() if value}
    assert found == {(5, 5): 4} | {(5 * n, 0): 1 for n in range(1, 5)}


def test_a_template_that_changes_in_place_is_seen():
    x, amounts = sn.field(sn.i32, shape=()), [1]

    @sn.kernel
    def add(each: sn.template()):
        x[None] += each[0]

    graph = graph_of((add, amounts))
    for amounts[0] in (1, 1, 1, 10, 10, 10):
        graph.run({})
    assert x[None] == 33


def test_an_error_names_its_kernel_and_a_graph_outlives_init(init):
    graph = graph_of((shift, OLD, NEW, BY))
    given = {"old": sn.ndarray(sn.i32, 2), "new": sn.ndarray(sn.i32, 1), "by": 1}
    for _ in range(3):
        with raises_by_sync(IndexError, "in shift"):
            graph.run(given)
    init()
    with pytest.raises(sn.LayoutError, match="destroyed"):
        graph.run(given)
    graph.run({"old": (a := sn.ndarray(sn.i32, 2)), "new": a, "by": 1})
    assert a[1] == 1


def run(**given):
    graph_of((shift, OLD, OLD, BY)).run({"old": sn.ndarray(sn.i32, 1), "by": 1} | given)


MISTAKES = [
    (sn.NotOfferedError, "textures", lambda: Arg(ArgKind.TEXTURE, "t", ndim=2)),
    (sn.ArgumentError, "needs an `ArgKind`", lambda: Arg(SCALAR, 3, sn.i32)),
    (sn.ArgumentError, "of the kind MATRIX", lambda: Arg(MATRIX, "m", sn.f32)),
    (sn.ArgumentError, "`ndim`", lambda: Arg(NDARRAY, "a", sn.f32)),
    (sn.ArgumentError, "`ndim`", lambda: Arg(SCALAR, "a", sn.f32, 1)),
    (sn.ArgumentError, "only one", lambda: Arg(NDARRAY, "a", sn.f32, ndim=1, field_dim=1)),
    (sn.ArgumentError, "vector or a matrix", lambda: Arg(NDARRAY, "a", sn.f32, 1, element_shape=(2,))),
    (sn.ArgumentError, "takes a kernel", lambda: graph_of((print,))),
    (sn.ArgumentError, "create_sequential", lambda: GraphBuilder().append(3)),
    (sn.KernelTypeError, "by", lambda: graph_of((shift, OLD, NEW))),
    (sn.KernelTypeError, "needs an `Arg`", lambda: graph_of((shift, OLD, NEW, 1))),
    (sn.KernelTypeError, "is a template", lambda: graph_of((mark, OLD, BY))),
    (sn.KernelTypeError, "`by` of `shift`", lambda: graph_of((shift, OLD, NEW, Arg(SCALAR, "f", sn.f32)))),
    (
        sn.KernelTypeError,
        "`old` of `shift`",
        lambda: graph_of((shift, Arg(NDARRAY, "a", sn.i32, 2), NEW, BY)),
    ),
    (sn.LayoutError, "both `old`", lambda: graph_of((shift, OLD, NEW, Arg(SCALAR, "old", sn.i32)))),
    (sn.ArgumentError, "a value for `new`", lambda: graph_of((shift, NEW, NEW, BY)).run({"by": 1})),
    (sn.ArgumentError, "cannot take 1.5", lambda: run(by=1.5)),
    (sn.ArgumentError, "`old`.*cannot take", lambda: run(old=np.zeros(1, np.int32))),
    (sn.ArgumentError, "`old`.*cannot take", lambda: run(old=sn.ndarray(sn.f32, 1))),
    (sn.ArgumentError, "`old`.*cannot take", lambda: run(old=sn.ndarray(sn.i32, (1, 1)))),
]


def test_mistakes_are_named():
    for error, message, make in MISTAKES:
        with pytest.raises(error, match=message):
            make()


def test_numpy_values_are_told_apart_by_what_they_hold():
    x, y = sn.field(sn.i32, shape=3), sn.field(sn.f64, shape=())

    @sn.kernel
    def put(pair: sn.math.ivec2, value: sn.f64):
        x[pair[0]] += pair[1]
        y[None] = value

    builder, pair = GraphBuilder(), np.array([0, 1])
    builder.dispatch(put, Arg(MATRIX, "pair", sn.math.ivec2), Arg(SCALAR, "value", sn.f64))
    graph = builder.compile()
    for pair[0] in (0, 0, 1, 1, 2):
        graph.run({"pair": pair, "value": 0.0})
    for value in (1.0, 1.0, 1 + 1e-10):
        graph.run({"pair": [0, 0], "value": np.array(value)})
    assert x.to_numpy().tolist() == [2, 2, 1] and y[None] == 1 + 1e-10
