"""Native code that takes the trees of a call's arguments apart, and builds that of its result.

It runs the steps of `tree/unpacking.py` and `tree/packing.py`. Their table of parts is a tuple,
which owns a reference to each part. So the leaves outlive the kernel whatever happens to their
containers meanwhile, and releasing the table releases everything, on any path.
"""

from tangens.compiler.native import layout
from tangens.compiler.native.records import (
    METH_FASTCALL,
    METH_O,
    end,
    for_each,
    load_fields,
    load_item,
    load_word,
    loop,
    methods,
    own_record,
    require,
    store_item,
)
from tangens.tree.packing import Item, Make, Maker, Packing
from tangens.tree.unpacking import Key, Open, Opener, Unpacking


def _new_table(size: str) -> str:
    """Sets `%table` and its `%parts`. The collector must not show it while it has empty places."""
    return f"""
  %table = call ptr @PyTuple_New(i64 %{size})
  {require("has_table", "ne ptr %table, null", "release")}
  call void @PyObject_GC_UnTrack(ptr %table)
  %parts = getelementptr i8, ptr %table, i64 {layout.TUPLE_ITEMS}"""


_UNPACK = f"""
define internal void @scatter(ptr %items, i64 %count, ptr %places, ptr %parts) {{
  {loop("item", "count")}
    {load_item("item", "items", "item.index")}{load_item("place", "places", "item.index", "i64")}
    call void @Py_IncRef(ptr %item)
    {store_item("item", "parts", "place")}
  {end("item")}
  ret void
}}

; Whether a dict has just these keys, in this order. It puts their values at the places.
define internal i1 @open_dict(ptr %dict, ptr %keys, i64 %keys.count, ptr %places, ptr %parts) {{
  %position = alloca i64
  %found.at = alloca ptr
  %value.at = alloca ptr
  store i64 0, ptr %position
  %length = call i64 @PyDict_Size(ptr %dict)
  {require("is_as_long", "eq i64 %length, %keys.count", "no")}
  {for_each("key", "keys", Key)}
    %more = call i32 @PyDict_Next(ptr %dict, ptr %position, ptr %found.at, ptr %value.at)
    {require("has_more", "ne i32 %more, 0", "no")}
    %found = load ptr, ptr %found.at
    %value = load ptr, ptr %value.at
    {load_item("place", "places", "key.index", "i64")}
    call void @Py_IncRef(ptr %value)
    {store_item("value", "parts", "place")}
    {require("is_other", "ne ptr %found, %key.value", "key.next")}
    {load_word("type", "found", layout.TYPE)}{load_word("wanted", "key.value", layout.TYPE)}
    {require("is_of_type", "eq ptr %type, %wanted", "no")}
    call void @Py_IncRef(ptr %found)
    %answer = call ptr @PyObject_CallOneArg(ptr %key.is_same, ptr %found)
    call void @Py_DecRef(ptr %found)
    call void @Py_DecRef(ptr %answer)
    {require("is_same", "eq ptr %answer, @true_object", "no")}
  {end("key")}
  ret i1 true
no:
  ret i1 false
}}

define internal ptr @unpack(ptr %self, ptr %arguments, i64 %count) {{
  {own_record("plan", Unpacking)}{_new_table("plan.size")}
  {require("has_count", "eq i64 %count, %plan.places.count", "refuse")}
  call void @scatter(ptr %arguments, i64 %count, ptr %plan.places, ptr %parts)
  {for_each("step", "plan.steps", Open)}
    {load_item("part", "parts", "step.place")}{load_word("type", "part", layout.TYPE)}
    {require("is_of_type", "eq ptr %type, %step.type", "refuse")}
    {require("is_sequence", f"ule i64 %step.opener, {Opener.LIST}", "dict")}
    {load_word("length", "part", layout.LENGTH, "i64")}
    {require("is_as_long", "eq i64 %length, %step.places.count", "refuse")}
    {require("is_tuple", f"eq i64 %step.opener, {Opener.TUPLE}", "list")}
    %inside = getelementptr i8, ptr %part, i64 {layout.TUPLE_ITEMS}
    call void @scatter(ptr %inside, i64 %length, ptr %step.places, ptr %parts)
    br label %step.next
  list:
    {load_word("items", "part", layout.LIST_ITEMS)}
    call void @scatter(ptr %items, i64 %length, ptr %step.places, ptr %parts)
    br label %step.next
  dict:
    {require("is_dict", f"eq i64 %step.opener, {Opener.DICT}", "other")}
    %has_keys = call i1 @open_dict(
      ptr %part, ptr %step.keys, i64 %step.keys.count, ptr %step.places, ptr %parts)
    br i1 %has_keys, label %step.next, label %refuse
  other:
    {require("is_call", f"ule i64 %step.opener, {Opener.TEST}", "step.next")}
    %inner = call ptr @PyObject_CallOneArg(ptr %step.function, ptr %part)
    {require("has_inner", "ne ptr %inner, null", "release")}
    {load_word("place", "step.places", 0, "i64")}{store_item("inner", "parts", "place")}
    {require("is_test", f"eq i64 %step.opener, {Opener.TEST}", "step.next")}
    {require("is_taken", "ne ptr %inner, @false_object", "refuse")}
  {end("step")}
  %result = call ptr @PyObject_Vectorcall(
    ptr %plan.function, ptr %parts, i64 %plan.leaves, ptr null)
  call void @Py_DecRef(ptr %table)
  ret ptr %result
refuse:
  %error = call ptr @PyErr_Occurred()
  {require("is_fine", "eq ptr %error, null", "release")}
  call void @Py_DecRef(ptr %table)
  call void @Py_IncRef(ptr @not_implemented)
  ret ptr @not_implemented
release:
  call void @Py_DecRef(ptr %table)
  ret ptr null
}}
"""

_PACK = f"""
; A new reference to what a step makes, before it has its items. Null on an error.
define internal ptr @make(ptr %step, ptr %parts) {{
  {load_fields("step", Make)}
  {require("is_sequence", f"ule i64 %step.maker, {Maker.LIST}", "other")}
  {require("is_tuple", f"eq i64 %step.maker, {Maker.TUPLE}", "list")}
  %tuple = call ptr @PyTuple_New(i64 %step.places.count)
  {require("has_tuple", "ne ptr %tuple, null", "failed")}
  %inside = getelementptr i8, ptr %tuple, i64 {layout.TUPLE_ITEMS}
  call void @gather(ptr %inside, i64 %step.places.count, ptr %step.places, ptr %parts)
  ret ptr %tuple
list:
  %made = call ptr @PyList_New(i64 %step.places.count)
  {require("has_list", "ne ptr %made, null", "failed")}
  {load_word("items", "made", layout.LIST_ITEMS)}
  call void @gather(ptr %items, i64 %step.places.count, ptr %step.places, ptr %parts)
  ret ptr %made
other:
  {require("is_call", f"eq i64 %step.maker, {Maker.CALL}", "constant")}
  {load_word("place", "step.places", 0, "i64")}{load_item("part", "parts", "place")}
  %result = call ptr @PyObject_CallOneArg(ptr %step.value, ptr %part)
  ret ptr %result
constant:
  call void @Py_IncRef(ptr %step.value)
  ret ptr %step.value
failed:
  ret ptr null
}}

define internal void @gather(ptr %items, i64 %count, ptr %places, ptr %parts) {{
  {loop("item", "count")}
    {load_item("place", "places", "item.index", "i64")}{load_item("item", "parts", "place")}
    call void @Py_IncRef(ptr %item)
    {store_item("item", "items", "item.index")}
  {end("item")}
  ret void
}}

define internal ptr @pack(ptr %self, ptr %values) {{
  {own_record("plan", Packing)}
  %size = add i64 %plan.given, %plan.steps.count
  {_new_table("size")}
  {loop("value", "plan.given")}
    %value = call ptr @PyTuple_GetItem(ptr %values, i64 %value.index)
    {require("has_value", "ne ptr %value, null", "release")}
    call void @Py_IncRef(ptr %value)
    {store_item("value", "parts", "value.index")}
  {end("value")}
  {for_each("step", "plan.steps", Make)}
    %made = call ptr @make(ptr %step, ptr %parts)
    {require("is_made", "ne ptr %made, null", "release")}
    %place = add i64 %plan.given, %step.index
    {store_item("made", "parts", "place")}
    {for_each("item", "step.items", Item)}
      {load_item("child", "parts", "item.place")}
      {require("is_entry", "eq i64 %step.as_attributes, 0", "attribute")}
      %status = call i32 @PyDict_SetItem(ptr %made, ptr %item.key, ptr %child)
      {require("has_failed", "ne i32 %status, 0", "item.next")}
      br label %release
    attribute:
      %outcome = call i32 @PyObject_GenericSetAttr(ptr %made, ptr %item.key, ptr %child)
      {require("is_set", "eq i32 %outcome, 0", "release")}
    {end("item")}
  {end("step")}
  {load_item("root", "parts", "plan.root")}
  call void @Py_IncRef(ptr %root)
  call void @Py_DecRef(ptr %table)
  ret ptr %root
release:
  call void @Py_DecRef(ptr %table)
  ret ptr null
}}
"""

TEXT = _UNPACK + _PACK + methods(Unpacking=("unpack", METH_FASTCALL), Packing=("pack", METH_O))
