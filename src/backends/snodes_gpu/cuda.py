"""NVIDIA cards, through cuda-bindings and NVRTC."""

import ctypes
import threading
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


def _check(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY and isinstance(status, cuda.CUresult):
        raise OutOfMemoryError("the GPU is out of memory")
    if status:
        raise BackendError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


def compile_for(source: str, arch: str) -> bytes:
    """Machine code for an `arch` such as sm_90. This needs no card."""
    program = _check(nvrtc.nvrtcCreateProgram(source.encode(), b"snodes.hip", 0, [], []))
    try:
        options = [f"--gpu-architecture={arch}".encode(), b"--std=c++17", b"--ftz=true", b"-w"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(_check(nvrtc.nvrtcGetProgramLogSize(program)))
            _check(nvrtc.nvrtcGetProgramLog(program, log))
            raise BackendError(f"NVRTC failed:\n{log.decode(errors='replace')}")
        binary = bytearray(_check(nvrtc.nvrtcGetCUBINSize(program)))
        _check(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def count_devices() -> int:
    _check(cuda.cuInit(0))
    return int(_check(cuda.cuDeviceGetCount()))


class CudaDriver:
    def __init__(self, number: int) -> None:
        check_device(number, count_devices())
        device = _check(cuda.cuDeviceGet(number))
        self._context = _check(cuda.cuDevicePrimaryCtxRetain(device))
        self._thread, self.device = threading.local(), (CUDA, number)

        def attribute(name: str) -> int:
            which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_check(cuda.cuDeviceGetAttribute(which, device)))

        self._arch = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
        self.name = _check(cuda.cuDeviceGetName(256, device)).split(b"\0")[0].decode().strip()
        self.identity = f"nvrtc {_check(nvrtc.nvrtcVersion())} {self._arch}"
        self.processors = attribute("MULTIPROCESSOR_COUNT")
        self.total_memory = int(_check(cuda.cuDeviceTotalMem(device)))

    def _enter(self) -> None:
        """A context is current for one thread at a time."""
        if not hasattr(self._thread, "entered"):
            _check(cuda.cuCtxSetCurrent(self._context))
            self._thread.entered = True

    def compile(self, source: str) -> bytes:
        return compile_for(source, self._arch)

    def load(self, binary: bytes) -> object:
        self._enter()
        return _check(cuda.cuModuleLoadData(binary))

    def unload(self, module: object) -> None:
        self.wait()
        _check(cuda.cuModuleUnload(module))

    def launcher(self, kernel: Kernel, stream: Any = None) -> Callable[[], None]:
        self._enter()
        function = _check(cuda.cuModuleGetFunction(kernel.module, kernel.symbol.encode()))
        table, stream = ctypes.pointer(kernel.arguments), cuda.CUstream(0) if stream is None else stream
        given = (function, kernel.grid, 1, 1, kernel.team, 1, 1, 0, stream, ctypes.addressof(table), 0)

        def launch(_keeps: object = table) -> None:
            self._enter()
            if (returned := cuda.cuLaunchKernel(*given))[0]:
                _check(returned)

        return launch

    def make_graph(self, kernels: Sequence[Kernel]) -> object:
        """The default stream cannot be captured, so another one stands in for it."""
        self._enter()
        stream = _check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
        try:
            launchers = [self.launcher(kernel, stream) for kernel in kernels]
            with no_finalisers():
                _check(
                    cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
                )
                try:
                    for launch in launchers:
                        launch()
                finally:
                    graph = _check(cuda.cuStreamEndCapture(stream))
            try:
                return _check(cuda.cuGraphInstantiate(graph, 0))
            finally:
                _check(cuda.cuGraphDestroy(graph))
        finally:
            _check(cuda.cuStreamDestroy(stream))

    def launch_graph(self, graph: object) -> None:
        self._enter()
        _check(cuda.cuGraphLaunch(graph, 0))

    def destroy_graph(self, graph: object) -> None:
        self.wait()
        _check(cuda.cuGraphExecDestroy(graph))

    def timed(self, work: Callable[[], object]) -> float:
        self._enter()
        start, stop = (_check(cuda.cuEventCreate(0)) for _ in range(2))
        try:
            _check(cuda.cuEventRecord(start, 0))
            work()
            _check(cuda.cuEventRecord(stop, 0))
            _check(cuda.cuEventSynchronize(stop))
            return float(_check(cuda.cuEventElapsedTime(start, stop))) / 1000
        finally:
            for event in (start, stop):
                _check(cuda.cuEventDestroy(event))

    def wait(self) -> None:
        self._enter()
        _check(cuda.cuCtxSynchronize())

    def allocate(self, size: int) -> int:
        self._enter()
        return int(_check(cuda.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        self.wait()
        _check(cuda.cuMemFree(address))

    def allocate_pinned(self, size: int) -> int:
        self._enter()
        return int(_check(cuda.cuMemHostAlloc(size, 0)))

    def free_pinned(self, address: int) -> None:
        self._enter()
        _check(cuda.cuMemFreeHost(address))

    def upload(self, address: int, source: int, size: int) -> None:
        self._enter()
        _check(cuda.cuMemcpyHtoD(address, source, size))

    def download(self, destination: int, address: int, size: int) -> None:
        self._enter()
        if (returned := cuda.cuMemcpyDtoH(destination, address, size))[0]:
            _check(returned)

    def start_download(self, destination: int, address: int, size: int) -> None:
        self._enter()
        if (returned := cuda.cuMemcpyDtoHAsync(destination, address, size, 0))[0]:
            _check(returned)
