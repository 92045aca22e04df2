"""Generated trees and generated operations, compared with the model. `--trees` and `--sequences` scale it."""

import random

import model
import numpy as np
import pytest
from helpers import blocks_taken, cells
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import snodes as sn

ROWS = sn.types.ndarray(sn.i32, 2)
WRITE, ADD, READ, DEACTIVATE = range(4)
SMALL = [sn.f16, sn.types.quant.int(11), sn.types.quant.fixed(13, scale=0.5), sn.types.quant.float(5, 11)]
TYPES = [sn.i16, sn.i32, sn.i32, sn.i64, sn.f32, sn.f64, sn.f32, *SMALL[:2]]


def grow(rng, ours, theirs, twins, depth):
    """Adds random children and fields below a node and its model."""
    for _ in range(rng.choice([1, 1, 2]) if depth < 2 else 1):
        kinds = [
            "dense",
            "pointer",
            "pointer",
            "bitmasked",
            "quant_array" * (depth > 0),
            "dynamic" if depth else "hash",
            "dynamic"[: 7 * rng.randrange(2)],
        ]
        is_in_list = any(each.kind == "dynamic" for each in theirs.path())
        kind = rng.choice(
            ["dense", "dense", "quant_array"] if is_in_list else [each for each in kinds if each]
        )
        most = 7 if theirs.volume() < 30 else 3 if theirs.volume() < 300 else 2
        sizes = {axis: rng.randint(1, most) for axis in rng.sample(range(3), rng.choice([1, 1, 2, 2, 3]))}
        if kind == "dynamic":
            sizes = {max(theirs.shape, default=-1) + rng.randint(1, 2): rng.choice([1, 5, 20, 70, 5000])}
            child = ours.dynamic(sn.axes(*sizes), *sizes.values(), rng.choice([None, 1, 16]))
        elif kind == "quant_array":
            sizes = {rng.randrange(3): 2}
            child = ours.quant_array(sn.axes(*sizes), 2, 64)
        elif kind == "hash":
            sizes, child = dict.fromkeys(sizes, 1), ours.hash(sn.axes(*sizes))
        else:
            child = getattr(ours, kind)(sn.axes(*sizes), list(sizes.values()))
        node = model.Node(kind.replace("quant_array", "dense"), sizes, theirs)
        twins[node] = child
        is_leaf = kind == "quant_array" or (kind == "dynamic" and rng.random() < 0.5)
        is_leaf = is_leaf or node.volume() > 1500 or rng.random() < 0.25 * depth
        word = sn.BitpackedFields(32) if kind == "quant_array" or rng.random() < 0.25 else None
        offset = None
        for _ in range(rng.choice([1, 1, 2]) if is_leaf else rng.random() < 0.2):
            offset = (word and offset) or [rng.choice([0, 0, -3, 5, -8]) for _ in node.shape]
            field = model.Field(node, offset, rng.choice([0, 0, 0, 4, -1]))
            twins[field] = sn.field(rng.choice(SMALL if word else TYPES), background=field.background)
            word.place(twins[field]) if word else child.place(twins[field], offset=offset)
        if word:
            child.place(word, offset=offset)
        if not is_leaf:
            grow(rng, child, node, twins, depth + 1)


@sn.func
def row_of(rows: sn.template(), n, rank: sn.template()):
    return [rows[n, axis] for axis in range(rank)]


@sn.kernel
def add_all(x: sn.template(), rank: sn.template(), rows: ROWS):
    for n in range(rows.shape[0]):
        x[row_of(rows, n, rank)] += rows[n, rank]


@sn.kernel
def append_all(x: sn.template(), rank: sn.template(), rows: ROWS):
    for n in range(rows.shape[0]):
        x[row_of(rows, n, rank)].append(rows[n, rank])


@sn.kernel
def deactivate_all_of(node: sn.template(), rank: sn.template(), rows: ROWS):
    for n in range(rows.shape[0]):
        sn.deactivate(node, row_of(rows, n, rank))


@sn.kernel
def follow(x: sn.template(), rank: sn.template(), node: sn.template(), node_rank: sn.template(), rows: ROWS):
    sn.loop_config(serialize=True)
    for n in range(rows.shape[0]):
        at, action = row_of(rows, n, rank), rows[n, rank + 1]
        if action == WRITE:
            x[at] = rows[n, rank]
        elif action == ADD:
            x[at] += rows[n, rank]
        elif node is not None and action == DEACTIVATE:
            sn.deactivate(node, [rows[n, rank + 2 + axis] for axis in range(node_rank)])
        rows[n, rank] = int(x[at])


@sn.kernel
def sum_around(x: sn.template(), offsets: sn.template()) -> sn.i64:
    total = sn.i64(0)
    for at in sn.grouped(x):
        for n, d in sn.static(enumerate(offsets, 1)):
            total += sn.i64(x[at + d]) * (n + at.sum())
    return total


@sn.kernel
def bump(x: sn.template()):
    for at in sn.grouped(x):
        x[at] += at[0] % 3


def machine_for(root, twins):
    nodes = root.below()[1:]
    fields = [field for node in nodes for field in node.fields][:4]
    sparse = [node for node in nodes if node.kind != "dense"]
    lists = [field for field in fields if field.node.kind == "dynamic"]
    maskable = [node for node in sparse if node.kind != "dynamic"]
    small, chance = st.integers(-9, 9), st.randoms(use_true_random=True)

    def some_cell(rng, node):
        """Half of them are at or beside a cell that is active."""
        if (active := node.cells()) and rng.random() < 0.5:
            near = tuple(x + rng.choice([0, 0, 1, -1]) for x in rng.choice(active))
            if node.contains(near):
                return near
        return tuple(
            rng.randrange(-2 * size, 2 * size) if node.is_unbounded(axis) else rng.randrange(min(size, 300))
            for axis, size in node.shape.items()
        )

    def index(field, cell):
        return [x + by for x, by in zip(cell, field.offset, strict=False)]

    def whole(node, cell):
        return cell[:-1] if node.kind == "dynamic" else cell

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            sn.deactivate_all_snodes()
            root.deactivate_all()
            for field in fields:
                twins[field].fill(field.background)
                field.values.clear()

        @rule(field=st.sampled_from(fields), rng=chance, value=small)
        def write_from_python(self, field, rng, value):
            cell = some_cell(rng, field.node)
            assert twins[field][index(field, cell)] == field.read(cell)
            twins[field][index(field, cell)] = value
            field.write(cell, value)

        @rule(field=st.sampled_from(fields), rng=chance, count=st.integers(1, 60))
        def add_in_parallel(self, field, rng, count):
            changes = [(some_cell(rng, field.node), rng.randint(-3, 3)) for _ in range(count)]
            add_all(
                twins[field], len(field.offset), np.array([[*index(field, cell), x] for cell, x in changes])
            )
            for cell, x in changes:
                field.write(cell, field.read(cell) + x)

        @rule(field=st.sampled_from(fields), rng=chance)
        def mix_in_one_thread(self, field, rng):
            node = next((each for each in field.node.path() if each in sparse), None)
            rows, expected, cell = [], [], some_cell(rng, field.node)
            for _ in range(12):
                cell = rng.choice([cell, some_cell(rng, field.node)])
                action, value = rng.randrange(4), rng.randint(-9, 9)
                above = whole(node, field.node.up(cell, node)) if node else ()
                rows.append([*index(field, cell), value, action, *above])
                if action in (WRITE, ADD):
                    field.write(cell, value + field.read(cell) * (action == ADD))
                elif action == DEACTIVATE and node:
                    node.deactivate(above)
                expected.append(field.read(cell))
            follow(twins[field], len(cell), twins.get(node), len(above), rows := np.array(rows))
            assert rows[:, len(cell)].tolist() == expected

        @rule(field=st.sampled_from(fields))
        def loop_over_cells(self, field):
            rank = len(field.offset)
            offsets = ((0,) * rank, (1,) * rank, (0,) * (rank - 1) + (-1,), (-2,) + (0,) * (rank - 1))
            assert sum_around(twins[field], offsets) == sum(
                field.read(tuple(map(sum, zip(cell, d, strict=True)))) * (n + sum(index(field, cell)))
                for cell in field.node.cells()
                for n, d in enumerate(offsets, 1)
            )
            bump(twins[field])
            for cell in field.node.cells():
                field.write(cell, field.read(cell) + index(field, cell)[0] % 3)

        @rule(node=st.sampled_from(nodes[:5]), rng=chance)
        def activate_from_python(self, node, rng):
            cell = some_cell(rng, node)
            assert sn.is_active(twins[node], cell) == node.is_active(cell)
            sn.activate(twins[node], cell)
            node.activate(cell)

        @precondition(lambda _: sparse)
        @rule(rng=chance, count=st.integers(1, 9), in_python=st.booleans())
        def deactivate(self, rng, count, in_python):
            node = rng.choice(sparse[:4])
            chosen = [whole(node, some_cell(rng, node)) for _ in range(count)]
            if in_python:
                for cell in chosen:
                    sn.deactivate(twins[node], cell)
            else:
                deactivate_all_of(twins[node], len(chosen[0]), np.array([[*cell, 0] for cell in chosen]))
            for cell in chosen:
                node.deactivate(cell)

        @rule(node=st.sampled_from(nodes[:5]))
        def clear(self, node):
            twins[node].deactivate_all()
            node.deactivate_all()

        @precondition(lambda _: maskable)
        @rule(dilates=st.booleans())
        def reshape(self, dilates):
            node = maskable[len(maskable) // 2]
            if not dilates:
                twins[node].prune()
                node.prune()
            elif len(node.cells()) < 30:
                twins[node].dilate(1)
                node.dilate(1)

        @precondition(lambda _: lists)
        @rule(rng=chance, value=small)
        def append_and_pop(self, rng, value):
            field = rng.choice(lists)
            node, prefixes = field.node, []
            for prefix in [some_cell(rng, node)[:-1] for _ in range(20)]:
                if node.contains((*prefix, node.lengths.get(prefix, 0))):
                    field.append(prefix, value)
                    prefixes.append(prefix)
            if prefixes:
                append_all(
                    twins[field], len(prefix), np.array([[*index(field, each), value] for each in prefixes])
                )
                ours = twins[field][index(field, prefixes[0])]
                assert (ours.length(), ours.pop()) == (node.lengths[prefixes[0]], field.pop(prefixes[0]))

        @invariant()
        def agrees(self):
            for field in fields:
                assert cells(twins[field]) == {
                    tuple(index(field, each)): field.read(each) for each in field.node.cells()
                }
            for node in nodes:
                if node.kind in ("pointer", "hash"):
                    assert blocks_taken(twins[node]) == len(node.active)

    return Machine


@pytest.mark.usefixtures("arch")
@pytest.mark.large
def test_a_generated_tree_behaves_as_the_model_does(tree_seed, request, init):
    init(memory_limit=[None, 1 << 24][tree_seed % 2])
    root, twins = model.Node("root", {}, None), {}
    grow(random.Random(tree_seed), sn.FieldsBuilder(), root, twins, 0)
    options = settings(max_examples=request.config.getoption("sequences"), stateful_step_count=20)
    run_state_machine_as_test(seed(tree_seed)(machine_for(root, twins)), settings=options)
