"""YAML text to plain dictionaries, lists and strings.

Scalars stay text until the schema reads them, since only it knows their type. That avoids YAML's guesses:
`5e-4` as a string, `010` as 8, a folder called `no` or `2024-01-01` as something else.
"""

from typing import Any

import yaml

from robustc.errors import InputError

MAX_BYTES = 100_000
MAX_VALUES = 5_000
MAX_DEPTH = 20
_STANDARD_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"}


def check_size(size: int, origin: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{origin} is over {MAX_BYTES // 1000} kB, which is too large for a recipe.")


def parse_yaml(text: str, origin: str) -> Any:
    check_size(len(text), origin)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{origin}{where} is not valid YAML: {error.problem}. {_cure(error)}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not text. Give a YAML file.") from None
    except RecursionError:
        raise InputError(f"{origin} is nested over {MAX_DEPTH} levels deep.") from None
    return None if root is None else _Reader(origin).read(root, depth=0)


def _cure(error: yaml.MarkedYAMLError) -> str:
    if "\\t" in str(error.problem):
        return "Indent with spaces, not tabs."
    if "`" in str(error.problem):
        return "Remove the ``` lines that came with it."
    if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        return "It holds no-break spaces, as text copied from a web page does. Retype them as spaces."
    return "Check its indentation and quotes."


class _Reader:
    """Walks YAML nodes. It counts values as aliases expand, so a small file cannot grow without bound."""

    def __init__(self, origin: str) -> None:
        self.origin, self.values = origin, 0

    def refuse(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.origin}, line {node.start_mark.line + 1}: {problem}")

    def read(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise self.refuse(node, f"a recipe holds at most {MAX_VALUES} values, {MAX_DEPTH} levels deep.")
        tag = node.tag.removeprefix(_STANDARD_TAG)
        if tag not in _PLAIN_TAGS:
            raise self.refuse(node, f"a recipe holds plain values only. Remove the tag '{tag}'.")
        if isinstance(node, yaml.MappingNode):
            return self.read_mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        return None if tag == "null" or (node.value == "None" and not getattr(node, "style", None)) else node.value

    def read_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.refuse(key_node, "a key must be a plain word.")
            key, value = key_node.value.strip(), self.read(value_node, depth + 1)
            if key in own:
                raise self.refuse(key_node, f"'{key}' is given twice. Keep one.")
            if key != "<<":
                own[key] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self.refuse(key_node, "'<<' merges only keys with values.")
                merged = part | merged
        return merged | own
