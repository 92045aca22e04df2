"""From LLVM text to machine code that this process can call."""

import functools
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from snodes import host

_MATHS = ["exp", "log", "pow", "sqrt", "floor", "ceil", "round", "rint", "fma", "fmin", "fmax"]
_MATHS += ["exp2", "ldexp", "sin", "cos", "tan", "tanh", "asin", "acos", "atan2"]
_CALLED = (*_MATHS, *(f"{x}f" for x in _MATHS), "memset", "memcpy", "memmove", "malloc", "free", "__chkstk")
"""What LLVM may call from a task."""
_HUGE_LINES = 60_000
"""Past this, LLVM's good register allocator takes far more than linear time."""


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _CALLED:
        if address := host.address_of_function(name):
            llvm.add_symbol(name, address)
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def identity() -> str:
    return " ".join([llvmlite.__version__, llvm.get_process_triple(), *processor()])


def _machine(effort: int = 2) -> Any:
    name, features = processor()
    ending, options = host.machine_options()
    target = llvm.Target.from_triple(llvm.get_process_triple() + ending)
    return target.create_target_machine(name, features, opt=effort, jit=True, **options)


def compile_text(source: str, optimise: bool = True) -> bytes:
    effort = 2 if optimise and source.count("\n") < _HUGE_LINES else 0
    machine, module = _machine(effort), llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimise:
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def load(binary: bytes) -> Any:
    """An engine, which keeps the code for as long as it lives."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine
