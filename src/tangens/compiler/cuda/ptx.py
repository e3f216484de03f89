"""From LLVM text to PTX, which needs no GPU."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tangens.compiler.native.disk_cache import cached
from tangens.compiler.native.target import Target, optimized, recipe

TARGET = Target("sm_75", "")
"""The oldest that CUDA 13 supports. The driver compiles its PTX for the card at hand."""


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(
        TARGET.cpu, opt=2, codemodel="default"
    )


def ptx_of(text: str) -> str:
    def assemble() -> bytes:
        return str(_machine().emit_assembly(optimized(text, _machine()))).encode()

    return cached(recipe(text, _machine(), TARGET), assemble).decode()
