"""A GPU made of NumPy and the CPU. It runs the real stages and plan, one thread after another.

A stage with barriers gets blocks of three threads, each of which runs as far as it can in its turn.
So a thread is as far ahead of the others as it may ever be, and a missing barrier shows.
"""

import ctypes
import re
import threading
from types import SimpleNamespace

import numpy as np

from tangens.compiler.cuda.device import Gpu
from tangens.compiler.cuda.stage import BLOCK_BARRIER
from tangens.compiler.cuda.threads import WIDE_PRODUCT
from tangens.compiler.native.target import current_target, load

REGISTERS = ["tid", "ctaid", "ntid", "nctaid"]
ON_CPU = """
@barrier = global ptr null
define internal i32 @wait(i32 %flag) {
  %function = load ptr, ptr @barrier
  %any = call i32 %function(i32 %flag)
  ret i32 %any
}
define internal i64 @wide_product(i32 %a, i32 %b) {
  %x = zext i32 %a to i64
  %y = zext i32 %b to i64
  %product = mul i64 %x, %y
  ret i64 %product
}"""


class DeviceArray:
    """Like CuPy's, it is no NumPy array and will not turn into one unasked."""

    __slots__ = ("_values",)
    __array_ufunc__ = __array_function__ = lambda *args, **options: NotImplemented
    __hash__ = None

    def __init__(self, shape, dtype):
        """Full of NaN and -1, so that a read of what was never written shows."""
        self._values = np.empty(shape, dtype)
        self._values.reshape(-1).view(np.uint8)[:] = 255

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "flags", "__dlpack__"):
            raise AttributeError(name)
        return getattr(self._values, name)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, 0

    def __getitem__(self, key):
        return on_device(self._values[..., key])

    def __setitem__(self, key, new):
        self._values[key] = new._values

    def __float__(self):
        return float(self._values)

    def get(self):
        return np.array(self._values)

    @property
    def ptr(self):
        return self._values.ctypes.data


def on_device(values):
    made = object.__new__(DeviceArray)
    made._values = values
    return made


def array(values, order=None):
    return on_device(np.array(getattr(values, "_values", values), order="C"))


def quietly(function):
    """CuPy does not raise over a matrix that is unfit."""

    def call(*args):
        try:
            return function(*args)
        except np.linalg.LinAlgError:
            return np.full_like(args[-1], np.nan)

    return call


class Block:
    """Threads that take turns, and pass the turn on at each barrier."""

    def __init__(self, size):
        self.turns = [threading.Semaphore(0) for _ in range(size)]
        self.back = threading.Semaphore(0)
        self.running, self.flags, self.verdict = list(range(size))[::-1], 0, 0
        self.barrier = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(self.wait)

    def wait(self, flag):
        self.flags, turn = self.flags | bool(flag), self.turns[self.current]
        self.back.release()
        turn.acquire()
        return self.verdict

    def run(self, function, place):
        def thread(number):
            self.turns[number].acquire()
            function()
            self.running.remove(number)
            self.back.release()

        for number in self.running:
            threading.Thread(target=thread, args=(number,), daemon=True).start()
        while self.running:
            for self.current in list(self.running):  # noqa: B020  The barrier reads it.
                place.value = self.current
                self.turns[self.current].release()
                self.back.acquire()
            self.verdict, self.flags = self.flags, 0
            self.running.reverse()  # So that the first thread is by turns ahead and behind.


class SimulatedGpu(Gpu):
    def __init__(self):
        self.xp = SimpleNamespace(**{x: getattr(np, x) for x in np.__all__})
        self.xp.array, self.xp.asarray, self.xp.ndarray = array, array, DeviceArray
        self.xp.from_dlpack = lambda x: x.array
        self.xp.may_share_memory = lambda a, b: np.may_share_memory(a._values, b._values)
        self.xp.linalg = SimpleNamespace(**vars(np.linalg))
        self.xp.linalg.cholesky, self.xp.linalg.solve = map(
            quietly, [np.linalg.cholesky, np.linalg.solve]
        )
        self.stream = lambda: SimpleNamespace(ptr=0, done=True)
        self.allocate = lambda size: DeviceArray(size, np.uint8)

    def is_current(self):
        return True

    def load(self, llvm, ptx):
        llvm = re.sub(r"declare i32 @llvm.nvvm.*", "", llvm.replace("ptx_kernel ", ""))
        llvm = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"load i32, ptr @\1", llvm)
        llvm += "".join(f"\n@{name} = global i32 0" for name in REGISTERS)
        llvm = llvm.replace(WIDE_PRODUCT, "@wide_product").replace(BLOCK_BARRIER, "@wait") + ON_CPU
        stages = dict(re.findall(r"define void @(\w+)(.*?)\n}", llvm, re.DOTALL))
        if not stages:
            return None
        library = load(llvm, current_target(), [*stages, *REGISTERS, "barrier"], {})
        return {name: (library, name, "@wait" in text) for name, text in stages.items()}

    def stage(self, module, name):
        return module[name]

    def resident_blocks(self, stage, threads):
        return 2

    def record(self, launches, context):
        return lambda stream: [self._launch(*launch, context) for launch in launches]

    def _launch(self, stage, blocks, threads, is_cooperative, context):
        library, name, has_barriers = stage
        place, block, size, count = (ctypes.c_int32.from_address(library[x]) for x in REGISTERS)
        function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library[name])
        count.value = 1 if is_cooperative else min(blocks, 5)
        size.value = min(threads, 3 if has_barriers else 40)
        for block.value in reversed(range(count.value)):
            if has_barriers:
                team = Block(size.value)
                address = ctypes.cast(team.barrier, ctypes.c_void_p).value
                ctypes.c_int64.from_address(library["barrier"]).value = address
                team.run(lambda: function(context), place)
            else:
                for place.value in reversed(range(size.value)):
                    function(context)

    def address(self, array):
        return array.ptr

    def view(self, address, type):
        memory = (ctypes.c_char * (type.size * type.dtype.itemsize)).from_address(address)
        return np.ndarray(type.shape, type.dtype, memory)

    def upload(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    download = upload

    def overwrite(self, target, value):
        self.upload(target, value.ctypes.data, value.nbytes, None)
