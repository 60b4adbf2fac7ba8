"""Where a model's weights came from, and under what licence. Only what is on this machine is read."""

from contextlib import suppress
from pathlib import Path

import yaml

from robustc.errors import InputError
from robustc.files import cache_folder
from robustc.networks.hub import CARD, timm_entry
from robustc.recipe.load import read_keys
from robustc.recipe.robust_weights import robust_weights_if_known
from robustc.recipe.schema import HUB, OWN_WEIGHTS, TIMM_WEIGHTS
from robustc.report.records import Origin
from robustc.runs import Run


def licence_of(arch: str, location: str) -> str | None:
    """As the publisher's model card states it."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.repocard import metadata_load

    if location == OWN_WEIGHTS:
        return "apache-2.0"  # as are the networks that it learned from
    if robust := robust_weights_if_known(location):
        return robust.release.licence
    card: object = Path(location) / CARD
    if (name := _published_as(arch, location)).startswith(HUB):
        path, _, revision = name.removeprefix(HUB).partition("@")
        card = try_to_load_from_cache("/".join(path.split("/")[:2]), CARD, cache_folder("hub"), revision or None)
    with suppress(OSError, ValueError, yaml.YAMLError):
        if isinstance(card, str | Path) and (stated := (metadata_load(card) or {}).get("license")):
            return str(stated)
    return None


def origins_of(run: Run) -> list[Origin]:
    manifest, keys = run.manifest(), {}
    with suppress(OSError, InputError):
        keys = read_keys(run.recipe_file)
    student, teacher, origins = keys.get("student") or {}, keys.get("teacher") or {}, []
    if manifest.model.started_from:
        origins.append(
            _origin("Starting weights", manifest.model.arch, student.get("weights"), manifest.model.started_from)
        )
    if record := manifest.teacher:
        trained = Run(Path(record.weights).parent)
        location = teacher.get("weights") or f"{record.model.arch}, trained with robustc"
        origins.append(_origin("Teacher", record.model.arch, location, record.weights_sha256))
        if not teacher.get("weights") and trained.is_run:
            origins += [
                each.model_copy(update={"role": f"Teacher's {each.role.lower()}"}) for each in origins_of(trained)
            ]
    return origins


def _origin(role: str, arch: str, location: str | None, sha256: str | None) -> Origin:
    if location is None:
        return Origin(role=role, name="not recorded", sha256=sha256)
    name = Path(location).name if Path(location).is_absolute() else _published_as(arch, location)
    return Origin(role=role, name=name, licence=licence_of(arch, location), sha256=sha256)


def _published_as(arch: str, location: str) -> str:
    if location != TIMM_WEIGHTS:
        return location
    return arch if arch.startswith(HUB) else HUB + timm_entry(arch)
