"""Do open event streams slow runs down? `python -m bench.streams [RUNS]`

A `checkrein serve` process on SQLite hosts runs that each wait a second in a tool, ten times. One
more run is loud: its events are several times what the kernel buffers for a connection. The same
crowd runs with no readers, with a reader for each run, and with the loud run's reader stalled until
every run has ended. A run's delay is its time beyond those ten seconds.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

from bench.compared import percentile
from checkrein import Agent, Budget
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._sockets import allow_many_sockets

STEPS, STARTING_SECONDS, TOKEN = 10, 4, os.urandom(16).hex()


async def work(chars: int) -> str:
    await anyio.sleep(1)
    return "x" * chars


def _agent(name: str, calls: int, chars: int) -> Agent:
    model = ScriptedModel([[call("work", chars=chars)] * calls] * STEPS + ["All of it is done."])
    budget = Budget(tokens=None, tool_calls=None)
    return Agent(name, model=model, tools=[work], budget=budget, loop_guard=None)


quiet, loud = _agent("quiet", 1, 100), _agent("loud", 30, 49_000)


class Client:
    """Just enough HTTP, so that it takes little of the machine."""

    def __init__(self, port: int) -> None:
        self._port = port
        self.streams = self.most_streams = 0

    async def ask(self, path: str, body: object = None, read_after: asyncio.Event | None = None):
        """All of the answer's body. Nothing is read from the socket before `read_after`."""
        loop, data = asyncio.get_running_loop(), json.dumps(body) if body else ""
        request = (
            f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n{data}"
        )
        with socket.socket() as connection:
            connection.setblocking(False)
            await loop.sock_connect(connection, ("127.0.0.1", self._port))
            await loop.sock_sendall(connection, request.encode())
            if read_after is not None:
                await read_after.wait()
            answer = bytearray()
            while chunk := await loop.sock_recv(connection, 1 << 16):
                answer += chunk
        assert answer[9:10] == b"2", answer[:500]
        return answer.partition(b"\r\n\r\n")[2]

    async def watch(self, run_id: str, read_after: asyncio.Event | None = None) -> int:
        """The size of the stream, which must be whole."""
        self.streams += 1
        self.most_streams = max(self.most_streams, self.streams)
        stream = await self.ask(f"/runs/{run_id}/events", read_after=read_after)
        self.streams -= 1
        ids = [int(number) for number in re.findall(rb"^id: (\d+)", stream, re.MULTILINE)]
        assert ids == list(range(len(ids))) and b"\nevent: end\n" in stream
        return len(stream)


async def measure(port: int, runs: int, readers: str) -> dict[str, object]:
    client, over, run_ids, streams = Client(port), asyncio.Event(), [], []

    async def start(number: int) -> None:
        await asyncio.sleep(STARTING_SECONDS * number / runs)
        body = {"agent": "quiet" if number else "loud", "prompt": "Work"}
        run_ids.append(run_id := json.loads(await client.ask("/runs", body))["run_id"])
        if readers != "none":
            stalled = readers == "one stalled" and not number
            streams.append(asyncio.create_task(client.watch(run_id, over if stalled else None)))

    await start(0)
    await asyncio.gather(*map(start, range(1, runs)))
    while any(agent["running"] for agent in json.loads(await client.ask("/agents"))["agents"]):
        await asyncio.sleep(0.5)
    over.set()
    sizes = await asyncio.gather(*streams)
    ended = [json.loads(await client.ask(f"/runs/{run_id}")) for run_id in run_ids]
    assert {run["reason"] for run in ended} == {"completed"}
    delays = [1000 * (run["usage"]["seconds"] - STEPS) for run in ended]
    return {
        "readers": readers,
        "runs": runs,
        "streams_at_once": client.most_streams,
        "loud_stream_mb": round(max(sizes, default=0) / 1e6, 1),
        "loud_delay_ms": round(delays[0]),
        "median_delay_ms": round(percentile(delays, 50)),
        "p99_delay_ms": round(percentile(delays, 99)),
    }


def main(runs: int = 1_000) -> None:
    allow_many_sockets()
    for readers in "none", "all reading", "one stalled":
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("checkrein"), "serve", "--port=0"]
            command += [f"{__file__}:quiet", f"{__file__}:loud", f"--store={folder}/runs.db"]
            with subprocess.Popen(
                [*command, f"--max-streams={runs}"],
                env=os.environ | {"CHECKREIN_TOKEN": TOKEN},
                stderr=subprocess.PIPE,
                text=True,
            ) as server:
                try:
                    address = next(line for line in server.stderr if "http://" in line)
                    port = int(address.rpartition(":")[2])
                    print(json.dumps(asyncio.run(measure(port, runs, readers))), flush=True)
                finally:
                    server.kill()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
