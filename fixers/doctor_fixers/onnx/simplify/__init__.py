"""Exact rewrites that `build.make` applies to every node. They also put operands in one normal form."""
