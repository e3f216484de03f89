"""Writes a program: a library, and a main module with a function `f(x, p)` and its `steps`.

`x` is an array, and `f` returns the sum of `k * x * x`, where `k` comes from what it reads. Each
time that `steps` yields, `f` is called with that as `p`. In between, `steps` changes things.
"""

import ast
import re
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from fuzzing.objects import holders
from fuzzing.objects.holders import CONSTANTS, GENERATORS, TABLES, Holder

STANDARD_NAMES = ["wave", "colorsys", "sched"]
NO_SOURCE, EDITED = "no source", "edited since import"


class Root(NamedTuple):
    """A variable. Its value is the first of the `chain` of holders, or a number."""

    inside: str
    """What `f` calls it."""
    outside: str
    """What `steps` calls it."""
    chain: list[Holder]
    reads: list[str]
    """How `f` reads each of the holders, so that most changes are to what it reads."""

    @property
    def can_hold_tracers(self):
        return not any(x in (*CONSTANTS, *TABLES, *GENERATORS) for x in self.chain)


class Form(NamedTuple):
    """A way to define `f`, with a variable of its own."""

    text: str
    inside: str = ""
    outside: str = ""


# fmt: off
FORMS = [
    Form("def f(x, p):\n    BODY"),
    Form("def f(x, p, *, own=OWN):\n    BODY", "own", "f.__kwdefaults__['own']"),
    Form("def made(own):\n    def f(x, p):\n        nonlocal own\n        BODY\n    return f\nf = made(OWN)", "own", "f.__closure__[0].cell_contents"),
    Form("def given(x, p, own):\n    BODY\nf = partial(given, own=OWN)", "own", "f.keywords['own']"),
    Form("class Model:\n    def run(self, x, p):\n        BODY\nf = holding(Model(), OWN).run", "self.a", "f.__self__.a"),
    Form("class Model:\n    def __call__(self, x, p):\n        BODY\nf = holding(Model(), OWN)", "self.a", "f.a"),
]
# fmt: on


class Program:
    """Its methods add statements, and `str` gives the text of both of its files."""

    def __init__(self, random):
        self.random = random
        self.library_name = random.choice(["library", "library", random.choice(STANDARD_NAMES)])
        self.form, self.own = random.choice(FORMS), "None"
        self.library, self.main, self.body = [], [], []
        self.roots, self.helpers = [], []
        self._names = iter(range(100))

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        return str(self.random.randrange(8, 32) / 8)

    def chain(self, containers, last, fewest=0):
        """Up to two containers, and often one of the holders of numbers."""
        chain = self.random.choices(containers, k=self.random.choice([fewest, 1, 1, 2]))
        return [*chain, self.random.choice(last)] if last else chain

    def filled(self, text, chain, number=None):
        """With a new value for each `NEW`. Its numbers are literals, unless `number` is given."""

        def new(_):
            if chain:
                return self.filled(chain[0].made, chain[1:], number)
            return number or self.number()

        return re.sub(r"\bNEW\b", new, text)

    def _root(self, inside, outside, chain):
        reads = [self.random.choice(x.reads) for x in chain]
        return Root(inside, outside, chain, reads)

    def closed_over(self, chain, value=None):
        """A global of either module, or the function's own variable."""
        name, value = f"g{next(self._names)}", value or self.filled("NEW", chain)
        if self.form.inside and self.own == "None" and self.chance(0.6):
            self.own, names = value, self.form[1:]
        elif value in ("p", *(x.outside for x in self.roots)) or self.chance(0.5):
            self.main.append(f"{name} = {value}")
            names = name, name
        else:
            self.library.append(f"{name} = {value}")
            names = (f"{self.library_name}.{name}",) * 2
        self.roots.append(self._root(*names, chain))
        return self.roots[-1]

    def passed(self, chain):
        """The argument `p`."""
        self.main.append(f"p = {self.filled('NEW', chain)}")
        self.roots.append(self._root("p", "p", chain))
        return self.roots[-1]

    def local(self, chain):
        """A variable that each call makes anew."""
        name = f"v{next(self._names)}"
        root = self._root(name, name, chain)
        number = "x[0]" if root.can_hold_tracers and self.chance(0.5) else None
        self.body.append(f"{name} = {self.filled('NEW', chain, number)}")
        return root

    def picked(self, root):
        """A variable that is a part of `root` on only some paths."""
        name, depth = f"v{next(self._names)}", self.random.randrange(len(root.chain))
        part, chain = _path(root.inside, root.reads[:depth]), root.chain[depth:]
        pick = self.random.choice(holders.PICKS).replace("IT", part).replace("PICKED", name)
        self.body.append(self.filled(pick.replace(" // ", "\n"), chain))
        return Root(name, name, chain, root.reads[depth:])

    def number_in(self, root):
        """An expression that reads the variable."""
        summaries = [
            [*root.reads[:at], x] for at, held in enumerate(root.chain) for x in held.summaries
        ]
        is_summary = summaries and self.chance(0.15)
        return _path(root.inside, self.random.choice(summaries) if is_summary else root.reads)

    def change(self, root, name, number=None):
        """A statement that changes the variable, which is called `name` there."""
        depths = [at for at, x in enumerate(root.chain) if x.changes]
        if not depths or self.chance(0.15):
            return self.filled(f"{name} = NEW", root.chain, number)
        depth = self.random.choice([*depths, depths[-1]])
        change = self.random.choice(root.chain[depth].changes)
        target = _path(name, root.reads[:depth])
        return _path(target, [self.filled(change, root.chain[depth + 1 :], number)])

    def write(self, root):
        """A statement for `f` that stores a literal, a traced number or an update."""
        numbers = [None]
        if root.can_hold_tracers:
            numbers += ["x[0]", *[f"{_path(root.inside, root.reads)} / 8 + 1"] * 2]
        return self.change(root, root.inside, self.random.choice(numbers))

    def use(self, term, write="", is_constant=False):
        """Add the term to `k`, after the write: in `f` itself, or in a helper."""
        writes = [write] if write else []
        if self.chance(0.4) and not re.match(r"g\d+ = ", write):
            self.body += [*writes, f"k = k + {term}"]
            return
        is_constant = is_constant and not re.search(r"\bx\b", term) and self.chance(0.25)
        routes = holders.ROUTES if write else [*holders.ROUTES, holders.IN_CARRY]
        route = self.random.choice(holders.CONSTANT_ROUTES if is_constant else routes)
        decorator = "" if is_constant or self.chance(0.85) else "@tg.jit\n"
        helper = self._helper(decorator, "\n".join([*writes, f"return {term}"]))
        self.body.append(f"k = k + {route.replace('HELPER', helper)}")

    def _helper(self, decorator, text):
        """Defines a function in some place where it can see its variables, and returns its name."""
        name, library = f"h{next(self._names)}", self.library_name

        def defined(text):
            text = re.sub(r"^(g\d+) = ", r"global \1\n\g<0>", text, flags=re.M)
            text = re.sub(r"^own = ", r"nonlocal own\n\g<0>", text, flags=re.M)
            return f"{decorator}def {name}(x, p):\n{indent(text, '    ')}"

        if re.search(r"\b(own|self)\b", text) or self.chance(0.2):
            self.body.append(defined(text))
            return name
        if re.search(r"(?<!\.)\bg\d", text) or self.chance(0.3):
            self.main.append(defined(f"import {library}\n" * self.chance(0.3) + text))
            self.helpers.append(name)
        else:
            self.library.append(defined(text.replace(f"{library}.", "")))
            self.helpers.append(f"{library}.{name}")
        return self.helpers[-1]

    def _steps(self):
        """The last two calls follow no change."""
        names = [x for x in (*(x.outside for x in self.roots), *self.helpers) if x.isidentifier()]
        lines = [f"global {', '.join(names)}"] * bool(names) + ["yield p"]
        for _ in range(self.random.randint(1, 3) if self.roots else 0):
            root = self.random.choice(self.roots)
            lines += [self.change(root, root.outside), "yield p"]
        if self.helpers and self.chance(0.2):
            lines += [
                f"{self.random.choice(self.helpers)} = lambda x, p: {self.number()}",
                "yield p",
            ]
        return "def steps():\n" + indent("\n".join([*lines, "yield p", "yield p"]), "    ")

    def __str__(self):
        body = "\n".join(["k = 0.0", *self.body, "return np.sum(k * ONES * x * x)"])
        function = re.sub(r"( *)BODY", lambda at: indent(body, at[1]), self.form.text)
        passed = [] if any(x.inside == "p" for x in self.roots) else ["p = None"]
        main = "\n".join([*passed, *self.main, function.replace("OWN", self.own), self._steps()])
        library = "\n".join(self.library)
        imports, defined = _needed_by(f"{library}\n{main}")
        library = "\n".join([*defined.values(), library])
        imported = ", ".join(filter(_words(main).__contains__, defined))
        header = f"import {self.library_name}\nfrom {self.library_name} import {imported}\n"
        files = [(self.library_name, library), ("main", header + main)]
        return "".join(self._file(name, text, imports) for name, text in files)

    def _file(self, name, text, imports):
        folder = self.random.choice(["project", "site-packages"])
        (remark,) = self.random.choices(["", f" ({NO_SOURCE})", f" ({EDITED})"], [8, 1, 1])
        lines = [line for bound, line in imports.items() if bound in _words(text)]
        return "\n".join([f"# {folder}/{name}.py{remark}", *lines, text, ""])


def _path(name, reads):
    for read in reads:
        name = read.replace("IT", name)
    return name


def _words(text):
    return set(re.findall(r"\w+", text))


@cache
def _definitions():
    """The text of each import and of each definition, by the name that it binds."""
    source = Path(__file__).with_name("definitions.py").read_text("utf-8")
    imports, defined = {}, {}
    for node in ast.parse(source).body[1:]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                node.names = [alias]
                imports[alias.asname or alias.name] = ast.unparse(node)
        else:
            text = ast.unparse(node).replace("\n\n", "\n")
            name = getattr(node, "name", None) or re.match(r"\w+", text)[0]
            defined[name] = f"{defined[name]}\n{text}" if name in defined else text
    return imports, defined


def _needed_by(text):
    """All the imports, and the definitions that the text uses, directly or through others."""
    imports, defined = _definitions()
    words = _words(text)
    for name in reversed(defined):
        if name in words:
            words |= _words(defined[name])
    return imports, {name: text for name, text in defined.items() if name in words}
