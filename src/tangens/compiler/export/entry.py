"""The LLVM function that C calls. It checks its parameters, and runs the kernel."""

from collections.abc import Sequence

from tangens.compiler.emit.text import memory_type
from tangens.compiler.export.signature import (
    FIRST_OWN_ERROR,
    IN_PYTHON,
    NO_MEMORY,
    OVERLAP,
    Parameter,
    Signature,
)
from tangens.compiler.native.records import end, loop, require
from tangens.compiler.native.runtime import OUT_OF_MEMORY


def llvm_type(parameter: Parameter) -> str:
    return "ptr" if parameter.is_pointer else memory_type(parameter.type.dtype)


def entry_text(signature: Signature, tables: int) -> str:
    """`@entry`, which calls `@kernel`. The constants and then the tables are `@array0` and so on.

    What the function writes to its arguments is kept aside, and copied there only on success.
    """
    parameters = dict(enumerate(signature.parameters))
    inputs, constants = len(signature.graph.parameters), len(signature.constants)
    slots = dict.fromkeys(range(inputs + len(signature.graph.outputs) + tables), "")
    places = [*range(inputs - constants, inputs), *range(len(slots) - tables, len(slots))]
    slots |= {slot: f"@array{at}" for at, slot in enumerate(places)}
    checks: list[str] = []
    cells, aside, copies, room = [], [], [], 0
    for at, x in parameters.items():
        if x.slot is None:
            holds = f"eq {llvm_type(x)} %p{at}, {x.required}"
            checks.append(_unless(f"fixed{at}", holds, FIRST_OWN_ERROR + len(checks)))
            continue
        slots[x.slot] = f"%p{at}" if x.is_pointer else f"%cell{at}"
        if not x.is_pointer:
            cells += [f"%cell{at} = alloca i64", f"store {llvm_type(x)} %p{at}, ptr %cell{at}"]
        if x.written_from is not None:
            slots[x.written_from] = f"%new{at}"
            aside.append(f"%new{at} = getelementptr i8, ptr %aside, i64 {room}")
            copies.append(f"call ptr @memcpy(ptr %p{at}, ptr %new{at}, i64 {x.bytes})")
            room += x.bytes + -x.bytes % 16
    if room:
        has_room = _unless("has_room", "ne ptr %aside, null", NO_MEMORY)
        aside[:0] = [f"%aside = call ptr @malloc(i64 {room})", has_room]
    else:
        aside.insert(0, "%aside = inttoptr i64 0 to ptr")  # All that it writes to is empty.
    lines, release = "\n  ".join, "call void @free(ptr %aside)" if room else ""
    declarations = ", ".join(f"{llvm_type(x)} %p{at}" for at, x in parameters.items())
    return f"""
define i32 @entry({declarations}) {{
  %slots = alloca [{len(slots)} x ptr]
  %context = alloca [4 x i64], align 16
  {lines(cells)}
  {_apart(parameters)}
  {lines([*checks, *aside, _filled("slots", "ptr", list(slots.values()))])}
  store [4 x i64] zeroinitializer, ptr %context
  call void @kernel(ptr %slots, ptr %context)
  %status = load i64, ptr %context
  {require("is_fine", "eq i64 %status, 0", "failed")}
  {lines(copies)}
  {release}
  ret i32 0
failed:
  {release}
  %number = trunc i64 %status to i32
  %fault = add i32 %number, {FIRST_OWN_ERROR + len(checks) - 1}
  %is_fault = icmp sgt i32 %number, 0
  %is_memory = icmp eq i32 %number, {OUT_OF_MEMORY}
  %other = select i1 %is_memory, i32 {NO_MEMORY}, i32 {IN_PYTHON}
  %error = select i1 %is_fault, i32 %fault, i32 %other
  ret i32 %error
}}
"""


def _unless(name: str, comparison: str, status: int) -> str:
    """Returns the status, unless an `icmp` holds."""
    return f"""%{name} = icmp {comparison}
  br i1 %{name}, label %{name}.holds, label %{name}.fails
{name}.fails:
  ret i32 {status}
{name}.holds:"""


def _filled(array: str, type: str, values: Sequence[str]) -> str:
    return "".join(
        f"""
  %{array}{at} = getelementptr {type}, ptr %{array}, i64 {at}
  store {type} {value}, ptr %{array}{at}"""
        for at, value in enumerate(values)
    )


def _apart(parameters: dict[int, Parameter]) -> str:
    """Returns `OVERLAP` if memory that the function changes meets that of a later pointer.

    The changed ones come first. Loops keep the code short, since there may be hundreds of each.
    """
    pointers = [(at, x) for at, x in parameters.items() if x.is_pointer and x.bytes]
    pointers.sort(key=lambda pair: not pair[1].is_changed)
    if len(pointers) < 2:
        return ""
    ends = (f"%end{at} = getelementptr i8, ptr %p{at}, i64 {x.bytes}\n  " for at, x in pointers)
    return f"""%starts = alloca [{len(pointers)} x ptr]
  %ends = alloca [{len(pointers)} x ptr]
  {"".join(ends)}{_filled("starts", "ptr", [f"%p{at}" for at, _ in pointers])}
  {_filled("ends", "ptr", [f"%end{at}" for at, _ in pointers])}
  %changed = add i64 0, {sum(x.is_changed for _, x in pointers)}
  {loop("one", "changed")}
    %later = sub i64 {len(pointers) - 1}, %one.index
    {_span("one", "one.index")}
    {loop("two", "later")}
      %last = sub i64 {len(pointers) - 1}, %two.index
      {_span("two", "last")}
      {require("begins_first", "ult ptr %one.low, %two.high", "two.next")}
      {_unless("ends_first", "ule ptr %one.high, %two.low", OVERLAP)}
    {end("two")}
  {end("one")}"""


def _span(name: str, index: str) -> str:
    return "".join(
        f"""
  %{name}.{side}.at = getelementptr ptr, ptr %{array}, i64 %{index}
  %{name}.{side} = load ptr, ptr %{name}.{side}.at"""
        for side, array in [("low", "starts"), ("high", "ends")]
    )
