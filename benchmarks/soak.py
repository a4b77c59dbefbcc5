"""Soaks two replicas of the proxy behind HAProxy with sound and wedged conversations, while Prometheus scrapes them.

python benchmarks/soak.py [SECONDS]

It needs `haproxy` and `prometheus`. Everything listens on loopback. The replicas are restarted in turn during
the first third. For the rest, Prometheus's counters are compared with what the clients and the provider have counted.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import aiohttp
from aiohttp import web
from wire import EVENT, PATH, chat

CLIENTS = 8
TURNS = 5
HAPROXY = """
defaults
  mode http
  timeout connect 2s
  timeout client 60s
  timeout server 60s
  retries 3
  option redispatch 1
frontend clients
  bind 127.0.0.1:{front}
  default_backend proxies
backend proxies
  option httpchk GET /_convdoctor/health
  option http-server-close
  server one 127.0.0.1:{one} check inter 300ms fall 1 rise 1
  server two 127.0.0.1:{two} check inter 300ms fall 1 rise 1
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Soak(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.ports = {name: free_port() for name in ("provider", "front", "one", "two", "prometheus")}
        self.counts: Counter[str] = Counter()
        self.replicas: dict[str, subprocess.Popen[bytes]] = {}
        self.topics = count()

    def start(self, *words: object, **variables: str) -> subprocess.Popen[bytes]:
        environment = {
            **os.environ,
            "HOME": str(self.folder),
            "PYTHONPATH": str(Path(__file__).parents[1]),
            **variables,
        }
        null = subprocess.DEVNULL
        process = subprocess.Popen(list(map(str, words)), env=environment, cwd=self.folder, stdout=null, stderr=null)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    async def start_replica(self, name: str) -> None:
        upstream = f"openai=http://127.0.0.1:{self.ports['provider']}"
        variables = {"CONVDOCTOR_UPSTREAM": upstream, "CONVDOCTOR_PORT": str(self.ports[name]), "CONVDOCTOR_LOG": name}
        self.replicas[name] = self.start(sys.executable, "-m", "convdoctor", "proxy", **variables)
        await self.until_ready(name, "/_convdoctor/health")

    async def start_all(self) -> None:
        await asyncio.get_running_loop().create_server(web.Server(self.provider), "127.0.0.1", self.ports["provider"])
        await asyncio.gather(self.start_replica("one"), self.start_replica("two"))
        (self.folder / "haproxy.cfg").write_text(HAPROXY.format(**self.ports))
        self.start("haproxy", "-db", "-f", "haproxy.cfg")
        targets = [{"targets": [f"127.0.0.1:{self.ports[name]}" for name in self.replicas]}]
        job = {
            "job_name": "proxy",
            "scrape_interval": "1s",
            "metrics_path": "/_convdoctor/metrics",
            "static_configs": targets,
        }
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        address = f"--web.listen-address=127.0.0.1:{self.ports['prometheus']}"
        self.start("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", address)
        await self.until_ready("front", "/_convdoctor/health")
        await self.until_ready("prometheus", "/-/ready")

    async def until_ready(self, name: str, path: str) -> None:
        async with asyncio.timeout(60), aiohttp.ClientSession() as session:
            while True:
                try:
                    async with session.get(f"http://127.0.0.1:{self.ports[name]}{path}", raise_for_status=True):
                        return
                except aiohttp.ClientError:
                    await asyncio.sleep(0.1)

    async def provider(self, request: web.BaseRequest) -> web.StreamResponse:
        raw = await request.read()
        self.counts["upstream"] += 1
        if raw.count(b'"tool_calls"') != raw.count(b'"tool_call_id"'):
            self.counts["rejected"] += 1
            error = "An assistant message with 'tool_calls' must be followed by tool messages."
            return web.json_response({"error": {"message": error}}, status=400)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(3):
            await response.write(EVENT)
            await asyncio.sleep(0.01)
        return response

    async def client(self, until: float) -> None:
        """Hold one conversation after another. Every fourth has lost a tool's result."""
        url = f"http://127.0.0.1:{self.ports['front']}/openai{PATH}"
        async with aiohttp.ClientSession(headers={"content-type": "application/json"}) as session:
            while time.monotonic() < until:
                topic = next(self.topics)
                for turn in range(TURNS):
                    body = chat(20 + turn, None if topic % 4 else 3, f"topic {topic}", "ok " * 100, stream=True)
                    self.counts["sent"] += 1
                    self.counts["wedged"] += not topic % 4
                    try:
                        async with session.post(url, data=body) as response:
                            self.counts["failed"] += await response.read() != EVENT * 3
                    except aiohttp.ClientError:
                        self.counts["failed"] += 1

    async def load(self, seconds: float) -> None:
        await asyncio.gather(*(self.client(time.monotonic() + seconds) for _ in range(CLIENTS)))

    async def restart_in_turn(self, pause: float) -> None:
        for name, replica in list(self.replicas.items()):
            await asyncio.sleep(pause)
            replica.terminate()
            await asyncio.to_thread(replica.wait)
            await self.start_replica(name)

    async def query(self, expression: str) -> float:
        url = f"http://127.0.0.1:{self.ports['prometheus']}/api/v1/query"
        async with aiohttp.ClientSession() as session, session.get(url, params={"query": expression}) as response:
            return sum(float(series["value"][1]) for series in (await response.json())["data"]["result"])

    async def totals(self) -> dict[str, tuple[float, float]]:
        """Return each count as Prometheus has it, and as the clients or the provider have it."""
        await asyncio.sleep(3)  # for a scrape after the last request
        counts = self.counts
        pairs = {
            'convdoctor_requests_total{status="2xx"}': counts["sent"],
            'convdoctor_rejections_total{outcome="cured"}': counts["rejected"],
            "convdoctor_cures_total": counts["wedged"],
            "convdoctor_extra_requests_total": counts["upstream"] - counts["sent"],
        }
        return {name: (await self.query(name), own) for name, own in pairs.items()}


async def main(seconds: float) -> bool:
    with Soak() as soak:
        await soak.start_all()
        await asyncio.gather(soak.load(seconds / 3), soak.restart_in_turn(seconds / 12))
        before, memory = await soak.totals(), []
        for _ in range(4):
            await soak.load(seconds / 6)
            memory.append(await soak.query("max(process_resident_memory_bytes)") / 2**20)
        after = await soak.totals()
    print(f"{soak.counts['sent']} requests, {soak.counts['wedged']} of them wedged; {soak.counts['failed']} failed.")
    print("Memory of the larger replica after the restart, in MB:", ", ".join(f"{each:.0f}" for each in memory))
    adds_up = True
    for name in after:
        scraped, counted = (new - old for new, old in zip(after[name], before[name], strict=True))
        print(f"{name}: {scraped:.0f} in Prometheus, {counted:.0f} counted")
        adds_up = adds_up and scraped == counted
    return adds_up and not soak.counts["failed"]


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(float(sys.argv[1]) if sys.argv[1:] else 180)))
