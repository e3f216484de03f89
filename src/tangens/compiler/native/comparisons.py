"""The native functions that guards call where CPython has none for the purpose.

Each comparison takes a copy in a bytes object, and returns it if its first argument matches.
"""

from tangens.compiler.native import layout
from tangens.compiler.native.records import end, load_item, load_word, loop, require

_TP_TRAVERSE = 71

TEXT = f"""
define internal ptr @if_equal(ptr %a, ptr %b, i64 %size, ptr %result) {{
  %order = call i32 @memcmp(ptr %a, ptr %b, i64 %size)
  %is_equal = icmp eq i32 %order, 0
  %answer = select i1 %is_equal, ptr %result, ptr null
  ret ptr %answer
}}

; The memory at an address.
define ptr @tangens_same_bytes(ptr %now, ptr %copy) {{
  %before = call ptr @PyBytes_AsString(ptr %copy)
  %size = call i64 @PyBytes_Size(ptr %copy)
  %answer = call ptr @if_equal(ptr %now, ptr %before, i64 %size, ptr %copy)
  ret ptr %answer
}}

; The addresses of a list's items.
define ptr @tangens_same_items(ptr %list, ptr %copy) {{
  %length = call i64 @PyList_Size(ptr %list)
  %size = mul i64 %length, 8
  %wanted = call i64 @PyBytes_Size(ptr %copy)
  {require("is_as_long", "eq i64 %size, %wanted", "differs")}
  {load_word("now", "list", layout.LIST_ITEMS)}
  %answer = call ptr @tangens_same_bytes(ptr %now, ptr %copy)
  ret ptr %answer
differs:
  ret ptr null
}}

; The addresses of a dict's keys and values in turn.
define ptr @tangens_same_entries(ptr %dict, ptr %copy) {{
  %position = alloca i64
  %pair = alloca [2 x ptr]
  %value = getelementptr ptr, ptr %pair, i64 1
  store i64 0, ptr %position
  %length = call i64 @PyDict_Size(ptr %dict)
  %size = mul i64 %length, 16
  %wanted = call i64 @PyBytes_Size(ptr %copy)
  {require("is_as_long", "eq i64 %size, %wanted", "differs")}
  %pairs = call ptr @PyBytes_AsString(ptr %copy)
  {loop("item", "length")}
    call i32 @PyDict_Next(ptr %dict, ptr %position, ptr %pair, ptr %value)
    %before = getelementptr [2 x ptr], ptr %pairs, i64 %item.index
    %same = call ptr @if_equal(ptr %pair, ptr %before, i64 16, ptr %copy)
    {require("is_same", "ne ptr %same, null", "differs")}
  {end("item")}
  ret ptr %copy
differs:
  ret ptr null
}}

; Compares one part with the next address of a copy. `%span` holds that place, and the copy's end.
define internal i32 @next_part(ptr %part, ptr %span) {{
  {load_word("at", "span", 0)}{load_word("end", "span", 8)}
  {require("remains", "ne ptr %at, %end", "differs")}
  {load_word("before", "at", 0)}
  {require("is_same", "eq ptr %part, %before", "differs")}
  %next = getelementptr ptr, ptr %at, i64 1
  store ptr %next, ptr %span
  ret i32 0
differs:
  ret i32 1
}}

; The addresses of all that any other object shows the garbage collector.
define ptr @tangens_same_parts(ptr %object, ptr %copy) {{
  %span = alloca [2 x ptr]
  %start = call ptr @PyBytes_AsString(ptr %copy)
  %size = call i64 @PyBytes_Size(ptr %copy)
  %end = getelementptr i8, ptr %start, i64 %size
  %end.at = getelementptr ptr, ptr %span, i64 1
  store ptr %start, ptr %span
  store ptr %end, ptr %end.at
  {load_word("type", "object", layout.TYPE)}
  %traverse = call ptr @PyType_GetSlot(ptr %type, i32 {_TP_TRAVERSE})
  %status = call i32 %traverse(ptr %object, ptr @next_part, ptr %span)
  %reached = load ptr, ptr %span
  {require("agree", "eq i32 %status, 0", "differs")}
  {require("are_all", "eq ptr %reached, %end", "differs")}
  ret ptr %copy
differs:
  ret ptr null
}}

; A list's item, or null if the list is too short.
define ptr @tangens_item(ptr %list, i64 %index) {{
  %length = call i64 @PyList_Size(ptr %list)
  {require("is_inside", "slt i64 %index, %length", "missing")}
  {load_word("items", "list", layout.LIST_ITEMS)}{load_item("item", "items", "index")}
  ret ptr %item
missing:
  ret ptr null
}}

; A new reference to an attribute, or null if it is not set.
define ptr @tangens_attribute(ptr %object, ptr %name) {{
  %found = call ptr @PyObject_GenericGetAttr(ptr %object, ptr %name)
  {require("is_missing", "eq ptr %found, null", "done")}
  call void @PyErr_Clear()
  br label %done
done:
  ret ptr %found
}}
"""
