"""Writes an object file and its header."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.export.entry import entry_text
from tangens.compiler.export.header import header_text
from tangens.compiler.export.names import check_file_name, check_name
from tangens.compiler.export.processors import CHOICE_OF_TWO, ONLY_ONE, targets_for
from tangens.compiler.export.signature import graph_with_lines, signature_of
from tangens.compiler.export.standalone import modules_for, without_libraries
from tangens.compiler.export.windows import support_text
from tangens.compiler.native.records import declared
from tangens.compiler.native.target import object_file
from tangens.core.collecting import without_collections
from tangens.core.errors import explain
from tangens.core.types import Value


@without_collections()
def export(
    own: Dispatcher,
    path: str | PathLike[str],
    args: Sequence[object],
    name: str | None,
    cpu: str | None,
    system: str | None,
) -> None:
    """Nothing is written until all has compiled."""
    if not isinstance(path, str | PathLike):
        cure = "Give the files' name and then example arguments: export('cost', x, 0.5)."
        raise TypeError(explain(f"export's path is a {type(path).__name__}", cure))
    check_file_name(path := Path(path))
    check_name(name := path.name if name is None else name)
    targets, signature = targets_for(cpu, system), signature_of(own, args)
    graph = without_libraries(signature.graph, lambda: graph_with_lines(own, args))
    # The versions differ only in the width of packets, so they have the same tables and faults.
    (kernel, *others), versions = zip(*(modules_for(graph, target) for target in targets))
    arrays = enumerate([*signature.constants, *kernel.tables])
    text = entry_text(signature, len(kernel.tables)) + (CHOICE_OF_TWO if others else ONLY_ONE)
    text = declared(text + support_text(targets))
    text += "".join(_constant(f"array{at}", x) for at, x in arrays)
    code = object_file(text, versions, targets[0], name)
    header = header_text(name, signature.parameters, signature.errors(kernel.faults))
    Path(f"{path}.o").write_bytes(code)
    Path(f"{path}.h").write_text(header, "ascii")


def _constant(name: str, value: Value) -> str:
    data = np.asarray(value).tobytes()
    escaped = "\\" + data.hex("\\") if data else ""
    return f'\n@{name} = internal constant [{len(data)} x i8] c"{escaped}", align 64'
