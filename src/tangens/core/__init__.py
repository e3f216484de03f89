"""Types, the graph, primitives and the interpreters that everything else is built on."""
