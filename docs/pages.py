"""MkDocs hooks that write the pages which are not files in this folder.

A page `reference/MODULE.md` in the navigation lists all that the module exports. A file elsewhere
in the repository becomes a page under `repository/` once a page links to it, so that one link
serves both the site and a clone.
"""

import os
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
FENCE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|(?<=\]\()(?!https?:)([^)#\s]+)", re.DOTALL)


def on_files(files, config):
    for name in re.findall(r"reference/([\w.]+)\.md", str(config.nav)):
        files.append(File.generated(config, f"reference/{name}.md", content=reference(name)))

    waiting = [*sorted(DOCS.glob("*.md")), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
    for source in waiting:
        text, targets = page(source)
        if source.is_relative_to(DOCS):
            files.get_file_from_path(place(source)).content_string = text
        else:
            files.append(File.generated(config, place(source), content=text))
        waiting += sorted(x for x in targets - set(waiting) if not x.is_relative_to(DOCS))
    return files


def reference(name):
    module = import_module(name)
    names = [x for x in module.__all__ if not isinstance(getattr(module, x), ModuleType)]
    lines = [f"# {name}", f"::: {name}\n    options: {{members: false, show_root_heading: false}}"]
    return "\n\n".join(lines + [f"::: {name}.{x}" for x in sorted(names, key=str.lower)])


def place(source):
    """Where a file of the repository lies in the site."""
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    return f"repository/{source.relative_to(ROOT).with_suffix('.md').as_posix()}"


def page(source):
    """A file as Markdown whose links are those of the site, and the files that they lead to."""
    text, targets = source.read_text("utf-8"), set()
    if source.suffix != ".md":
        language = "python" if source.suffix == ".py" else "text"
        return f"# `{source.relative_to(ROOT)}`\n\n````{language}\n{text}````\n", targets

    def moved(match):
        if not match[1]:
            return match[0]
        targets.add(target := (source.parent / match[1]).resolve())
        return os.path.relpath(place(target), Path(place(source)).parent)

    return FENCE_OR_LINK.sub(moved, text), targets
