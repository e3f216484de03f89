"""Rewrites branches and loops, so that `tangens.statements` can run them on traced values."""

import ast

from tangens.frontend.flow.expressions import Expressions
from tangens.frontend.flow.liveness import NONE, Variables
from tangens.frontend.flow.statements import Statements
from tangens.frontend.rewriting import Reads
from tangens.frontend.source import Definition


class Flow(Reads):
    """Adds control flow to the rewriting for reads. A function that has none is left as that is."""

    def rewrite(self, definition: Definition) -> None:
        super().rewrite(definition)
        variables = Variables(definition)
        if not variables.has_flow or variables.are_exposed:
            return
        if isinstance(definition, ast.Lambda):
            definition.body = Expressions(NONE).visit(definition.body)
            return
        body, unsure = definition.body, NONE
        if variables.allows_statements:
            unsure = variables.maybe_unbound(body)
            body = Statements(variables).function(body)
        definition.body = Expressions(unsure).visit(ast.Module(body, [])).body
