"""A GPU made of NumPy and the CPU. It runs the real stages and plan, one thread after another."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np

from tangens.compiler.cuda.device import Gpu
from tangens.compiler.cuda.emitter import WIDE_PRODUCT
from tangens.compiler.native.target import current_target, load

REGISTERS = ["tid", "ctaid", "ntid", "nctaid"]
WIDE_PRODUCT_ON_CPU = """
define internal i64 @wide_product(i32 %a, i32 %b) {
  %x = zext i32 %a to i64
  %y = zext i32 %b to i64
  %product = mul i64 %x, %y
  ret i64 %product
}"""


class DeviceArray(np.ndarray):
    def __dlpack_device__(self):
        return 2, 0

    def set(self, values):
        self[...] = values

    def get(self):
        return np.array(self)


def empty(shape, dtype):
    """Full of NaN and -1, so that a read of what was never written shows."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 255
    return array.view(DeviceArray)


def asarray(array, order=None):
    is_there = isinstance(array, DeviceArray) and array.flags.c_contiguous
    return array if is_there else np.array(array, order="C").view(DeviceArray)


def quietly(function):
    """CuPy does not raise over a matrix that is unfit."""

    def call(*args):
        try:
            return function(*args)
        except np.linalg.LinAlgError:
            return np.full_like(args[-1], np.nan)

    return call


class SimulatedGpu(Gpu):
    def __init__(self):
        self.xp = SimpleNamespace(**{x: getattr(np, x) for x in np.__all__})
        self.xp.empty, self.xp.asarray, self.xp.ndarray = empty, asarray, DeviceArray
        self.xp.linalg = SimpleNamespace(**vars(np.linalg))
        self.xp.linalg.cholesky, self.xp.linalg.solve = map(
            quietly, [np.linalg.cholesky, np.linalg.solve]
        )

    def load(self, llvm, ptx):
        llvm = re.sub(r"declare i32 @llvm.nvvm.*", "", llvm.replace("ptx_kernel ", ""))
        llvm = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"load i32, ptr @\1", llvm)
        llvm += "".join(f"\n@{name} = global i32 0" for name in REGISTERS)
        llvm = llvm.replace(WIDE_PRODUCT, "@wide_product") + WIDE_PRODUCT_ON_CPU
        stages = re.findall(r"define void @(\w+)", llvm)
        return load(llvm, current_target(), [*stages, *REGISTERS], {}) if stages else None

    def stage(self, module, name):
        place, block, size, count = (ctypes.c_int32.from_address(module[x]) for x in REGISTERS)

        def launch(blocks, threads, arguments):
            function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(module[name])
            (count.value,), (size.value,) = blocks, threads
            for thread in reversed(range(count.value * size.value)):
                block.value, place.value = divmod(thread, size.value)
                function(*arguments)

        return launch

    def resident_blocks(self, stage, threads):
        return 2

    def adopt(self, value):
        return value

    def address(self, array):
        return array.ctypes.data

    def wait(self):
        pass
