"""Each test builds valid IR, plants one fault in it, and sees the verifier catch that."""

import pytest

from passes.stages import building, memory, one_thread, ops, verify
from snodes.ir.builder import current
from snodes.ir.nodes import const
from snodes.ir.statements import Variable, barrier, block, int32, lanes, leave, on_any_thread, serial, when
from snodes.ir.types import f32, i32, i64, u1, u64
from snodes.ir.values import constant
from snodes.ir.verifier import InvalidIR

ONE = constant(f32, 1)


def refuses(body, problem):
    with pytest.raises(InvalidIR, match=problem):
        verify(body, lowered=True)


def sample():
    start = memory()
    with one_thread() as body:
        total = Variable(int32(0))
        with serial(0, 4) as j, when(start.load(i32) > j):
            total.set(total + j)
        start.store(total.get())
    return verify(body, lowered=True)


@pytest.mark.parametrize(
    ("code", "attribute", "fault", "problem"),
    [
        ("add", "code", lambda op, body: "plus", "is not an opcode"),
        ("add", "args", lambda op, body: op.args[:1], "takes 2 operands"),
        ("add", "args", lambda op, body: (op.args[0], const(i64, 1)), "mixes"),
        ("add", "args", lambda op, body: (op.args[0], op), "not visible"),
        ("add", "type", lambda op, body: f32, "does not take"),
        ("add", "attr", lambda op, body: 1, "as an attribute"),
        ("load", "attr", lambda op, body: tuple(op.attr), "as an attribute"),
        ("if", "args", lambda op, body: (const(i32, 1),), "needs a bool"),
        ("load", "args", lambda op, body: (const(i32, 0), op.args[1]), "needs a pointer"),
        ("store", "args", lambda op, body: (*op.args[:2], *ops(body, "add")), "not visible"),
        ("store", "args", lambda op, body: (*op.args[:2], *ops(body, "for")), "not visible"),
        ("store", "args", lambda op, body: (*op.args[:2], *ops(body, "var")), "a variable and a value"),
    ],
)
def test_a_malformed_op(code, attribute, fault, problem):
    body = sample()
    [op] = ops(body, code)
    setattr(op, attribute, fault(op, body))
    refuses(body, problem)


def test_an_exit_from_a_block_that_has_ended_or_through_a_parallel_loop():
    with building() as late:
        with block("scope") as scope:
            pass
        leave(scope)
    with building() as through, block("scope") as scope, lanes(4):
        leave(scope)
    refuses(late, "not in")
    refuses(through, "leaves a parallel loop")


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (barrier, "not reached by the whole team"),
        (lambda: on_any_thread(constant(u1, True)), "wrong side of a call"),
        (lambda: current().emit("random", u64), "was not lowered"),
    ],
)
def test_an_op_in_the_wrong_place(statement, problem):
    with one_thread() as body:
        statement()
    refuses(body, problem)


def test_lanes_within_lanes_and_a_store_outside_them():
    with one_thread() as nested, lanes(2):
        pass
    with building() as bare:
        memory().store(ONE)
    refuses(nested, "nested in itself")
    refuses(bare, "repeated by the whole team")


@pytest.mark.parametrize(
    "write", [lambda at, **to: at.store(ONE, **to), lambda at, **to: at.atomic("add", ONE, **to)]
)
def test_a_movable_load_of_what_the_task_writes(write):
    def task(region):
        with one_thread() as body:
            memory().load(f32, region="x", movable=True)
            write(memory(), region=region)
        return body

    verify(task("y"), lowered=True)
    refuses(task("x"), "the task writes what it reads")


def test_a_wide_access_answers_for_every_region_in_it():
    with one_thread() as body:
        memory().load(f32, region="x", movable=True)
        memory().store(ONE, region="y")
    [store] = ops(verify(body, lowered=True), "store")
    store.attr = store.attr._replace(beside=("x",))
    refuses(body, "the task writes what it reads")


@pytest.mark.parametrize(("first", "stop"), [(0, 17), (-1, 16)])
def test_a_movable_load_with_no_check_that_may_leave_its_block(first, stop):
    def task(first, stop, is_checked=False):
        with one_thread() as body, serial(first, stop) as j:
            memory(block_bytes=64).at(j, 4).load(f32, j == 3 if is_checked else True, movable=True)
        return body

    verify(task(0, 16), lowered=True)
    verify(task(first, stop, is_checked=True), lowered=True)
    refuses(task(first, stop), "may run outside its guard")


@pytest.mark.parametrize(
    "look",
    [
        lambda old: memory().store(old, region="y"),
        lambda old: memory().load(f32, region="x"),
        lambda old: memory().atomic("max", ONE, region="x"),
    ],
)
def test_an_addition_that_waits_though_the_task_could_tell(look):
    def task(unordered, look):
        with one_thread() as body:
            look(memory().atomic("add", ONE, region="x", unordered=unordered))
        return body

    verify(task(True, lambda old: None), lowered=True)
    verify(task(False, look), lowered=True)
    refuses(task(True, look), "the task could tell")
