"""All that differs between operating systems, and what this one lets the process use."""

import ctypes
import math
import mmap
import os
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath

IS_WINDOWS = sys.platform == "win32"
SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
UNSIGNED_LONG = f"i{8 * ctypes.sizeof(ctypes.c_ulong)}"
"""In LLVM. Python's numbers for threads are of this type."""
HAS_JIT_LINK = not IS_WINDOWS
"""Without it, llvmlite links with LLVM's older RuntimeDyld."""
YIELD = "SwitchToThread" if IS_WINDOWS else "sched_yield"

_PROC = Path("/proc")
_WRITABLE_BY_OTHERS = 0o022
_MEMORY_FUNCTIONS = ["free", "malloc", "memcmp", "memcpy", "memmove", "memset", "realloc"]
_MATH_FUNCTIONS = ["ceil", "cos", "floor", "fma", "rint", "sin", "tan", "trunc"]
_BLAS_CONTROLS = [
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
]


def unknown_build() -> str | None:
    """What it is about this Python that the compiler does not support, if anything."""
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    if sys.maxsize != 2**63 - 1 or sys.byteorder != "little":
        return "a 32-bit or big-endian processor"
    return None


@cache
def is_free_threaded() -> bool:
    return sys.version_info >= (3, 13) and bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where processes can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if IS_WINDOWS else None)


@cache
def ambiguous_c_functions() -> dict[str, int]:
    """The addresses of the C library's functions that a search of the process may get wrong.

    On Windows, LLVM takes a name from the last DLL loaded that has it. That may be the old
    `msvcrt.dll`, which has its own heap and its own sines, and may be loaded at any time.
    """
    names = [*_MEMORY_FUNCTIONS, *_MATH_FUNCTIONS, *(f"{name}f" for name in _MATH_FUNCTIONS)]
    return {name: _address(c_library(), name) for name in names} if IS_WINDOWS else {}


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def loadable(triple: str) -> str:
    """The triple for code that this process loads. LLVM's linker does best with ELF, even here."""
    return f"{triple}-elf" if IS_WINDOWS else triple


def clock_text() -> str:
    """LLVM text that sets `%now` to a steady clock's nanoseconds."""
    if sys.platform == "win32":
        return "%ticks = call i64 @GetTickCount64()\n  %now = mul i64 %ticks, 1000000"
    return f"""%clock = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %clock)
  %time = load [2 x i64], ptr %clock
  %seconds = extractvalue [2 x i64] %time, 0
  %fraction = extractvalue [2 x i64] %time, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction"""


def huge_pages_text() -> str:
    """LLVM text that asks for huge pages from `%start` to `%end`. Only Linux has them."""
    if not (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
        return ""
    return f"""%page = and i64 %start, -{mmap.PAGESIZE}
  %length = sub i64 %end, %page
  call i32 @madvise(i64 %page, i64 %length, i32 {advice})"""


def cache_folder() -> Path:
    """Where a user's programs keep what they can make again."""
    setting = os.environ.get("LOCALAPPDATA" if IS_WINDOWS else "XDG_CACHE_HOME")
    return Path(setting or Path.home() / ".cache")


def user_name() -> str:
    """For a folder of this user's own."""
    return "user" if sys.platform == "win32" else f"user{os.getuid()}"


def is_private(path: Path, status: os.stat_result) -> bool:
    """Whether only this user may change a file. On Windows, that goes for the user's profile."""
    if sys.platform == "win32":
        profile = os.environ.get("USERPROFILE")
        return path.resolve().is_relative_to(Path(profile).resolve()) if profile else False
    return status.st_uid == os.getuid() and not status.st_mode & _WRITABLE_BY_OTHERS


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if a CPU quota pays for fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *filter(None, map(_quota_in, _control_groups()))])


def _control_groups() -> Iterator[Path]:
    """The folders of Linux's cgroups that may limit this process's CPU time: its own and above."""
    try:
        groups, mounts = (
            os.fsdecode((_PROC / "self" / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    # A line of version 1 reads "4:cpu,cpuacct:/path", and that of version 2 "0::/path".
    entries = (line.split(":", 2) for line in groups)
    paths = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    for mount in mounts:
        _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            path = paths.get("cpu" if kind == "cgroup" else "", PurePosixPath(root))
            # A container sees only the part of the hierarchy from `root` down.
            visible = (x for x in (path, *path.parents) if x.is_relative_to(root))
            yield from (Path(folder, x.relative_to(root)) for x in visible)


def _quota_in(group: Path) -> int | None:
    """How many cores a cgroup's quota keeps busy, rounded up. None if it sets no quota."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # Without a quota, the first word is "max" or -1.
            quota, period = (int(x) for name in files for x in (group / name).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def spare_mappings() -> float:
    """How many more memory mappings this process may make. Only Linux limits them."""
    try:
        limit = int((_PROC / "sys/vm/max_map_count").read_text())
        with (_PROC / "self/maps").open("rb") as mappings:
            return limit - sum(1 for _ in mappings)
    except OSError:
        return math.inf


@cache
def blas_thread_controls() -> tuple[int, ...]:
    """The addresses of `int get()` and `void set(int)` for the threads of SciPy's BLAS, if any."""
    from scipy.linalg import cython_blas

    # A look-up also searches what a library is linked to, but not on Windows.
    module = Path(cython_blas.__file__)
    bundled = module.parents[2].glob("scipy.libs/*openblas*.dll")
    for path, names in product([module, *bundled], _BLAS_CONTROLS):
        with suppress(AttributeError):
            library = ctypes.CDLL(str(path))
            return tuple(_address(library, name) for name in names)
    return ()
