"""Changing a recipe's keys from outside it: `--set train.epochs=2`."""

import copy
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from robustc.errors import InputError
from robustc.norms import DEFAULT_NORM
from robustc.recipe.method_names import options_if_known
from robustc.recipe.robust_weights import robust_weights_if_known
from robustc.recipe.schema import FOREIGN, HUB, ONNX, TIMM_EQUIVALENTS, TIMM_WEIGHTS, norm_name
from robustc.recipe.text import MAX_DEPTH, parse_yaml
from robustc.recipe.values import bare

Overrides = Mapping[str, Any] | Iterable[str]
Change = tuple[str, Any]

_ROLES = ("student", "teacher")
_SET_BY_WEIGHTS = ("width", "stem_stride", "patch_size", "mean", "std")
_TEACHER_KINDS = ("recipe", "run", "arch")
PATH_KEYS = (
    *(("data", key) for key in ("source", "extra", "unlabelled", "strangers")),
    *(("teacher", key) for key in ("recipe", "run", "weights")),
    ("student", "weights"),
)
# Paths, prose and patterns are taken as typed: YAML would cut `photos #2` short.
_VERBATIM = (*(key for _, key in PATH_KEYS), "description", "group", "image_column", "label_column")


def read_overrides(overrides: Overrides | None) -> list[Change]:
    """Accept `key=value` strings, or a mapping with dotted or nested keys."""
    if isinstance(overrides, Mapping):
        return _flatten(overrides)
    return [_parse(item) for item in ([overrides] if isinstance(overrides, str) else overrides or ())]


def _flatten(keys: Mapping[str, Any], prefix: str = "") -> list[Change]:
    changes: list[Change] = []
    for key, value in keys.items():
        if isinstance(value, Mapping):
            changes += _flatten(value, f"{prefix}{key}.")
        else:
            changes.append((f"{prefix}{key}", os.fspath(value) if isinstance(value, os.PathLike) else value))
    return changes


def _parse(item: str) -> Change:
    key, equals, text = (part.strip() for part in item.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set takes KEY=VALUE, like train.epochs=2, not '{item}'.")
    if key.rpartition(".")[2] in _VERBATIM and text != "null" and not text.startswith(("'", '"')):
        return key, text
    return key, parse_yaml(text, f"--set {key}")


def apply_overrides(keys: dict[str, Any], changes: list[Change]) -> dict[str, Any]:
    keys = copy.deepcopy(keys)
    changes = [*_make_way_for_robust_weights(keys, dict(changes)), *changes]
    if _is_onnx(dict(changes).get("teacher.weights")):
        changes.insert(0, ("teacher.arch", ONNX))
    _drop_what_is_replaced(keys, dict(changes))
    for dotted, value in changes:
        *sections, last = dotted.split(".")
        if len(sections) > MAX_DEPTH:
            raise InputError(f"The key '{dotted[:40]}...' is over {MAX_DEPTH} levels deep.")
        place = keys
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[last] = value
    for role in _ROLES:
        network = keys.get(role)
        named = isinstance(network, dict) and robust_weights_if_known(network.get("weights"))
        if named and not any(keys[role].get(kind) for kind in _TEACHER_KINDS):
            keys[role] = keys[role] | {"arch": named.arch}
    if isinstance(teacher := keys.get("teacher"), dict):
        for file in filter(_is_onnx, (teacher.get("weights"), teacher.get("arch"))):
            teacher |= {"arch": ONNX, "weights": file}
    return keys


def _is_onnx(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(".onnx")


def _make_way_for_robust_weights(keys: dict[str, Any], changes: dict[str, Any]) -> list[Change]:
    """Their name says what the network is. Drops the file's word on that, and returns the changes that they imply."""
    implied: list[Change] = []
    for role in _ROLES:
        if named := robust_weights_if_known(changes.get(f"{role}.weights")):
            if isinstance(keys.get(role), dict):
                keys[role] = {key: value for key, value in keys[role].items() if key not in _SET_BY_WEIGHTS}
            if not any(changes.get(f"{role}.{kind}") for kind in _TEACHER_KINDS):
                implied.append((f"{role}.arch", named.arch))
    return implied


def _switch_network(student: dict[str, Any], arch: str) -> None:
    foreign, was_of_hub = arch.startswith(FOREIGN), str(student.get("arch")).lower().startswith(HUB)
    for key in ("width", "stem_stride") if foreign else ("patch_size",):
        student.pop(key, None)
    weights = student.get("weights")
    if str(weights).startswith(HUB) or (was_of_hub and weights is None):  # still pretrained, where it can be
        student["weights"] = TIMM_WEIGHTS if foreign or (was_of_hub and bare(arch) in TIMM_EQUIVALENTS) else None


def _drop_what_is_replaced(keys: dict[str, Any], changes: dict[str, Any]) -> None:
    """Naming another teacher, method, attack, norm or network drops the file's settings that suit only the old one."""
    teacher, attack, student = keys.get("teacher"), keys.get("attack"), keys.get("student")
    new_arch = changes.get("student.arch")
    if new_arch and isinstance(student, dict) and bare(str(student.get("arch"))) != bare(str(new_arch)):
        _switch_network(student, str(new_arch).strip().lower())
    for kind in _TEACHER_KINDS:
        new = changes.get(f"teacher.{kind}")
        if new is not None and isinstance(teacher, dict) and teacher.get(kind) != new:
            keys["teacher"] = {
                key: teacher[key] for key in ("ask", "views", *["adapt"] * (kind == "arch")) if key in teacher
            }
    method, new_method = keys.get("method"), changes.get("method.name")
    old_options = options_if_known(method.get("name")) if new_method and isinstance(method, dict) else None
    if old_options and old_options != options_if_known(new_method):
        keys["method"] = {}
    new_attack = changes.get("attack.name")
    if new_attack and isinstance(attack, dict) and bare(str(attack.get("name", "pgd"))) != bare(str(new_attack)):
        keys["attack"] = {key: value for key, value in attack.items() if key not in ("steps", "step_size")}
    threat, new_norm = keys.get("threat"), changes.get("threat.norm")
    with suppress(ValueError):  # the schema reports a bad name
        if new_norm and isinstance(threat, dict) and norm_name(threat.get("norm", DEFAULT_NORM)) != norm_name(new_norm):
            threat.pop("eps", None)
            if isinstance(attack, dict):
                keys["attack"].pop("step_size", None)
