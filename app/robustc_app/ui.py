"""The page's layout, and the API.

The controls are one plain form, which `page.js` sends whole after every change. Gradio's own would each take a trip to
the server to set another, and such trips can overtake one another. Its image box would drop the photo whenever the
visitor chose another way to give one, so `photos.js` does that too.
"""

import html
import inspect
from pathlib import Path
from typing import Any

import gradio as gr

from robustc.errors import InputError
from robustc_app import views
from robustc_app.service import Demo
from robustc_app.settings import CORRUPTION, PATCH, Settings, read_settings, trained_budget

_MOST_WAITING = 64
_UPLOAD_SECONDS = 3600


def build_page(demo: Demo, folder: Path, key: str = "") -> gr.Blocks:
    """`folder` is the only one whose files are served or read. `key` admits the page to its route."""
    example = demo.worked_example()
    with gr.Blocks(
        title="robustc", analytics_enabled=False, delete_cache=(_UPLOAD_SECONDS,) * 2, fill_width=True
    ) as page:
        gr.HTML(views.heading(demo), elem_id="heading")
        with gr.Row():
            with gr.Column(scale=3, min_width=300):
                gr.HTML(views.stage(demo, example), elem_classes="rc", js_on_load=None)
            with gr.Column(scale=1, min_width=300):
                gr.HTML(views.controls(demo, example, key), elem_classes="rc", js_on_load=None)
        _add_api(demo, folder)
    return page.queue(max_size=_MOST_WAITING, api_open=False)


def _add_api(demo: Demo, folder: Path) -> None:
    """An endpoint's arguments are fixed once released: a client over plain HTTP must send every one, in order."""
    manifest = demo.manifest
    usual: dict[str, Any] = {"attack": "PGD", "norm": manifest.threat.norm, "budget": trained_budget(manifest)}
    usual |= {"steps": 20, "target": "", "seed": 0, "label": ""}
    usual |= {name: getattr(Settings, name) for name in ("patch_percent", "corruption", "severity")}

    def answer(image: Any, **given: Any) -> dict[str, Any]:
        try:
            pixels = demo.read(image and image.get("path"), folder)
            return demo.attack(pixels, read_settings(manifest, **usual | given))
        except InputError as error:
            raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from None

    def attack(
        image: Any, attack: Any, norm: Any, budget: Any, steps: Any, target: Any, seed: Any, label: Any
    ) -> dict[str, Any]:
        """Attack each model. The budget is in levels of 1/255; pictures come back as PNG data URIs."""
        return answer(
            image, attack=attack, norm=norm, budget=budget, steps=steps, target=target, seed=seed, label=label
        )

    def patch(image: Any, patch_percent: Any, steps: Any, target: Any, seed: Any, label: Any) -> dict[str, Any]:
        """Attack each model with a square patch over that share of the image."""
        return answer(
            image, attack=PATCH, patch_percent=patch_percent, steps=steps, target=target, seed=seed, label=label
        )

    def corrupt(image: Any, corruption: Any, severity: Any, seed: Any, label: Any) -> dict[str, Any]:
        """Show each model the image with noise, blur or the like, at a severity from 1 to 5."""
        return answer(image, attack=CORRUPTION, corruption=corruption, severity=severity, seed=seed, label=label)

    for endpoint in (attack, patch, corrupt):
        inputs: list[Any] = [gr.Image(type="filepath", visible=False)]
        for name in list(inspect.signature(endpoint).parameters)[1:]:
            inputs.append((gr.Textbox if isinstance(usual[name], str) else gr.Number)(usual[name], visible=False))
        # Gradio's own reading of images is bypassed: ours has a pixel limit, and is the one that training used.
        gr.Button(visible=False).click(endpoint, inputs, gr.JSON(visible=False), preprocess=False)
