"""Is a direct HTTP path worth having? `python -m bench.transport [REQUESTS]`

It prints the CPU time of one request on a kept-alive connection, through the adapters' `Connection`
and through `httpx2.AsyncClient`. The server is another process, on plain HTTP, and streams a short
reply that is read but not parsed. Each figure is the best of five alternating rounds.
"""

import asyncio
import json
import sys
import time

import httpx2

from checkrein_adapters._http import tls
from checkrein_adapters._http.dialling import dial
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._load.script import Latency, Script, Step
from checkrein_adapters._load.server import serving

ANSWER = "The valve on Kraal Street is closed, and the leak has stopped."
BODY = json.dumps(
    {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
).encode()


async def direct(url: str, requests: int) -> None:
    endpoint = Endpoint(httpx2.URL(url), {})
    connection = await dial(endpoint, tls.UNUSED)
    for _ in range(requests):
        await connection.request(endpoint, [BODY])
        assert connection.status == 200
        while await connection.read():
            pass
    await connection.aclose()


async def general(url: str, requests: int) -> None:
    async with httpx2.AsyncClient(verify=tls.UNUSED, trust_env=False) as client:
        for _ in range(requests):
            async with client.stream("POST", url, content=BODY) as response:
                assert response.status_code == 200
                async for _ in response.aiter_raw():
                    pass


def main(requests: int = 1_000) -> None:
    rounds: dict[str, list[float]] = {"direct_us": [], "httpx2_us": []}
    with serving(Script((Step(text=ANSWER),), Latency(0, 0))) as url:
        for _ in range(5):
            for times, way in zip(rounds.values(), (direct, general), strict=True):
                began = time.process_time()
                asyncio.run(way(f"{url}/chat/completions", requests))
                times.append((time.process_time() - began) / requests * 1e6)
    print(json.dumps({name: round(min(times)) for name, times in rounds.items()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
