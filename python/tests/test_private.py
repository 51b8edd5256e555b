"""The names that torch does not promise to keep stay in one module."""

import ast
import re
from pathlib import Path

import gatherfuse

PRIVATE = re.compile(r"(torch|forward_ad|Tensor)(\.\w+)*\._(?!_)")


def dotted_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            yield from (".".join(filter(None, (getattr(node, "module", None), alias.name))) for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_no_other_module_uses_one():
    files = Path(gatherfuse.__file__).parent.rglob("*.py")
    users = {file.name for file in files if any(map(PRIVATE.match, dotted_names(file)))}
    assert users == {"_private.py"}
