"""The processors and systems that a function can be exported for."""

from dataclasses import replace

from tangens.compiler.native.target import Target, current_target
from tangens.core.errors import explain
from tangens.core.system import SYSTEM

_AVX2 = "+avx,+avx2,+fma"
_AVX512 = f"{_AVX2},+avx512f"
_FEATURES = {
    "x86-64 x86-64-v2": "",
    "x86-64-v3 haswell broadwell skylake alderlake znver1 znver2 znver3": _AVX2,
    "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids znver4": _AVX512,
}
_X86 = {cpu: features for names, features in _FEATURES.items() for cpu in names.split()}
_ARM = [
    *(f"cortex-a{number}" for number in (53, 55, 57, 72, 76, 78)),
    *(f"neoverse-{kind}" for kind in ("n1", "n2", "v1", "v2")),
    *(f"apple-m{number}" for number in (1, 2, 3)),
]
_ALIASES = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}
# Both of Windows's triples have the same ABI, but code for MSVC's refers to its `_fltused`.
_SYSTEMS = {"linux": "unknown-linux-gnu", "windows": "pc-windows-gnu", "macos": "apple-macosx11"}

# Bits 12, 27 and 28 of leaf 1 are FMA, XGETBV and AVX. The system must save the wide registers, and
# bit 5 of leaf 7 is AVX2. Asking takes microseconds, so the answer is kept: 1 for no and 2 for yes.
CHOICE_OF_TWO = """
@answer = internal global i32 0

define void @kernel(ptr %slots, ptr %context) {
  %known = load atomic i32, ptr @answer monotonic, align 4
  switch i32 %known, label %ask [i32 1, label %narrow  i32 2, label %wide]
ask:
  %leaf1 = call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},0,2"(i32 1, i32 0)
  %flags = extractvalue {i32, i32, i32, i32} %leaf1, 2
  %wanted = and i32 %flags, 402657280
  %has_avx = icmp eq i32 %wanted, 402657280
  br i1 %has_avx, label %further, label %narrow
further:
  %state = call {i32, i32} asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved = extractvalue {i32, i32} %state, 0
  %leaf7 = call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},0,2"(i32 7, i32 0)
  %extended = extractvalue {i32, i32, i32, i32} %leaf7, 1
  %registers = and i32 %saved, 6
  %avx2 = and i32 %extended, 32
  %both = or i32 %registers, %avx2
  %has_all = icmp eq i32 %both, 38
  br i1 %has_all, label %wide, label %narrow
narrow:
  call void @note(i32 %known, i32 1)
  call void @kernel0(ptr %slots, ptr %context)
  ret void
wide:
  call void @note(i32 %known, i32 2)
  call void @kernel1(ptr %slots, ptr %context)
  ret void
}

define internal void @note(i32 %known, i32 %found) {
  %is_new = icmp eq i32 %known, 0
  br i1 %is_new, label %keep, label %done
keep:
  store atomic i32 %found, ptr @answer monotonic, align 4
  br label %done
done:
  ret void
}
"""
"""LLVM text for a kernel that runs the one for any x86-64, or the one for AVX2."""
ONLY_ONE = """
define void @kernel(ptr %slots, ptr %context) {
  call void @kernel0(ptr %slots, ptr %context)
  ret void
}
"""


def targets_for(cpu: str | None, system: str | None) -> list[Target]:
    """One target, or by default on x86 the two between which `CHOICE_OF_TWO` chooses."""
    host = current_target()
    system = system or ("macos" if str(cpu).startswith("apple") else SYSTEM)
    if system not in _SYSTEMS:
        cure = f"Use one of {', '.join(_SYSTEMS)}."
        raise ValueError(explain(f"export knows no system {system!r}", cure))
    x86, arm = (f"{architecture}-{_SYSTEMS[system]}" for architecture in ("x86_64", "aarch64"))
    if cpu is None and host.is_x86:
        return [Target("x86-64", features, triple=x86) for features in ("", _AVX2)]
    cpu = "aarch64" if cpu is None else _ALIASES.get(cpu, cpu)
    if cpu == "native":
        return [replace(host, triple=x86 if host.is_x86 else arm)]
    if cpu in _X86:
        return [Target(cpu, _X86[cpu], triple=x86)]
    if cpu == "aarch64" or cpu in _ARM:
        return [Target("generic" if cpu == "aarch64" else cpu, "+neon", triple=arm)]
    cure = f"Use one of {', '.join(['native', *_X86, 'aarch64', *_ARM])}."
    raise ValueError(explain(f"export knows no processor {cpu!r}", cure))
