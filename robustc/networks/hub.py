"""From a recipe's `weights` to a file on this machine, fetched from the Hugging Face hub if need be."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from robustc.console import say
from robustc.errors import InputError, first_line
from robustc.files import cache_folder
from robustc.recipe.robust_weights import ROBUST, misfit, robust_weights
from robustc.recipe.schema import HUB, OWN_WEIGHTS, TIMM_EQUIVALENTS, TIMM_WEIGHTS
from robustc.runs import Run, open_run

OWN_START = Path(__file__).with_name("mobilenetv2_start.safetensors")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
CARD = "README.md"  # which states the licence
_SETTINGS = ("config.json", "preprocessor_config.json")


def weights_file(location: str, arch: str) -> Path:
    if location == OWN_WEIGHTS:
        return OWN_START
    if location == TIMM_WEIGHTS:
        return _download(arch.removeprefix(HUB) if arch.startswith(HUB) else timm_entry(arch))
    if location.startswith(ROBUST):
        if problem := misfit(location, arch):
            raise InputError(problem)
        return _download(robust_weights(location).hub_file)
    if location.startswith(HUB):
        return _download(location.removeprefix(HUB))
    path = Path(location)
    if not path.is_dir():
        return path
    if Run(path).started:
        return open_run(path).weights_file
    if found := next((path / name for name in _WEIGHTS if (path / name).is_file()), None):
        return found
    raise InputError(f"{path} is not a run, and holds no {' or '.join(_WEIGHTS)}. Give the file of weights itself.")


def timm_entry(arch: str) -> str:
    from robustc.networks.timm_adapter import timm_config

    name = arch.removeprefix("timm/") if arch.startswith("timm/") else TIMM_EQUIVALENTS.get(arch)
    entry = name and timm_config(name).hf_hub_id
    if not entry:
        raise InputError(f"timm has no hub weights for {arch}. Set weights to null, or give a file or hf:OWNER/NAME.")
    return entry


def config_folder(arch: str) -> Path:
    """Holds the JSON files of an `hf:` arch."""
    entry = arch.removeprefix(HUB)
    with _repository(entry) as fetch:
        config = fetch(_SETTINGS[0], True)
        if not entry.startswith("timm/"):
            fetch(_SETTINGS[1], False)
    if config is None:
        raise InputError(f"{arch} has no config.json to say what network it is. Give another arch, and it as weights.")
    return config.parent


def _download(entry: str) -> Path:
    """`entry` is OWNER/NAME[/FILE][@REVISION]."""
    say(f"Weights: {HUB}{entry}")
    file = _parts(entry)[1]
    with _repository(entry) as fetch:
        if file:
            found = fetch(file, True)
            if found and found.name in _WEIGHTS:  # then the settings beside it are its own
                for name in _SETTINGS:
                    fetch(file.removesuffix(found.name) + name, False)
        else:
            fetch(_SETTINGS[0], True)
            found = fetch(_WEIGHTS[0], False) or fetch(_WEIGHTS[1], True)
            if not entry.startswith("timm/"):
                fetch(_SETTINGS[1], False)
        fetch(CARD, False)
    if found is None:
        problem = "is no file of that repository" if file else f"has no {' or '.join(_WEIGHTS)}"
        raise InputError(f"{HUB}{entry} {problem}. Name its file of weights, as hf:OWNER/NAME/FILE.")
    return found


def _parts(entry: str) -> tuple[str, str, str | None]:
    """The repository, the file in it if one is named, and the revision."""
    path, _, revision = entry.partition("@")
    names = path.split("/")
    return "/".join(names[:2]), "/".join(names[2:]), revision or None


@contextmanager
def _repository(entry: str) -> Iterator[Callable[[str, bool], Path | None]]:
    """No code is ever fetched. The hub's client falls back on its cache when offline."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

    repository, file, revision = _parts(entry)

    def fetch(name: str, needed: bool) -> Path | None:
        try:
            return Path(hf_hub_download(repository, name, revision=revision, cache_dir=cache_folder("hub")))
        except EntryNotFoundError as error:
            # Settings may be done without only if the hub is known to have none, or the model would be run wrongly.
            unknown = try_to_load_from_cache(repository, name, cache_folder("hub"), revision) is None
            if isinstance(error, LocalEntryNotFoundError) and (needed or (unknown and name.endswith(_SETTINGS))):
                raise  # the hub was not reached
            return None

    try:
        yield fetch
    except GatedRepoError:
        raise InputError(
            f"{HUB}{repository} is gated. Accept its terms on its page at the Hugging Face hub, and run: hf auth login"
        ) from None
    except Exception as error:  # its own errors and its HTTP library's share no narrower base
        raise InputError(
            f"{HUB}{entry} could not be fetched ({first_line(error)}). Check the name and the network, "
            f"or download it elsewhere and set weights to its {'path' if file else 'folder'}."
        ) from None
