"""Writes an object file and its header."""

from pathlib import Path

import numpy as np

from tangens.compiler.export.entry import entry_text
from tangens.compiler.export.header import header_text
from tangens.compiler.export.processors import CHOICE_OF_TWO, ONLY_ONE
from tangens.compiler.export.signature import Signature
from tangens.compiler.export.standalone import modules_for, without_libraries
from tangens.compiler.native.records import declared
from tangens.compiler.native.target import Target, object_file
from tangens.core.collecting import without_collections
from tangens.core.types import Value


@without_collections()
def write_files(path: Path, name: str, signature: Signature, targets: list[Target]) -> None:
    """Nothing is written until all has compiled."""
    graph = without_libraries(signature.graph)
    # The versions differ only in the width of packets, so they have the same tables and faults.
    (kernel, *others), versions = zip(*(modules_for(graph, target) for target in targets))
    arrays = enumerate([*signature.constants, *kernel.tables])
    text = entry_text(signature, len(kernel.tables)) + (CHOICE_OF_TWO if others else ONLY_ONE)
    text = declared(text) + "".join(_constant(f"array{at}", x) for at, x in arrays)
    code = object_file(text, versions, targets[0], name)
    header = header_text(name, signature.parameters, signature.errors(kernel.faults))
    Path(f"{path}.o").write_bytes(code)
    Path(f"{path}.h").write_text(header, "ascii")


def _constant(name: str, value: Value) -> str:
    data = np.asarray(value).tobytes()
    escaped = "\\" + data.hex("\\") if data else ""
    return f'\n@{name} = internal constant [{len(data)} x i8] c"{escaped}", align 64'
