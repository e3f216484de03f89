"""The processor that code is compiled for, and LLVM's way from text to loaded machine code."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tangens.compiler.native.disk_cache import cached


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    forced_width: int | None = None

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "+avx2" in self.features.split(",") else 16

    @property
    def has_masks(self) -> bool:
        """Whether masked loads and stores cost about what plain ones do."""
        return "+avx512f" in self.features.split(",")


@cache
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def current_target() -> Target:
    """This machine, with the number of lanes that `TANGENS_SIMD_WIDTH` forces, if it does."""
    width = os.environ.get("TANGENS_SIMD_WIDTH")
    if width and width not in ("2", "4", "8", "16"):
        raise ValueError(f"TANGENS_SIMD_WIDTH is {width!r}. Set it to 2, 4, 8 or 16, or unset it.")
    return Target(*_host(), int(width) if width else None)


@cache
def _machine(cpu: str, features: str) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_machine(*_host()), use_jit_link=True)


def optimized(text: str, machine: Any) -> Any:
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context of its own, so that its constants and types are freed with the module.
    module = llvm.parse_assembly(header + text, llvm.create_context())
    # The kernel is already vectorized, hoisted and free of repeats, so little is left to do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def assembly(text: str, target: Target) -> str:
    machine = _machine(target.cpu, target.features)
    return str(machine.emit_assembly(optimized(text, machine)))


@cache
def _toolchain() -> str:
    """What else decides the machine code: LLVM's version, and the settings in this file."""
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {Path(__file__).read_bytes()!r}"


def recipe(text: str, machine: Any, target: Target) -> str:
    """All that the code of a module depends on."""
    return "\n".join([_toolchain(), machine.triple, target.cpu, target.features, text])


_library_numbers = count()


def load(text: str, target: Target, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """Compile and link. The result maps exported names to addresses, and owns the code."""
    machine = _machine(target.cpu, target.features)
    made_from = recipe(text, machine, target)
    library = llvm.JITLibraryBuilder().add_current_process()
    library.add_object_img(cached(made_from, lambda: machine.emit_object(optimized(text, machine))))
    for name in exports:
        library.export_symbol(name)
    for name, address in imports.items():
        library.import_symbol(name, address)
    return library.link(_linker(), f"tangens{next(_library_numbers)}")
