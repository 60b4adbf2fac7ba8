"""predict.py: the source of the modules that `Predictor` runs, joined into one file, less what it never uses."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

# Each comes after those whose names it needs while it loads. They share one namespace.
_MODULES = (
    "robustc.errors",
    "robustc.migrate",
    "robustc.preprocessing",
    "robustc.data.colour",
    "robustc.data.images",
    "robustc_export.description",
    "robustc_export.runtime",
    "robustc_export.answers",
    "robustc_export.bundle.command",
    "robustc.data.sources.files",
)
_START = '''"""Labels images, with a line of JSON for each.

    pip install -r requirements.txt
    python predict.py photo.jpg more_photos/

From Python: `label_images(Student(), ["photo.jpg"])`. This is robustc's own code, under the MIT licence, and it
prepares each image exactly as the model was tested.
"""

from __future__ import annotations

'''
_END = 'if __name__ == "__main__":\n    sys.exit(main())\n'


def predict_script() -> str:
    imports, bodies = set(), []
    for module in _MODULES:
        spec = find_spec(module)
        assert spec and spec.origin
        source = Path(spec.origin).read_text("utf-8")
        found = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in found:
            start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            imports |= {f"{start}import {ast.unparse(name)}\n" for name in node.names if "robustc" not in start}
        bodies.append("".join(source.splitlines(keepends=True)[found[-1].end_lineno :]))
    script = "\n\n".join([_START + "".join(sorted(imports)), *bodies, _END])
    while unused := _unused_lines(script):
        script = "".join(line for number, line in enumerate(script.splitlines(True), 1) if number not in unused)
    return re.sub(r"\n{3,}(?= )", "\n\n", re.sub(r"\n{4,}", "\n\n\n", script))


def _unused_lines(script: str) -> set[int]:
    """Of the imports, constants, functions, classes and methods that nothing names."""
    tree, text = ast.parse(script), script.splitlines()
    loads = [node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Load)]
    used = {"annotations", *(getattr(node, "id", None) or getattr(node, "attr", None) for node in loads)}
    members = [each for node in tree.body if isinstance(node, ast.ClassDef) for each in node.body]
    lines: set[int] = set()
    for node in [*tree.body, *(each for each in members if isinstance(each, ast.FunctionDef))]:
        if (names := _defined_by(node)) and not any(name in used or name.startswith("__") for name in names):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            while text[first - 2].startswith("#"):
                first -= 1
            lines.update(range(first, (node.end_lineno or first) + 1))
    return lines


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [each.asname or each.name for each in node.names]
    targets = node.targets if isinstance(node, ast.Assign) else []
    return [each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
