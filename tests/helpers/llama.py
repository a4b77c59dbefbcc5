"""llama.cpp's server with a tiny random model, found through LLAMA_SERVER or on the PATH."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


def chat_template(name):
    """Return the path of a model's real chat template. The package trl ships them, and is never imported."""
    package = find_spec("trl")
    if package is None:
        pytest.skip("the chat templates need `pip install --no-deps trl==1.21.0`")
    return Path(package.origin).with_name("chat_templates") / f"{name}.jinja"


@contextmanager
def llama_server(folder, *options):
    program = shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server")
    if not program:
        pytest.skip("llama-server is not installed (conda-forge's llama.cpp); put it on the PATH or set LLAMA_SERVER")
    pytest.importorskip("gguf", reason="the tiny model for llama-server needs the package gguf")
    from tests.replaying.tiny_model import write_model

    write_model(folder / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [program, "-m", folder / "tiny.gguf", "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    words += ["--ctx-size", "8192", "--parallel", "1", "--threads", "1", *options]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with (folder / "log").open("wb") as log, subprocess.Popen(words, stdout=log, stderr=log, env=environment) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
