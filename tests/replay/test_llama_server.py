"""Against a server that is not ours: llama.cpp's, found through LLAMA_SERVER or on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from tests.replay.histories import request, write
from tests.support.cases import copy_case, lost_from, read_case, snapshot
from tests.support.command import convdoctor


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    program = shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server")
    if not program:
        pytest.skip("llama-server is not installed (conda-forge's llama.cpp); put it on the PATH or set LLAMA_SERVER")
    pytest.importorskip("gguf", reason="the tiny model for llama-server needs the package gguf")
    from tests.replay.tiny_model import write_model

    folder = tmp_path_factory.mktemp("llama")
    write_model(folder / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [program, "-m", folder / "tiny.gguf", "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    words += ["--ctx-size", "8192", "--parallel", "1", "--threads", "1"]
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


def replayed(store, url, *words):
    return json.loads(convdoctor("replay", store, "--base-url", url, "--format", "json", *words).stdout)


def test_the_wedged_autolith_store_is_rejected_and_then_accepted(llama, tmp_path):
    store = copy_case("autolith/wedged", tmp_path)
    before = snapshot(tmp_path)
    rejected = replayed(store, llama)
    assert (rejected["outcome"], rejected["status"], rejected["rule"]) == ("rejected", 500, "invalid-tool-arguments")
    assert replayed(store, llama, "--bisect")["culprits"] == rejected["culprits"] != []

    repaired = convdoctor("repair", "--replay", "--base-url", llama, store)
    assert repaired.returncode == 0, repaired.stderr
    assert replayed(store, f"{llama}/v1")["outcome"] == "accepted"
    assert not lost_from(json.loads(convdoctor("export", store).stdout), read_case("autolith/wedged")["keep"])
    assert convdoctor("undo", store).returncode == 0
    assert snapshot(tmp_path) == before


def test_a_block_that_no_rule_knows_is_found_and_quarantined(llama, tmp_path):
    body = request("chat", 6)
    body["messages"][8]["content"] = [{"type": "text", "text": "question 2."}, {"type": "hologram", "of": "a bed"}]
    store = write(tmp_path, body)
    assert convdoctor("scan", store).returncode == 0
    assert [culprit["pointer"] for culprit in replayed(store, llama, "--bisect")["culprits"]] == [
        "/messages/8/content/1"
    ]
    assert convdoctor("repair", "--replay", "--base-url", llama, store).returncode == 0
    assert replayed(store, llama)["outcome"] == "accepted"
    assert "question 2." in store.read_text()


def test_a_history_past_the_context_is_shortened(llama, tmp_path):
    store = write(tmp_path, request("chat", 2, padding=700))
    assert replayed(store, llama, "--bisect")["search"] == "cumulative"
    assert convdoctor("repair", "--replay", "--base-url", llama, store).returncode == 0
    assert replayed(store, llama)["outcome"] == "accepted"
