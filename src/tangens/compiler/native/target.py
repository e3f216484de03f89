"""The processor that code is compiled for, and LLVM's way from text to loaded machine code."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from itertools import count
from pathlib import Path
from typing import TypeVar

import llvmlite
import llvmlite.binding as llvm

from tangens.compiler.native.disk_cache import cached
from tangens.core.errors import explain
from tangens.core.system import (
    HAS_JIT_LINK,
    ambiguous_c_functions,
    at_fork,
    loadable,
    spare_mappings,
)

Result = TypeVar("Result")

_LIBRARIES_FOR_A_LINKER = 32
_RESERVED_MAPPINGS = 2048
"""These are left for the next linker's libraries, for LLVM itself and for the rest of Python."""
_MOST_OPTIMIZED_LINES = 50_000

_LLVM_LOCK = llvm.ffi.lib._lock
"""llvmlite takes it for each call. A fork waits for it, or the child could never compile."""
at_fork(
    before=_LLVM_LOCK.__enter__,
    after_in_parent=_LLVM_LOCK.__exit__,
    after_in_child=_LLVM_LOCK.__exit__,
)


def once(make: Callable[[], Result]) -> Callable[[], Result]:
    """Like `cache`, but `make` runs only once even when threads race."""
    made: list[Result] = []

    @wraps(make)
    def get() -> Result:
        if not made:
            with _LLVM_LOCK:
                if not made:
                    made.append(make())
        return made[0]

    return get


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    forced_width: int | None = None
    triple: str = loadable(llvm.get_process_triple())

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bytes(self) -> int:
        """Arm has twice as many registers as AVX2, half as wide, so they count in pairs."""
        is_narrow = self.is_x86 and "+avx2" not in self.features.split(",")
        return 64 if self.has_masks else 16 if is_narrow else 32

    @property
    def has_masks(self) -> bool:
        """Whether masked loads and stores cost about what plain ones do."""
        return "+avx512f" in self.features.split(",")


@once
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # On some Arm systems LLVM knows the features from the name alone.
        return llvm.get_host_cpu_name(), ""


def current_target() -> Target:
    """This machine, with the number of lanes that `TANGENS_SIMD_WIDTH` forces, if it does."""
    width = os.environ.get("TANGENS_SIMD_WIDTH")
    if width and width not in ("2", "4", "8", "16"):
        raise ValueError(f"TANGENS_SIMD_WIDTH is {width!r}. Set it to 2, 4, 8 or 16, or unset it.")
    return Target(*_host(), int(width) if width else None)


@cache
def _machine(target: Target, effort: int = 2) -> llvm.TargetMachine:
    create = llvm.Target.from_triple(target.triple).create_target_machine
    if target.triple.endswith("-elf"):  # The linker for Windows may put the sections far apart.
        return create(target.cpu, target.features, opt=effort, reloc="static", codemodel="large")
    return create(target.cpu, target.features, opt=effort, reloc="pic", codemodel="small")


@lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker keeps 9 kB for each library that it ever had, and is freed with the last of them."""
    _require_mappings()
    return llvm.create_lljit_compiler(_machine(Target(*_host())), use_jit_link=HAS_JIT_LINK)


def _require_mappings() -> None:
    """Each library takes memory mappings, and LLVM aborts the process if there are none left."""
    if spare_mappings() < _RESERVED_MAPPINGS:
        gc.collect()  # Functions that were dropped may still be in cycles.
        if spare_mappings() < _RESERVED_MAPPINGS:
            cause = "the process has too few memory mappings left to load more compiled code"
            cure = (
                "Drop compiled functions that you no longer need, pass what differs between them "
                "as arguments, or raise the system's vm.max_map_count."
            )
            raise MemoryError(explain(cause, cure))


def _parsed(text: str, machine: llvm.TargetMachine, context: object = None) -> llvm.ModuleRef:
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context of its own, so that its constants and types are freed with the module.
    context = context or llvm.create_context()
    module = llvm.parse_assembly(header + text, context)
    # Held from here, the context outlives the module even when a traceback has both in a cycle.
    weakref.finalize(module, lambda _: None, context).atexit = False
    return module


@once
def _passes() -> llvm.ModulePassManager:
    """The kernel is already vectorized, hoisted and free of repeats, so little is left to do."""
    passes = llvm.create_new_module_pass_manager()  # llvmlite never frees one.
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    return passes


def optimized(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    return _after_passes(_parsed(text, machine), machine)


def _after_passes(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    _passes().run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _prepared(
    text: str, target: Target, optimize: bool = True
) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    """A machine, and the module for it to generate code from.

    LLVM's optimizing takes time that grows with the square of a function, so a huge one gets none.
    """
    longest = max(part.count("\n") for part in text.split("\ndefine "))
    if not optimize or longest > _MOST_OPTIMIZED_LINES:
        machine = _machine(target, effort=0)
        return machine, _parsed(text, machine)
    machine = _machine(target)
    return machine, optimized(text, machine)


def assembly(text: str, target: Target) -> str:
    machine, module = _prepared(text, target)
    return str(machine.emit_assembly(module))


def _machine_code(text: str, target: Target, optimize: bool) -> bytes:
    machine, module = _prepared(text, target, optimize)
    return bytes(machine.emit_object(module))


def object_file(text: str, versions: Sequence[Sequence[str]], target: Target, name: str) -> bytes:
    """An object file, for any processor, whose one symbol is the `@entry` of `text` as `name`.

    Each version is some modules with a `@kernel`, which `text` calls as `@kernel0` and so on.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    machine, context = _machine(target), llvm.create_context()
    whole = _parsed(text, machine, context)
    for number, (first, *rest) in enumerate(versions):
        version = _parsed(first, machine, context)
        for other in rest:
            version.link_in(_parsed(other, machine, context))
        kernel = version.get_function("kernel")
        _hide(version)
        kernel.name, kernel.linkage = f"kernel{number}", "external"
        whole.link_in(version)
    entry = whole.get_function("entry")
    _hide(whole)
    entry.name, entry.linkage = name, "external"
    return bytes(machine.emit_object(_after_passes(whole, machine)))


def _hide(module: llvm.ModuleRef) -> None:
    """Keep all that a module defines to itself, under names that C cannot have."""
    for x in (*module.functions, *module.global_variables):
        if not x.is_declaration:
            x.name, x.linkage = f"tangens.{x.name}", "internal"


@cache
def _toolchain() -> str:
    """What else decides the machine code: LLVM's version, and the settings in this file."""
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {Path(__file__).read_bytes()!r}"


def recipe(text: str, machine: llvm.TargetMachine, target: Target) -> str:
    """All that the code of a module depends on."""
    return "\n".join([_toolchain(), machine.triple, target.cpu, target.features, text])


class Library(dict[str, int]):
    """The addresses of exported names. The code is freed with it."""


_library_numbers = count()


def load(
    text: str,
    target: Target,
    exports: Sequence[str],
    imports: Mapping[str, int],
    optimize: bool = True,
) -> Library:
    """Compile and link."""
    made_from = recipe(text, _machine(target), target) + f"{optimize=}"
    library = llvm.JITLibraryBuilder().add_current_process()
    library.add_object_img(cached(made_from, lambda: _machine_code(text, target, optimize)))
    for name in exports:
        library.export_symbol(name)
    for name, address in {**ambiguous_c_functions(), **imports}.items():
        library.import_symbol(name, address)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_FOR_A_LINKER)
    tracker = library.link(linker, f"tangens{number}")
    loaded = Library({name: tracker[name] for name in exports})
    # Held from here, the linker outlives the tracker even when their owner dies in a cycle.
    weakref.finalize(loaded, _unload, tracker, linker).atexit = False
    return loaded


def _unload(tracker: llvm.ResourceTracker, _linker: llvm.LLJIT) -> None:
    tracker.close()
