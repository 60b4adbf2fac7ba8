"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FAKE_CAMERA = "--use-fake-device-for-media-stream"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 700}


@contextmanager
def chromium(*flags, **context):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium: apt install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=[*OFFLINE, FAKE_CAMERA, *flags])
        yield launched.new_context(**context)
