"""NVIDIA cards, through cuda-bindings and NVRTC."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from snodes.errors import BackendError, MissingExtraError, OutOfMemoryError
from snodes.runtime.backend import CUDA
from snodes_gpu.driver import Kernel, check_device, no_finalisers

try:
    from cuda.bindings import driver as cuda
    from cuda.bindings import nvrtc
except ImportError:
    raise MissingExtraError("cuda-bindings nvidia-cuda-nvrtc", "cuda") from None

_OPTIONS = [b"--std=c++17", b"--ftz=true", b"-w"]


def _check(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError("the GPU is out of memory")
        raise BackendError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


def compile_for(source: str, arch: str) -> bytes:
    """Machine code for an `arch` such as sm_90. This needs no card."""
    program = _check(nvrtc.nvrtcCreateProgram(source.encode(), b"snodes.hip", 0, [], []))
    try:
        options = [f"--gpu-architecture={arch}".encode(), *_OPTIONS]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(_check(nvrtc.nvrtcGetProgramLogSize(program)))
            _check(nvrtc.nvrtcGetProgramLog(program, log))
            raise BackendError(f"NVRTC failed:\n{log.decode(errors='replace')}")
        binary = bytearray(_check(nvrtc.nvrtcGetCUBINSize(program)))
        _check(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _check_compiler(capability: int) -> None:
    """Raises unless NVRTC can compile for the card, and the driver can load what it makes."""
    major, driver = _check(nvrtc.nvrtcVersion())[0], _check(cuda.cuDriverGetVersion()) // 1000
    known, older = _check(nvrtc.nvrtcGetSupportedArchs()), 'pip install "snodes[cuda12]" in place of [cuda]'
    if driver < major:
        advice = f"update the driver, or {older}" if driver >= 12 else "update the driver"
        raise BackendError(f"NVRTC is for CUDA {major}, and the driver only for CUDA {driver}; {advice}")
    if capability not in known:
        is_old = capability < min(known)
        advice = older if is_old and major > 12 else "the card is too old" if is_old else "upgrade NVRTC"
        raise BackendError(f"NVRTC {major} cannot compile for this card, which is sm_{capability}; {advice}")


def count_devices() -> int:
    _check(cuda.cuInit(0))
    return int(_check(cuda.cuDeviceGetCount()))


class CudaDriver:
    def __init__(self, number: int) -> None:
        check_device(number, count_devices())
        device = _check(cuda.cuDeviceGet(number))
        self.device = CUDA, number

        def attribute(name: str) -> int:
            which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_check(cuda.cuDeviceGetAttribute(which, device)))

        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        _check_compiler(capability)
        self._arch, self._context = f"sm_{capability}", int(_check(cuda.cuDevicePrimaryCtxRetain(device)))
        self.name = _check(cuda.cuDeviceGetName(256, device)).split(b"\0")[0].decode().strip()
        self.identity = f"nvrtc {_check(nvrtc.nvrtcVersion())} {self._arch} {_OPTIONS}"
        self.processors = attribute("MULTIPROCESSOR_COUNT")
        self.total_memory = int(_check(cuda.cuDeviceTotalMem(device)))

    def _call(self, function: Any, *arguments: Any) -> Any:
        """Other libraries set the thread's current context too, and must find it as they left it."""
        theirs = int(cuda.cuCtxGetCurrent()[1] or 0)
        if theirs == self._context:
            return _check(function(*arguments))
        _check(cuda.cuCtxSetCurrent(self._context))
        try:
            return _check(function(*arguments))
        finally:
            if theirs:
                _check(cuda.cuCtxSetCurrent(theirs))

    def is_plain(self, address: int) -> bool:
        return True

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._arch)

    def load(self, binary: bytes) -> object:
        return self._call(cuda.cuModuleLoadData, binary)

    def unload(self, module: object) -> None:
        self.wait()
        self._call(cuda.cuModuleUnload, module)

    def launcher(self, kernel: Kernel, stream: Any = None) -> Callable[[], None]:
        function = self._call(cuda.cuModuleGetFunction, kernel.module, kernel.symbol.encode())
        table, stream = ctypes.pointer(kernel.arguments), cuda.CUstream(0) if stream is None else stream
        given = (function, kernel.grid, 1, 1, kernel.team, 1, 1, 0, stream, ctypes.addressof(table), 0)

        def launch(_keeps: object = table) -> None:
            self._call(cuda.cuLaunchKernel, *given)

        return launch

    def joint_launcher(self, kernels: Sequence[Kernel], ticks: int) -> Callable[[], None]:
        """Giving a graph's nodes new arguments costs a fraction of launching each."""
        graph, nodes, tables = self._call(cuda.cuGraphCreate, 0), list[Any](), []
        for kernel in kernels:
            tables.append(table := ctypes.pointer(kernel.arguments))
            settings = cuda.CUDA_KERNEL_NODE_PARAMS()
            settings.func = self._call(cuda.cuModuleGetFunction, kernel.module, kernel.symbol.encode())
            settings.gridDimX, settings.blockDimX = kernel.grid, kernel.team
            settings.gridDimY = settings.gridDimZ = settings.blockDimY = settings.blockDimZ = 1
            settings.kernelParams = ctypes.addressof(table)
            after = [node for node, *_ in nodes[-1:]]
            node = self._call(cuda.cuGraphAddKernelNode, graph, after, len(after), settings)
            nodes.append((node, settings, kernel.arguments))
        ready, stream = self._call(cuda.cuGraphInstantiate, graph, 0), cuda.CUstream(0)

        def send() -> Any:
            for node, settings, arguments in nodes:
                if (outcome := cuda.cuGraphExecKernelNodeSetParams(ready, node, settings))[0]:
                    return outcome
                arguments[0] += ticks
            return cuda.cuGraphLaunch(ready, stream)

        def launch(_keeps: object = tables) -> None:
            self._call(send)

        for destroy, handle in ((cuda.cuGraphDestroy, graph), (cuda.cuGraphExecDestroy, ready)):
            weakref.finalize(launch, self._destroy, destroy, handle, os.getpid()).atexit = False
        return launch

    def _destroy(self, destroy: Any, handle: object, owner: int) -> None:
        if os.getpid() == owner:  # A forked child must not call the driver.
            self._call(destroy, handle)

    def make_graph(self, kernels: Sequence[Kernel]) -> object:
        """The default stream cannot be captured, so another one stands in for it."""
        stream = self._call(cuda.cuStreamCreate, cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        try:
            launchers = [self.launcher(kernel, stream) for kernel in kernels]
            with no_finalisers():
                self._call(
                    cuda.cuStreamBeginCapture, stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
                )
                try:
                    for launch in launchers:
                        launch()
                finally:
                    graph = self._call(cuda.cuStreamEndCapture, stream)
            try:
                return self._call(cuda.cuGraphInstantiate, graph, 0)
            finally:
                self._call(cuda.cuGraphDestroy, graph)
        finally:
            self._call(cuda.cuStreamDestroy, stream)

    def launch_graph(self, graph: object) -> None:
        self._call(cuda.cuGraphLaunch, graph, 0)

    def destroy_graph(self, graph: object) -> None:
        self.wait()
        self._call(cuda.cuGraphExecDestroy, graph)

    def timed(self, work: Callable[[], object]) -> float:
        start, stop = (self._call(cuda.cuEventCreate, 0) for _ in range(2))
        try:
            self._call(cuda.cuEventRecord, start, 0)
            work()
            self._call(cuda.cuEventRecord, stop, 0)
            self._call(cuda.cuEventSynchronize, stop)
            return float(self._call(cuda.cuEventElapsedTime, start, stop)) / 1000
        finally:
            for event in (start, stop):
                self._call(cuda.cuEventDestroy, event)

    def wait(self) -> None:
        self._call(cuda.cuCtxSynchronize)

    def allocate(self, size: int) -> int:
        return int(self._call(cuda.cuMemAlloc, size))

    def free(self, address: int) -> None:
        self.wait()
        self._call(cuda.cuMemFree, address)

    def allocate_pinned(self, size: int) -> int:
        return int(self._call(cuda.cuMemHostAlloc, size, 0))

    def free_pinned(self, address: int) -> None:
        self._call(cuda.cuMemFreeHost, address)

    def upload(self, address: int, source: int, size: int) -> None:
        self._call(cuda.cuMemcpyHtoD, address, source, size)

    def download(self, destination: int, address: int, size: int) -> None:
        self._call(cuda.cuMemcpyDtoH, destination, address, size)

    def start_download(self, destination: int, address: int, size: int) -> None:
        self._call(cuda.cuMemcpyDtoHAsync, destination, address, size, 0)
