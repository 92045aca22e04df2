"""AMD cards, through hip-python and hipRTC."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

from snodes.errors import BackendError, MissingExtraError, OutOfMemoryError
from snodes.runtime.backend import ROCM
from snodes_gpu import runtimes
from snodes_gpu.driver import Kernel, check_device, no_finalisers

runtimes.choose()
try:
    from hip import hip, hiprtc
except ImportError:
    raise MissingExtraError("hip-python", "hip") from None

_FINE_GRAINED = 1
_RESTART = "a kernel crashed, and the GPU cannot be used until the process restarts; please report this"
_ADVICE = {
    "hipErrorNoDevice": "no AMD GPU is visible; check `rocminfo`, HIP_VISIBLE_DEVICES, access to /dev/kfd, "
    "and that this ROCm knows the card",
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
    if int(status):
        if status.name.startswith("hipError"):
            hip.hipGetLastError()  # From ROCm 7 it stays, and PyTorch would take it for its own.
        if status.name == "hipErrorOutOfMemory":
            raise OutOfMemoryError("the GPU is out of memory")
        advice = f": {_ADVICE[status.name]}" if status.name in _ADVICE else ""
        raise BackendError(f"{function.__name__} failed with {status.name}{advice}")
    return values[0] if len(values) == 1 else values


def _options(arch: str) -> list[str]:
    """With the scheduler on, a gather from a tile spills on RDNA."""
    usual = [f"--offload-arch={arch}", "-O3", "-std=c++17", "-munsafe-fp-atomics", "-w"]
    return usual + ["-mllvm", "-enable-misched=0"] * arch.startswith("gfx1")


def compile_for(source: str, arch: str) -> bytes:
    """A code object for an `arch` such as gfx942. This needs no card."""
    program = _call(hiprtc.hiprtcCreateProgram, source.encode(), b"snodes.hip", 0, [], [])
    try:
        options = [x.encode() for x in _options(arch)]
        if int(hiprtc.hiprtcCompileProgram(program, len(options), options)[0]):
            log = bytearray(_call(hiprtc.hiprtcGetProgramLogSize, program) + 1)
            _call(hiprtc.hiprtcGetProgramLog, program, log)
            raise BackendError(f"hipRTC failed for {arch}:\n{log.rstrip(bytes(1)).decode(errors='replace')}")
        binary = bytearray(_call(hiprtc.hiprtcGetCodeSize, program))
        _call(hiprtc.hiprtcGetCode, program, binary)
        return bytes(binary)
    finally:
        _call(hiprtc.hiprtcDestroyProgram, program.createRef())


def _filled(function: Any, kind: Any, argument: int) -> Any:
    with contextlib.suppress(TypeError):
        return _call(function, argument)
    _call(function, structure := kind(), argument)  # Before hip-python 10.0, the caller supplies it.
    return structure


def _text(name: bytes | str) -> str:
    return (name.decode() if isinstance(name, bytes) else name).split("\0")[0]


def count_devices() -> int:
    return int(_call(hip.hipGetDeviceCount))


class HipDriver:
    def __init__(self, device: int) -> None:
        check_device(device, count_devices())
        self.device = ROCM, device
        _call(hiprtc.hiprtcVersion)  # A missing compiler must show now, while another back end can be chosen.
        properties = _filled(hip.hipGetDeviceProperties, hip.hipDeviceProp_t, device)
        self._arch = _text(properties.gcnArchName)
        self.name = _text(properties.name)
        self.identity = f"hip {_call(hip.hipRuntimeGetVersion)} {' '.join(_options(self._arch))}"
        self.processors = int(properties.multiProcessorCount)
        self.total_memory = int(properties.totalGlobalMem)
        self._modules_seen = 0
        """When the runtimes were last counted. That is slow, and only an import brings another."""

    def _on_device(self, function: Any, *arguments: Any) -> Any:
        """Other libraries set the thread's current device too, and must find it as they left it."""
        if (theirs := _call(hip.hipGetDevice)) == self.device[1]:
            return _call(function, *arguments)
        _call(hip.hipSetDevice, self.device[1])
        try:
            return _call(function, *arguments)
        finally:
            _call(hip.hipSetDevice, theirs)

    def is_plain(self, address: int) -> bool:
        """CuPy labels managed memory as plain, and there float atomics do nothing on some cards."""
        if self._modules_seen != len(sys.modules) and len(found := runtimes.loaded()) > 1:
            raise BackendError(
                f"two HIP runtimes are loaded, which share no memory: {' and '.join(map(str, found))}; "
                "import the other library before `sn.init`"
            )
        self._modules_seen = len(sys.modules)
        about = _filled(hip.hipPointerGetAttributes, hip.hipPointerAttribute_t, address)
        is_fine = about.isManaged or about.allocationFlags & _FINE_GRAINED
        return about.type == hip.hipMemoryType.hipMemoryTypeDevice and not is_fine

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._arch)

    def load(self, binary: bytes) -> object:
        return self._on_device(hip.hipModuleLoadData, binary)

    def unload(self, module: object) -> None:
        self.wait()
        self._on_device(hip.hipModuleUnload, module)

    def launcher(self, kernel: Kernel, stream: Any = None) -> Callable[[], None]:
        module, symbol, grid, team, arguments = kernel
        function = self._on_device(hip.hipModuleGetFunction, module, symbol.encode())

        class Block(ctypes.Structure):  # hip-python packs one structure rightly, but not a tuple of values.
            _fields_ = (("words", type(arguments)),)

        given = (function, grid, 1, 1, team, 1, 1, 0, stream, None, (Block.from_buffer(arguments),))

        def launch() -> None:
            self._on_device(hip.hipModuleLaunchKernel, *given)

        return launch

    def joint_launcher(self, kernels: Sequence[Kernel], ticks: int) -> None:
        """Whether a graph would be quicker here has not been measured."""

    def make_graph(self, kernels: Sequence[Kernel]) -> object:
        """The default stream cannot be captured, so another one stands in for it."""
        stream = self._on_device(hip.hipStreamCreateWithFlags, hip.hipStreamNonBlocking)
        try:
            launchers = [self.launcher(kernel, stream) for kernel in kernels]
            with no_finalisers():
                self._on_device(
                    hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
                )
                try:
                    for launch in launchers:
                        launch()
                finally:
                    graph = self._on_device(hip.hipStreamEndCapture, stream)
            try:
                return self._on_device(hip.hipGraphInstantiateWithFlags, graph, 0)
            finally:
                self._on_device(hip.hipGraphDestroy, graph)
        finally:
            self._on_device(hip.hipStreamDestroy, stream)

    def launch_graph(self, graph: object) -> None:
        self._on_device(hip.hipGraphLaunch, graph, None)

    def destroy_graph(self, graph: object) -> None:
        self.wait()
        self._on_device(hip.hipGraphExecDestroy, graph)

    def timed(self, work: Callable[[], object]) -> float:
        start, stop = (self._on_device(hip.hipEventCreate) for _ in range(2))
        try:
            self._on_device(hip.hipEventRecord, start, None)
            work()
            self._on_device(hip.hipEventRecord, stop, None)
            self._on_device(hip.hipEventSynchronize, stop)
            return float(self._on_device(hip.hipEventElapsedTime, start, stop)) / 1000
        finally:
            for event in (start, stop):
                self._on_device(hip.hipEventDestroy, event)

    def wait(self) -> None:
        self._on_device(hip.hipDeviceSynchronize)

    def allocate(self, size: int) -> int:
        return int(self._on_device(hip.hipMalloc, size))

    def free(self, address: int) -> None:
        self.wait()
        self._on_device(hip.hipFree, address)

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
