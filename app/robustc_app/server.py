"""`robustc demo`: serve the page, privately unless told otherwise."""

import errno
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from robustc.console import say, warn
from robustc.devices import read_device
from robustc.errors import InputError
from robustc.kinds import card_of
from robustc.models.stated import Stated
from robustc.runs import open_run

LOCAL = "127.0.0.1"
_USUAL_PORTS = range(7860, 7880)
_MACS_WORTH_SHARING = 1e8  # below this, on one image, threads spend longer waiting for each other than working
_MOST_UPLOAD = "64mb"


def serve(
    run: str | None,
    compare: Sequence[str],
    stated: Stated,
    host: str,
    port: int | None,
    password: str | None,
    device: str,
) -> None:
    if not find_spec("gradio"):
        raise InputError("The demo needs Gradio. In robustc's folder run: pip install '.[demo]'")
    read_device(device)  # these refuse before torch and Gradio are imported
    for name in compare:
        card_of(name)
    path, port = open_run(run).path, _free_port(host, port)
    if host not in (LOCAL, "localhost", "::1") and not password:
        warn(f"Anyone who can reach {host} can use the demo. Add --password to stop that.")

    with tempfile.TemporaryDirectory(prefix="robustc-demo-") as name:
        folder = Path(name).resolve()
        # Gradio serves its whole temporary folder, which by default it shares with other programs.
        os.environ |= {"GRADIO_TEMP_DIR": str(folder), "GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_ALLOWED_PATHS": ""}
        os.environ["GRADIO_RUN_HISTORY"] = "False"  # it would keep visitors' images in their browsers
        import gradio as gr
        import torch

        from robustc_app.route import view_route
        from robustc_app.service import Demo
        from robustc_app.ui import build_page

        demo = Demo(path, compare, device, stated)
        if max(model.macs for model in demo.models) < _MACS_WORTH_SHARING:
            torch.set_num_threads(1)
        page = build_page(demo, folder, key := secrets.token_urlsafe())
        os.environ["no_proxy"] = "*"  # Gradio calls itself as it starts, and nothing is downloaded from here on
        address = f"[{host}]" if ":" in host else host
        script = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("page.js", "photos.js"))
        page.launch(
            server_name=address,
            server_port=port,
            auth=(lambda _, given: secrets.compare_digest(given.encode(), password.encode())) if password else None,
            auth_message="Any user name will do.",
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
            css_paths=Path(__file__).with_name("page.css"),
            head=f"<script>(() => {{{script}}})();</script>",
            app_kwargs={"routes": [view_route(demo, folder, key)]},
            max_file_size=_MOST_UPLOAD,
            state_session_capacity=200,
            footer_links=["api"],
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            prevent_thread_lock=True,
            quiet=True,
        )
        try:
            say(f"The demo is at http://{address}:{port}. Stop it with Ctrl-C.")
            threading.Event().wait()
        finally:
            page.close(verbose=False)


def _free_port(host: str, wanted: int | None) -> int:
    for port in [wanted] if wanted else _USUAL_PORTS:
        try:
            with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET):
                return port
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot serve on {host}, port {port} ({error.strerror}). Choose another --host or --port."
                ) from None
    raise InputError(f"Port {port} is busy: another program is using it. Choose another with --port.")
