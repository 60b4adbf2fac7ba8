"""Filling the bundle's folder. Any other file that the user keeps in it stays."""

import base64
import gzip
from pathlib import Path

import jinja2

from robustc.console import warn
from robustc.errors import InputError
from robustc.files import write_bytes, write_text
from robustc.manifest import Manifest
from robustc.models.origins import origins_of
from robustc.report.model_card import write_card
from robustc.report.records import Report
from robustc.runs import Run
from robustc_export.bundle.command import MODELS
from robustc_export.bundle.script import predict_script
from robustc_export.bundle.web_runtime import web_runtime
from robustc_export.description import Description, label_lines
from robustc_export.targets import target_of

_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.22\npillow>=11.3\n"


def write_bundle(run: Run, manifest: Manifest, passed: list[str]) -> Path | None:
    """Of those files in the export folder that have the `manifest`'s weights and threshold."""
    folder, files = run.export_folder / "bundle", {}
    threshold = manifest.abstention and manifest.abstention.threshold
    for path in (run.export_folder / name for name in passed):
        about = Description.read(target_of(path).describe(path).metadata, path)
        if (about.metadata.get("weights_sha256"), about.threshold) == (manifest.weights_sha256, threshold):
            files[path] = about
        else:
            warn(f"The bundle leaves out the earlier {path.name}, which has other weights or another threshold.")
    model = next((path for name in MODELS for path in files if path.name == name), None)
    if model is None:
        warn("No ONNX file passed the gate, so no bundle is written.")
        return None
    for earlier in folder.glob("student.*"):
        earlier.unlink()
    for part in (part for path in files for part in target_of(path).parts(path)):
        write_bytes(folder / part.name, part.read_bytes())
    write_bytes(folder / "labels.txt", label_lines(manifest.classes))
    write_text(folder / "predict.py", predict_script())
    write_text(folder / "requirements.txt", _REQUIREMENTS)
    write_text(folder / "index.html", _page(run.path.name, model, files[model]))
    _add_card(run, folder / run.card_file.name)
    return folder


def _page(title: str, model: Path, about: Description) -> str:
    """All is inside it, since a browser lets a page that was opened from a disk load no other file."""
    contents = zip(("script", "wasm", "model"), [*web_runtime(), model.read_bytes()], strict=True)
    packed = {name: base64.b64encode(gzip.compress(content, 6, mtime=0)).decode() for name, content in contents}
    shown = {"classes": about.classes, "threshold": about.threshold, **about.preprocessing._asdict()}
    pages = jinja2.Environment(loader=jinja2.PackageLoader("robustc_export.bundle", "."), autoescape=True)
    page = pages.get_template("index.html").render(title=title, file=model.name, about=shown, packed=packed)
    return page.encode(errors="replace").decode()  # a folder's name need not be valid Unicode


def _add_card(run: Run, copy: Path) -> None:
    try:
        write_card(run.card_file, Report.read(run.report_file), run, origins_of(run))
    except InputError:
        warn("The bundle has no model card, since the run has no report. Run 'robustc evaluate', and export again.")
    else:
        write_bytes(copy, run.card_file.read_bytes())
