"""A Griffe extension, which completes what mkdocstrings reads from the source."""

import inspect
import re
from importlib import import_module

import griffe

DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
# These export what is made at import, or belongs to another library, so the source says nothing.
PARTLY_MADE = ["numpy", "numpy.fft", "numpy.linalg", "symbolic"]


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Show examples as code."""
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub("```pycon\n\\g<0>\n```", obj.docstring.value)

    def on_package(self, *, pkg, **_):
        for path in PARTLY_MADE if pkg.name == "tangens" else ():
            module, live = pkg[path], import_module(f"tangens.{path}")
            for name in live.__all__:
                if name not in module.members or not module[name].has_docstring:
                    module.set_member(name, described(name, getattr(live, name)))


def described(name, value):
    docstring = griffe.Docstring(inspect.getdoc(value).split("\n\n")[0])
    if not inspect.isfunction(value):
        return griffe.Attribute(name, docstring=docstring)
    parameters = [
        griffe.Parameter(
            x.name,
            kind=griffe.ParameterKind(x.kind.description),
            default=None
            if x.default is x.empty
            else getattr(x.default, "__name__", repr(x.default)),
        )
        for x in inspect.signature(value).parameters.values()
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)
