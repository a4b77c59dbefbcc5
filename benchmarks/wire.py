"""Measures what the proxy adds, against a provider and a bare forwarding proxy on loopback.

python benchmarks/wire.py
"""

from __future__ import annotations

import asyncio
import gzip
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from aiohttp import web

PATH = "/v1/chat/completions"
EVENT = b'data: {"choices": [{"delta": {"content": "More"}}]}\n\n'
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def chat(turns: int, lost: int | None = None, topic: str = "shelf", output: str = "ok", **settings: Any) -> bytes:
    messages: list[dict[str, Any]] = []
    for n in range(turns):
        call = {"id": f"call_{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages += [{"role": "user", "content": f"{topic} {n}?"}, {"role": "assistant", "tool_calls": [call]}]
        messages += [] if n == lost else [{"role": "tool", "tool_call_id": f"call_{n}", "content": output}]
        messages += [{"role": "assistant", "content": "Done."}]
    messages.append({"role": "user", "content": "And then?"})
    return json.dumps({"model": "gpt-5", **settings, "messages": messages}).encode()


async def provider(request: web.BaseRequest) -> web.StreamResponse:
    raw = await request.read()
    if request.headers.get("content-encoding") or raw.count(b'"tool_calls"') != raw.count(b'"tool_call_id"'):
        return web.json_response({"error": {"message": "The request could not be processed."}}, status=400)
    if b'"stream": true' not in raw[:100]:
        return web.json_response({"choices": []})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(int(request.query.get("events", 1))):
        await response.write(EVENT)
        await asyncio.sleep(0.05 if "events" in request.query else 0)
    return response


def forwarding(upstream: str) -> Handler:
    session = aiohttp.ClientSession(auto_decompress=False)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        async with session.post(upstream + request.raw_path, data=await request.read()) as reply:
            response = web.StreamResponse(status=reply.status, headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        return response

    return handle


async def serve(upstream: str) -> None:
    application = web.Application(client_max_size=1 << 26)
    application.router.add_post(PATH, forwarding(upstream) if upstream else provider)
    await (runner := web.AppRunner(application, access_log=None, auto_decompress=False)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


@contextmanager
def started(*words: str) -> Iterator[tuple[str, psutil.Process]]:
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PYTHONPATH": str(Path(__file__).parents[1]), "PATH": os.environ["PATH"]}
        streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([sys.executable, *words], env=environment, **streams) as process:
            try:
                yield process.stdout.readline().strip(), psutil.Process(process.pid)
            finally:
                process.terminate()


async def first_chunk_ms(session: aiohttp.ClientSession, url: str, body: bytes, query: str = "") -> float:
    start = time.perf_counter()
    async with session.post(url + PATH + query, data=body) as reply:
        await reply.content.readany()
        taken = time.perf_counter() - start
        await reply.read()
        assert reply.status == 200
    return taken * 1000


async def medians(session: aiohttp.ClientSession, *trips: tuple[str, bytes]) -> list[float]:
    """Turn about, so that a busy spell on the machine falls on all."""
    rounds = [[await first_chunk_ms(session, *trip) for trip in trips] for _ in range(200)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def parse_and_dump_ms(body: bytes) -> float:
    start = time.perf_counter()
    json.dumps(json.loads(body))
    return (time.perf_counter() - start) * 1000


async def measure(direct: str, bare: str, proxy: str, process: psutil.Process) -> None:
    ledger = 'a line of the ledger, with "quotes" and a tab\t\n' * 32
    sound, early, late = (chat(580, lost, f"rack {lost}", ledger) for lost in (None, 7, 570))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        trips = [(direct, sound), (proxy, sound), (proxy, early), (proxy, late)]
        floor, *times = await medians(session, *trips)
        unit = statistics.median(parse_and_dump_ms(sound) for _ in range(50))
        for name, taken in zip(("sound", "cured before, early", "cured before, late"), times, strict=True):
            added = taken - floor
            print(f"{len(sound) / 1e6:.1f} MB, {name}: {added:.1f} ms added, {added / unit:.2f}x loads and dumps")

        small = chat(20, stream=True)
        floor, ours = await medians(session, (bare, small), (proxy, small))
        print(f"First event: {ours:.2f} ms, {ours / floor:.2f}x a bare forwarding proxy")

        streams = asyncio.gather(*(first_chunk_ms(session, proxy, small, "?events=40") for _ in range(200)))
        await asyncio.sleep(1)
        print(f"200 streams at once: {process.memory_info().rss / 1e6:.0f} MB")
        await streams

        for turn in range(100):
            bodies = (chat(5 + turn, 2, f"cart {number}", ledger[:200]) for number in range(100))
            await asyncio.gather(*(first_chunk_ms(session, proxy, body) for body in bodies))
            if turn % 25 == 24:
                print(f"{(turn + 1) * 100} turns of 100 wedged conversations: {process.memory_info().rss / 1e6:.0f} MB")


async def longest_gap_ms(session: aiohttp.ClientSession, url: str, until: asyncio.Future[Any]) -> float:
    """The longest wait for an event of a stream whose provider sends one every 50 ms."""
    longest, last = 0.0, time.perf_counter()
    async with session.post(f"{url}{PATH}?events=100000", data=chat(1, stream=True)) as reply:
        while not until.done():
            await reply.content.readany()
            longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    return longest * 1000


async def peak_megabytes(process: psutil.Process, until: asyncio.Future[Any]) -> float:
    peak = 0
    while not until.done():
        peak = max(peak, process.memory_info().rss)
        await asyncio.sleep(0.005)
    return peak / 1e6


async def under_load(name: str, proxy: str, process: psutil.Process, bodies: list[bytes], **headers: str) -> None:
    async with aiohttp.ClientSession() as session:

        async def status_of(body: bytes) -> int:
            async with session.post(proxy + PATH, data=io.BytesIO(body), headers=headers) as reply:
                return reply.status

        await first_chunk_ms(session, proxy, chat(3, 1))  # so that every later body is searched for a remembered cure
        start, statuses = time.perf_counter(), asyncio.gather(*map(status_of, bodies))
        gap, peak = await asyncio.gather(longest_gap_ms(session, proxy, statuses), peak_megabytes(process, statuses))
        cured = f"{statuses.result().count(200)} of {len(bodies)} cured in {time.perf_counter() - start:.0f} s"
        print(f"{name}: {cured}, peak {peak:.0f} MB, longest gap in an open stream {gap:.0f} ms")


def loads() -> Iterator[tuple[str, list[bytes], dict[str, str]]]:
    line = 'a line of the ledger, with "quotes" and a tab\t\n'
    for turns, lines in ((200, 2000), (10_000, 35), (45_000, 3)):
        bodies = [chat(turns, 7, f"rack {number}", line * lines) for number in range(12)]
        yield f"12 wedged requests of {len(bodies[0]) / 1e6:.0f} MB and {4 * turns:,} messages", bodies, {}
    swollen = gzip.compress(b'{"messages": [' + b"{}," * 20_000_000 + b"{}]}")
    yield f"{len(swollen) // 1000} KB of gzip with 20 million objects", [swollen], {"content-encoding": "gzip"}


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        asyncio.run(serve("".join(sys.argv[2:])))
    with (
        started(__file__, "serve") as (direct, _),
        started(__file__, "serve", direct) as (bare, _),
        started("-m", "convdoctor", "proxy", "--upstream", direct, "--port", "0") as (proxy, process),
    ):
        asyncio.run(measure(direct, bare, proxy, process))
        for name, bodies, headers in loads():
            with started("-m", "convdoctor", "proxy", "--upstream", direct, "--port", "0") as (fresh, process):
                asyncio.run(under_load(name, fresh, process, bodies, **headers))


if __name__ == "__main__":
    main()
