"""AMD cards, through hip-python and hipRTC."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from snodes.errors import BackendError, MissingExtraError, OutOfMemoryError
from snodes.runtime.backend import ROCM
from snodes_gpu.driver import Kernel, check_device, no_finalisers

try:
    from hip import hip, hiprtc
except ImportError:
    raise MissingExtraError("hip-python", "hip") from None

_RESTART = "a kernel crashed, and the GPU cannot be used until the process restarts; please report this"
_ADVICE = {
    "hipErrorNoDevice": "no AMD GPU is visible; check `rocminfo`, HIP_VISIBLE_DEVICES and access to /dev/kfd",
    "hipErrorInsufficientDriver": "the amdgpu driver is older than this ROCm",
    "hipErrorNoBinaryForGpu": "this ROCm does not support the card",
    "hipErrorIllegalAddress": _RESTART,
    "hipErrorLaunchFailure": _RESTART,
}


def _call(function: Any, *arguments: Any) -> Any:
    """hip-python gives a status, and then any results."""
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:
        raise BackendError(f"ROCm cannot be loaded; install it, or set ROCM_PATH ({error})") from None
    if status.name == "hipErrorOutOfMemory":
        raise OutOfMemoryError("the GPU is out of memory")
    if int(status):
        advice = f": {_ADVICE[status.name]}" if status.name in _ADVICE else ""
        raise BackendError(f"{function.__name__} failed with {status.name}{advice}")
    return values[0] if len(values) == 1 else values


def compile_for(source: str, arch: str) -> bytes:
    """A code object for an `arch` such as gfx942. This needs no card."""
    program = _call(hiprtc.hiprtcCreateProgram, source.encode(), b"snodes.hip", 0, [], [])
    try:
        options = [f"--offload-arch={arch}".encode(), b"-O3", b"-std=c++17", b"-munsafe-fp-atomics", b"-w"]
        if arch.startswith("gfx1"):  # With the scheduler on, a gather from a tile spills on RDNA.
            options += [b"-mllvm", b"-enable-misched=0"]
        if int(hiprtc.hiprtcCompileProgram(program, len(options), options)[0]):
            log = bytearray(_call(hiprtc.hiprtcGetProgramLogSize, program) + 1)
            _call(hiprtc.hiprtcGetProgramLog, program, log)
            raise BackendError(f"hipRTC failed for {arch}:\n{log.rstrip(bytes(1)).decode(errors='replace')}")
        binary = bytearray(_call(hiprtc.hiprtcGetCodeSize, program))
        _call(hiprtc.hiprtcGetCode, program, binary)
        return bytes(binary)
    finally:
        _call(hiprtc.hiprtcDestroyProgram, program.createRef())


def _properties(device: int) -> Any:
    with contextlib.suppress(TypeError):
        return _call(hip.hipGetDeviceProperties, device)
    properties = hip.hipDeviceProp_t()  # Before hip-python 10.0, the caller supplies the structure.
    _call(hip.hipGetDeviceProperties, properties, device)
    return properties


def _text(name: bytes | str) -> str:
    return (name.decode() if isinstance(name, bytes) else name).split("\0")[0]


def count_devices() -> int:
    return int(_call(hip.hipGetDeviceCount))


class HipDriver:
    def __init__(self, device: int) -> None:
        check_device(device, count_devices())
        self.device, self._thread = (ROCM, device), threading.local()
        properties = _properties(device)
        self._arch = _text(properties.gcnArchName)
        self.name = _text(properties.name)
        self.identity = f"hip {_call(hip.hipRuntimeGetVersion)} {self._arch}"
        self.processors = int(properties.multiProcessorCount)
        self.total_memory = int(properties.totalGlobalMem)

    def _on_device(self, function: Any, *arguments: Any) -> Any:
        """Each thread has its own current device."""
        if not hasattr(self._thread, "entered"):
            _call(hip.hipSetDevice, self.device[1])
            self._thread.entered = True
        return _call(function, *arguments)

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._arch)

    def load(self, binary: bytes) -> object:
        return self._on_device(hip.hipModuleLoadData, binary)

    def unload(self, module: object) -> None:
        self.wait()
        _call(hip.hipModuleUnload, module)

    def launcher(self, kernel: Kernel, stream: Any = None) -> Callable[[], None]:
        module, symbol, grid, team, arguments = kernel
        function = self._on_device(hip.hipModuleGetFunction, module, symbol.encode())

        class Block(ctypes.Structure):  # hip-python packs one structure rightly, but not a tuple of values.
            _fields_ = (("words", type(arguments)),)

        given = (function, grid, 1, 1, team, 1, 1, 0, stream, None, (Block.from_buffer(arguments),))

        def launch() -> None:
            self._on_device(hip.hipModuleLaunchKernel, *given)

        return launch

    def make_graph(self, kernels: Sequence[Kernel]) -> object:
        """The default stream cannot be captured, so another one stands in for it."""
        stream = self._on_device(hip.hipStreamCreateWithFlags, hip.hipStreamNonBlocking)
        try:
            launchers = [self.launcher(kernel, stream) for kernel in kernels]
            with no_finalisers():
                _call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
                try:
                    for launch in launchers:
                        launch()
                finally:
                    graph = _call(hip.hipStreamEndCapture, stream)
            try:
                return _call(hip.hipGraphInstantiateWithFlags, graph, 0)
            finally:
                _call(hip.hipGraphDestroy, graph)
        finally:
            _call(hip.hipStreamDestroy, stream)

    def launch_graph(self, graph: object) -> None:
        self._on_device(hip.hipGraphLaunch, graph, None)

    def destroy_graph(self, graph: object) -> None:
        self.wait()
        _call(hip.hipGraphExecDestroy, graph)

    def timed(self, work: Callable[[], object]) -> float:
        start, stop = (self._on_device(hip.hipEventCreate) for _ in range(2))
        try:
            _call(hip.hipEventRecord, start, None)
            work()
            _call(hip.hipEventRecord, stop, None)
            _call(hip.hipEventSynchronize, stop)
            return float(_call(hip.hipEventElapsedTime, start, stop)) / 1000
        finally:
            for event in (start, stop):
                _call(hip.hipEventDestroy, event)

    def wait(self) -> None:
        self._on_device(hip.hipDeviceSynchronize)

    def allocate(self, size: int) -> int:
        return int(self._on_device(hip.hipMalloc, size))

    def free(self, address: int) -> None:
        self.wait()
        _call(hip.hipFree, address)

    def allocate_pinned(self, size: int) -> int:
        return int(self._on_device(hip.hipHostMalloc, size, 0))

    def free_pinned(self, address: int) -> None:
        self._on_device(hip.hipHostFree, address)

    def upload(self, address: int, source: int, size: int) -> None:
        self._on_device(hip.hipMemcpyHtoD, address, source, size)

    def download(self, destination: int, address: int, size: int) -> None:
        self._on_device(hip.hipMemcpyDtoH, destination, address, size)

    def start_download(self, destination: int, address: int, size: int) -> None:
        self._on_device(hip.hipMemcpyDtoHAsync, destination, address, size, None)
