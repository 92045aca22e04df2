"""AMD cards, through hip-python and hipRTC."""

import ctypes
from collections.abc import Callable
from typing import Any

from snodes.errors import BackendError, MissingExtraError, OutOfMemoryError
from snodes.runtime.backend import Arguments

try:
    from hip import hip, hiprtc
except ImportError:
    raise MissingExtraError("hip-python", "hip") from None


def _check(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status.name == "hipErrorOutOfMemory":
        raise OutOfMemoryError("the GPU is out of memory")
    if int(status):
        raise BackendError(f"HIP failed with {status.name}")
    return values[0] if len(values) == 1 else values


def compile_for(source: str, arch: str) -> bytes:
    """A code object for an `arch` such as gfx942. This needs no card."""
    program = _check(hiprtc.hiprtcCreateProgram(source.encode(), b"snodes.hip", 0, [], []))
    try:
        options = [f"--offload-arch={arch}".encode(), b"-O3", b"-std=c++17", b"-munsafe-fp-atomics", b"-w"]
        if int(hiprtc.hiprtcCompileProgram(program, len(options), options)[0]):
            log = bytearray(_check(hiprtc.hiprtcGetProgramLogSize(program)) + 1)
            _check(hiprtc.hiprtcGetProgramLog(program, log))
            raise BackendError(f"hipRTC failed:\n{log.decode(errors='replace')}")
        binary = bytearray(_check(hiprtc.hiprtcGetCodeSize(program)))
        _check(hiprtc.hiprtcGetCode(program, binary))
        return bytes(binary)
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())


def _properties() -> Any:
    try:
        return _check(hip.hipGetDeviceProperties(0))
    except TypeError:  # Before hip-python 10.0, the caller supplies the structure.
        properties = hip.hipDeviceProp_t()
        _check(hip.hipGetDeviceProperties(properties, 0))
        return properties


def _text(name: bytes | str) -> str:
    return (name.decode() if isinstance(name, bytes) else name).split("\0")[0]


class HipDriver:
    def __init__(self) -> None:
        _check(hip.hipGetDeviceCount())
        properties = _properties()
        self._arch = _text(properties.gcnArchName)
        self.name = _text(properties.name)
        self.identity = f"hip {_check(hip.hipRuntimeGetVersion())} {self._arch}"
        self.processors = int(properties.multiProcessorCount)
        self.total_memory = int(properties.totalGlobalMem)

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._arch)

    def load(self, binary: bytes) -> object:
        return _check(hip.hipModuleLoadData(binary))

    def unload(self, module: object) -> None:
        _check(hip.hipDeviceSynchronize())
        _check(hip.hipModuleUnload(module))

    def launcher(
        self, module: object, symbol: str, grid: int, team: int, arguments: Arguments
    ) -> Callable[[], None]:
        function = _check(hip.hipModuleGetFunction(module, symbol.encode()))

        class Block(ctypes.Structure):  # hip-python packs one structure rightly, but not a tuple of values.
            _fields_ = (("words", type(arguments)),)

        extra = (Block.from_buffer(arguments),)

        def launch() -> None:
            _check(hip.hipModuleLaunchKernel(function, grid, 1, 1, team, 1, 1, 0, None, None, extra))

        return launch

    def allocate(self, size: int) -> int:
        return int(_check(hip.hipMalloc(size)))

    def free(self, address: int) -> None:
        _check(hip.hipDeviceSynchronize())
        _check(hip.hipFree(address))

    def upload(self, address: int, source: int, size: int) -> None:
        _check(hip.hipMemcpyHtoD(address, source, size))

    def download(self, destination: int, address: int, size: int) -> None:
        _check(hip.hipMemcpyDtoH(destination, address, size))
