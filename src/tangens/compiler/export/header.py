"""The C header of an exported function."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from tangens.compiler.export.names import is_free
from tangens.compiler.export.signature import Parameter
from tangens.core.types import DType

_GREEK = re.compile("[\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9]")


def _words(text: str) -> list[str]:
    """Its runs of ASCII letters and digits, with Greek letters spelled out and accents dropped."""
    plain = "".join(x for x in unicodedata.normalize("NFKD", text) if not unicodedata.combining(x))
    spelled = _GREEK.sub(lambda x: f" {unicodedata.name(x[0]).split()[-1].lower()} ", plain)
    return re.findall(r"[A-Za-z0-9]+", spelled)


def _identifiers(parameters: Iterable[Parameter]) -> list[str]:
    """Distinct names, as near as C allows to the arguments' own and their keys."""
    names: dict[str, None] = {}
    for parameter in parameters:
        words = _words(" ".join(map(str, parameter.path)))
        name = stem = "_".join(words) if is_free("_".join(words)) else "_".join(["arg", *words])
        number = 1
        while name in names or not is_free(name):
            name = f"{stem}_{(number := number + 1)}"
        names[name] = None
    return list(names)


def _element(dtype: DType) -> str:
    if dtype.kind in "fc":
        return "double" if dtype.char in "dD" else "float"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def _declaration(name: str, parameter: Parameter) -> str:
    element = _element(parameter.type.dtype)
    if not parameter.is_pointer:
        return f"{element} {name}"
    return f"{element} *{name}" if parameter.is_changed else f"const {element} *{name}"


def _description(name: str, parameter: Parameter) -> str:
    shape, dtype = parameter.type.shape, parameter.type.dtype
    layout = _element(dtype) + "".join(f"[{n}]" for n in (*shape, *[2] * (dtype.kind == "c")))
    role = "out" if parameter.is_result else "in and out" if parameter.is_changed else "in"
    role += ", as real and imaginary parts" * (dtype.kind == "c")
    role += "" if parameter.required is None else f", and must be {parameter.required}"
    return f" *   {name}: {layout}, {role}"


def _literal(text: str) -> str:
    """A C string. A question mark is escaped too, since two of them may begin a trigraph."""
    plain = text.encode(errors="replace")
    escaped = (chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in plain)
    return f'"{"".join(escaped)}"'


def header_text(name: str, parameters: Sequence[Parameter], errors: Sequence[str]) -> str:
    names, lines = _identifiers(parameters), "\n".join
    cases = (f"    case {at}: return {_literal(x)};" for at, x in enumerate(["no error", *errors]))
    return f"""/* Written by Tangens. Link its object file and the math library. */
#ifndef TANGENS_{name}_H
#define TANGENS_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Returns 0, or the number of an error. Any number of threads may call it at once.
 * Arrays are in row-major order, and none that it changes may overlap another.
 *
{lines(map(_description, names, parameters))}
 */
int {name}({", ".join(map(_declaration, names, parameters)) or "void"});

/* The message for what {name} has returned. */
static inline const char *{name}_error(int status) {{
    switch (status) {{
{lines(cases)}
    default: return "unknown error";
    }}
}}

#ifdef __cplusplus
}}
#endif

#endif
"""
