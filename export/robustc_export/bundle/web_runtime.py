"""ONNX Runtime Web, for a bundle's page. It is fetched once, and used only if its hashes are the ones here."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from robustc.console import working
from robustc.errors import InputError, first_line
from robustc.files import cache_folder, write_bytes

PACKAGE = "onnxruntime-web@1.31.1"
_SHA256 = {
    "ort.wasm.bundle.min.mjs": "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    "ort-wasm-simd-threaded.wasm": "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
_CDN = f"https://cdn.jsdelivr.net/npm/{PACKAGE}/dist"
_MOST_SECONDS = 300


def web_runtime() -> list[bytes]:
    """Its script and its WebAssembly."""
    folder = cache_folder(PACKAGE)
    files = {name: (folder / name).read_bytes() for name in _SHA256 if (folder / name).is_file()}
    if not _genuine(files):
        try:
            with working("Fetching ONNX Runtime Web"):
                files = _by_npm(npm) if (npm := shutil.which("npm")) else _from_the_cdn()  # npm knows of any mirror
            if not _genuine(files):
                raise ValueError("what came has other hashes")
        except (OSError, ValueError, KeyError, HTTPException, tarfile.TarError, subprocess.SubprocessError) as error:
            raise InputError(
                f"The bundle's page needs {PACKAGE}, which could not be fetched ({first_line(error)}). "
                f"Go online, or copy {' and '.join(_SHA256)} from that package's dist folder into {folder}"
            ) from None
        for name, content in files.items():
            write_bytes(folder / name, content)
    return list(files.values())


def _genuine(files: dict[str, bytes]) -> bool:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()} == _SHA256


def _by_npm(npm: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        command = [npm, "pack", PACKAGE, "--prefer-offline", "--ignore-scripts", "--no-update-notifier"]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS)
        if not (packed := list(Path(folder).glob("*.tgz"))):
            raise OSError(done.stderr.decode(errors="replace"))
        with tarfile.open(packed[0]) as archive:
            return {name: file.read() for name in _SHA256 if (file := archive.extractfile(f"package/dist/{name}"))}


def _from_the_cdn() -> dict[str, bytes]:
    files = {}
    for name in _SHA256:
        with urlopen(f"{_CDN}/{name}", timeout=30) as response:
            files[name] = response.read()
    return files
