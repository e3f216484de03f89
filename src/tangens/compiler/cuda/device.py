"""The GPU, as CuPy shows it. All work goes to CuPy's current device and stream."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.extras import import_extra

_SECONDS_OF_SPINNING, _SECONDS_BETWEEN_LOOKS = 0.05, 0.001


class Gpu:
    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._processors: int = cupy.cuda.Device().attributes["MultiProcessorCount"]

    def load(self, llvm: str, ptx: str) -> Any:
        module = self.xp.cuda.Module()
        module.load(ptx.encode())
        return module

    def stage(self, module: Any, name: str) -> Any:
        """A function of `(blocks,), (threads,), arguments`."""
        return module.get_function(name)

    def resident_blocks(self, stage: Any, threads: int) -> int:
        """How many blocks of a stage run at once."""
        each = self.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(stage.ptr, threads, 0)
        return int(each * self._processors)

    def holds(self, value: Any) -> bool:
        return isinstance(value, self.xp.ndarray)

    def adopt(self, value: Any) -> Any:
        """An array on this device, which shares the memory of one that is there already."""
        array = value if self.holds(value) else self.xp.from_dlpack(value)
        if array.device.id != self.xp.cuda.runtime.getDevice():
            cause = f"an argument is on GPU {array.device.id}, which is not the current one"
            raise ValueError(explain(cause, "Make the call inside `with array.device:`."))
        return array

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Any) -> Any:
        return array.get()

    def wait(self) -> None:
        """Wait for the stream in a way that Ctrl-C can end."""
        stream, began = self.xp.cuda.get_current_stream(), time.perf_counter()
        while not stream.done:
            if time.perf_counter() - began > _SECONDS_OF_SPINNING:
                time.sleep(_SECONDS_BETWEEN_LOOKS)

    def overwrite(self, array: Any, values: Sequence[int]) -> None:
        """Set an array's first words at once, past the work that is waiting on the stream."""
        words = np.array(values, np.int64)
        stream = self.xp.cuda.Stream(non_blocking=True)
        array.data.copy_from_host_async(words.ctypes.data, words.nbytes, stream)
        stream.synchronize()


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
