"""The GPU, as CuPy shows it. All work goes to CuPy's current device and stream."""

import ctypes
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tangens.core.errors import explain
from tangens.core.extras import import_extra
from tangens.core.types import Type, Value

_SECONDS_OF_SPINNING, _SECONDS_BETWEEN_LOOKS = 0.05, 0.001
_CUDA_MEMORY = 2, 13
"""DLPack's kinds of device: a GPU's own memory, and managed memory."""
_DLPACK_FLAGS = 24
"""Where they are in a `DLManagedTensorVersioned`. The lowest bit says that it is read-only."""
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Geometry(NamedTuple):
    """A stage's function, and the threads that run it."""

    function: Any
    blocks: int
    threads: int
    is_cooperative: bool


class Gpu:
    def __init__(self, cupy: Any) -> None:
        self.xp, self._runtime = cupy, cupy.cuda.runtime
        self._number: int = self._runtime.getDevice()
        self._processors: int = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self.stream: Callable[[], Any] = cupy.cuda.get_current_stream
        self.allocate: Callable[[int], Any] = cupy.cuda.alloc
        """Gives memory from CuPy's pool, whose address is its `ptr`."""

    def is_current(self) -> bool:
        return bool(self._runtime.getDevice() == self._number)

    # Code

    def load(self, llvm: str, ptx: str) -> Any:
        module = self.xp.cuda.Module()
        module.load(ptx.encode())
        return module

    def stage(self, module: Any, name: str) -> Any:
        return module.get_function(name)

    def resident_blocks(self, stage: Any, threads: int) -> int:
        """How many blocks of a stage run at once."""
        each = self.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(stage.ptr, threads, 0)
        return int(each * self._processors)

    def record(self, launches: Sequence[Geometry], context: int) -> Callable[[Any], None]:
        """A CUDA graph of these launches, as a function of the stream to run it on."""
        stream = self.xp.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            for function, blocks, threads, is_cooperative in launches:
                function((blocks,), (threads,), (context,), 0, stream, is_cooperative)
        finally:
            graph = stream.end_capture()
        launch: Callable[[Any], None] = graph.launch
        return launch

    # Arrays

    def holds(self, value: Any) -> bool:
        return isinstance(value, self.xp.ndarray)

    def adopt(self, value: Any) -> Any:
        """A CuPy array that shares the memory of an array on a GPU."""
        return value if self.holds(value) else self.xp.from_dlpack(value)

    def address(self, array: Any) -> int:
        memory = array.data
        if memory.device_id != self._number and array.size:
            cause = f"an argument is on GPU {memory.device_id}, which is not the current one"
            raise ValueError(explain(cause, "Make the call inside `with array.device:`."))
        address: int = memory.ptr
        return address

    def view(self, address: int, type: Type) -> Any:
        """An array on memory that something else keeps alive."""
        cuda, size = self.xp.cuda, type.size * type.dtype.itemsize
        memory = cuda.UnownedMemory(address, size, None, self._number)
        return self.xp.ndarray(type.shape, type.dtype, cuda.MemoryPointer(memory, 0))

    # Copies

    def upload(self, target: int, source: int, size: int, stream: Any) -> None:
        """The host's bytes are read before this returns."""
        self._runtime.memcpyAsync(
            target, source, size, self._runtime.memcpyHostToDevice, stream.ptr
        )

    def download(self, target: int, source: int, size: int, stream: Any) -> None:
        self._runtime.memcpyAsync(
            target, source, size, self._runtime.memcpyDeviceToHost, stream.ptr
        )
        stream.synchronize()

    def wait(self, stream: Any) -> None:
        """Wait for a stream in a way that Ctrl-C can end."""
        began = time.perf_counter()
        while not stream.done:
            if time.perf_counter() - began > _SECONDS_OF_SPINNING:
                time.sleep(_SECONDS_BETWEEN_LOOKS)

    def overwrite(self, target: int, value: Value) -> None:
        """Copy an array there at once, past the work that is waiting on the current stream."""
        stream = self.xp.cuda.Stream(non_blocking=True)
        self.upload(target, value.ctypes.data, value.nbytes, stream)
        stream.synchronize()


def is_on_gpu(leaf: Any) -> bool:
    return hasattr(leaf, "__dlpack_device__") and leaf.__dlpack_device__()[0] in _CUDA_MEMORY


def is_writable(array: Any) -> bool:
    """Whether another library's array says that it is. The first DLPack had no way to."""
    read_only = []
    with suppress(AttributeError):
        read_only.append(array.__cuda_array_interface__["data"][1])
    with suppress(TypeError, ValueError, BufferError):
        capsule = array.__dlpack__(max_version=(1, 0))
        tensor = _capsule_pointer(capsule, b"dltensor_versioned")
        read_only.append(ctypes.c_uint64.from_address(tensor + _DLPACK_FLAGS).value & 1)
    return bool(read_only) and not any(read_only)


def current_gpu() -> Gpu:
    cupy = import_extra("cupy", "cuda")
    try:
        return _gpu(cupy, cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        cure = "Check the driver with nvidia-smi, or compile for device='cpu'."
        raise RuntimeError(explain(f"CUDA finds no GPU: {error}", cure)) from None


@cache
def _gpu(cupy: Any, _: int) -> Gpu:
    return Gpu(cupy)
