"""The real server, through its API."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from robustc_app.settings import Settings

pytestmark = pytest.mark.slow


def saved(demo, row):
    Image.fromarray(demo.gallery.images[row][..., 0]).save(f"{row}.png")
    return f"{row}.png"


def client_of(url, **options):
    return Client(url, verbose=False, analytics_enabled=False, **options)


def test_eight_clients_at_once_each_get_their_own_answer(url, demo):
    def ask(number):
        file = handle_file(saved(demo, number))
        return client_of(url).predict(file, budget=10 + number, steps=5, seed=number, api_name="/attack")

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    for number, answer in enumerate(answers):
        settings = Settings("PGD", "linf", 10 + number, 5, None, number, None)
        assert answer == demo.attack(demo.gallery.images[number], settings)


def test_each_bad_request_gets_a_short_message_and_the_next_one_works(url, demo):
    Path("notes.png").write_text("not a picture")
    Image.new("1", (10_000, 10_000)).save("huge.png")
    client, good = client_of(url), handle_file(saved(demo, 0))
    for image, keys, message in (
        (None, {}, "Pick an image"),
        (handle_file("notes.png"), {}, "not an image"),
        (handle_file("huge.png"), {}, "megapixels"),
        (good, {"budget": 1e6}, "from 0 to 255"),
        (good, {"steps": -3}, "from 1 to 200"),
        (good, {"target": "Cat"}, "not a class"),
    ):
        with pytest.raises(AppError, match=message) as error:
            client.predict(image, api_name="/attack", **keys)
        assert len(str(error.value)) < 200
        assert len(client.predict(good, steps=1, api_name="/attack")["models"]) == 3


def test_the_runs_files_are_not_served(url, demo_run):
    for file in (demo_run / "student.safetensors", demo_run / "manifest.json", "run/manifest.json"):
        with pytest.raises(HTTPError, match="403"):
            urlopen(f"{url}/gradio_api/file={file}")


def test_behind_a_proxy_it_serves_a_password_keeps_others_out_and_a_hangup_removes_uploads(
    serving, demo_run, demo, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    environment = {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": "", "TMPDIR": str(tmp_path)}
    with serving(
        demo_run, "--password", "sésame", stop=getattr(signal, "SIGHUP", signal.SIGTERM), **environment
    ) as url:
        with pytest.raises(ValueError, match=r"credentials|login"):
            client_of(url, auth=("me", "guess"))
        with pytest.raises(HTTPError, match="403"):
            urlopen(f"{url}/robustc/view?view=Report")
        assert b'name=\\"key' not in urlopen(url).read()
        client = client_of(url, auth=("me", "sésame"))
        assert client.predict(handle_file(saved(demo, 0)), api_name="/attack")["models"]
        assert not client.config.get("run_history") and list(tmp_path.glob("robustc-demo-*/**/0.png"))
    assert not list(tmp_path.glob("robustc-demo-*"))


def test_patches_and_corruptions_have_endpoints_of_their_own(url, demo):
    client, image, usual = client_of(url), handle_file(saved(demo, 0)), demo.usual_settings()
    for name, keys, attack in (("/patch", {"patch_percent": 9}, "Patch"), ("/corrupt", {"severity": 5}, "Corruption")):
        expected = demo.attack(demo.gallery.images[0], replace(usual, attack=attack, **keys))
        assert client.predict(image, api_name=name, **keys) == expected
