"""Functions that LLVM's code calls on x86 Windows, and on which MSVC and MinGW do not agree.

LLVM calls them by fixed names. Those are local aliases, since the object's functions are renamed.
"""

from collections.abc import Sequence

import numpy as np

from tangens.compiler.native.records import end, loop, require
from tangens.compiler.native.target import Target

_PAGE = 4096

# Windows grows a stack only a page at a time, so a large frame's prologue has them touched in turn.
# It passes the size in RAX, as this convention does, and expects every register to be unchanged.
_STACK_PROBE = f"""
@___chkstk_ms = internal alias i64 (i64), ptr @probe_stack

define x86_regcallcc i64 @probe_stack(i64 %size) "no_caller_saved_registers" {{
  %top = call ptr @llvm.stacksave.p0()
  %whole = udiv i64 %size, {_PAGE}
  %pages = add i64 %whole, 2
  {loop("page", "pages")}
    %offset = mul i64 %page.index, -{_PAGE}
    %at = getelementptr i8, ptr %top, i64 %offset
    load volatile i8, ptr %at
  {end("page")}
  ret i64 %size
}}
"""


def support_text(targets: Sequence[Target]) -> str:
    """What an object for these targets must bring along, so that it links with either."""
    if not (targets[0].is_x86 and "windows" in targets[0].triple):
        return ""
    if all("+fma" in x.features.split(",") for x in targets):
        return _STACK_PROBE
    return _STACK_PROBE + exact_fma("fma", "double") + exact_fma("fmaf", "float")


def exact_fma(name: str, type: str) -> str:
    """`x * y + z`, rounded once, which MinGW's is not. It adds the significands as wide integers.

    The product lies `low` bits up. An addend that is further below it than that only breaks ties,
    so it is moved up to there. One that is `far` bits above it is itself the result.
    """
    info = np.finfo(np.float64 if type == "double" else np.float32)
    bits, digits, least = info.bits, info.nmant + 1, info.minexp - info.nmant
    word, wide, low, far = f"i{bits}", f"i{4 * bits}", digits + 3, 2 * digits + 2
    infinity = (2**info.nexp - 1) << info.nmant

    def parts(x: str, if_zero: str, unless_finite: str) -> str:
        """It is `%x.digits`, with its sign, times 2 to the power `%x.scale + least`."""
        return f"""
  %{x}.bits = bitcast {type} %{x} to {word}
  %{x}.size = and {word} %{x}.bits, {2 ** (bits - 1) - 1}
  {require(f"{x}.is_finite", f"ult {word} %{x}.size, {infinity}", unless_finite)}
  {require(f"{x}.is_some", f"ne {word} %{x}.size, 0", if_zero)}
  %{x}.field = lshr {word} %{x}.size, {info.nmant}
  %{x}.scale = call {word} @llvm.usub.sat.{word}({word} %{x}.field, {word} 1)
  %{x}.above = shl {word} %{x}.scale, {info.nmant}
  %{x}.positive = sub {word} %{x}.size, %{x}.above
  %{x}.negative = sub {word} 0, %{x}.positive
  %{x}.is_negative = icmp slt {word} %{x}.bits, 0
  %{x}.signed = select i1 %{x}.is_negative, {word} %{x}.negative, {word} %{x}.positive
  %{x}.digits = sext {word} %{x}.signed to {wide}"""

    return f"""
@{name} = internal alias {type} ({type}, {type}, {type}), ptr @exact_{name}

define {type} @exact_{name}({type} %x, {type} %y, {type} %z) {{
  %rounded = fmul {type} %x, %y
  {parts("x", "exact", "exact")}{parts("y", "exact", "exact")}{parts("z", "no_z", "only_z")}
  %scales = add {word} %x.scale, %y.scale
  %unit = add {word} %scales, {least - low}
  %gap = sub {word} %z.scale, %unit
  {require("matters", f"slt {word} %gap, {low + far}", "only_z")}
  %place = call {word} @llvm.smax.{word}({word} %gap, {word} 0)
  %place.wide = zext {word} %place to {wide}
  %product = mul {wide} %x.digits, %y.digits
  %first = shl {wide} %product, {low}
  %second = shl {wide} %z.digits, %place.wide
  %sum = add {wide} %first, %second
  {require("remains", f"ne {wide} %sum, 0", "cancelled")}

  ; Its leading bits, of which the last says whether any follow.
  %size = call {wide} @llvm.abs.{wide}({wide} %sum, i1 false)
  %zeros.wide = call {wide} @llvm.ctlz.{wide}({wide} %size, i1 false)
  %aligned = shl {wide} %size, %zeros.wide
  %head.wide = lshr {wide} %aligned, {3 * bits + 2}
  %tail = shl {wide} %aligned, {bits - 2}
  %has_tail = icmp ne {wide} %tail, 0
  %sticky = zext i1 %has_tail to {word}
  %head = trunc {wide} %head.wide to {word}
  %leading = or {word} %head, %sticky

  ; Round them to even. A subnormal result loses more of them.
  %zeros = trunc {wide} %zeros.wide to {word}
  %lowest = sub {word} %unit, %zeros
  %wanted = add {word} %lowest, {4 * bits - digits}
  %scale = call {word} @llvm.smax.{word}({word} %wanted, {word} 0)
  %lost = sub {word} %scale, %wanted
  %more = call {word} @llvm.smin.{word}({word} %lost, {word} {digits + 1})
  %shift = add {word} %more, {bits - 2 - digits}
  %floor = lshr {word} %leading, %shift
  %is_odd = and {word} %floor, 1
  %one = shl {word} 1, %shift
  %under_one = sub {word} %one, 1
  %under_half = lshr {word} %under_one, 1
  %bias = add {word} %under_half, %is_odd
  %biased = add {word} %leading, %bias
  %nearest = lshr {word} %biased, %shift
  %field = shl {word} %scale, {info.nmant}
  %packed = add {word} %field, %nearest
  %capped = call {word} @llvm.umin.{word}({word} %packed, {word} {infinity})
  %positive = bitcast {word} %capped to {type}
  %negative = fneg {type} %positive
  %is_negative = icmp slt {wide} %sum, 0
  %result = select i1 %is_negative, {type} %negative, {type} %positive
  ret {type} %result
cancelled:
  ret {type} 0.0
no_z:
  ret {type} %rounded
only_z:
  ret {type} %z
exact:  ; The product needs no rounding.
  %plain = fadd {type} %rounded, %z
  ret {type} %plain
}}
"""
