"""What the operating system lets this process use, and how many threads its BLAS has."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROC = Path("/proc")
_BLAS_CONTROLS = [
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
]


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

    library = ctypes.CDLL(cython_blas.__file__)  # A look-up also searches what it is linked to.
    for names in _BLAS_CONTROLS:
        with suppress(AttributeError):
            return tuple(ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in names)
    return ()
