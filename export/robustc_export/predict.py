"""`robustc predict`: label files and folders with a run or an exported file."""

import os
from pathlib import Path
from typing import Any

from robustc.console import warn
from robustc.data.sources.files import images_under
from robustc.errors import InputError
from robustc_export.predictor import label_images, listed
from robustc_export.runtime import Runtime
from robustc_export.targets import open_file


def predict_files(model: str | os.PathLike[str], inputs: Any, device: str) -> list[dict[str, Any]]:
    paths: list[Any] = []
    for image in listed(inputs):
        if not isinstance(image, str | os.PathLike):
            paths.append(image)
            continue
        if not (path := Path(image).expanduser()).exists():
            raise InputError(f"{path} was not found. Give image files or folders.")
        found = images_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no images. Give a folder with JPEG, PNG or other image files.")
        paths += found

    location = Path(model).expanduser()
    runtime: Runtime
    if location.is_dir():
        from robustc.runs import open_run
        from robustc_export.eager import TorchRuntime

        runtime = TorchRuntime(open_run(location), device)
    else:
        runtime = open_file(location, device)
    if warning := runtime.description.failed_gate:
        warn(warning)
    return label_images(runtime, paths)
