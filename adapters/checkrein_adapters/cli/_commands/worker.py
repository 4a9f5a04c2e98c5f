"""`checkrein worker`: host the runs that Temporal hands out."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

from checkrein import Agent, Runtime
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._errors import FAILURE, LOG_FORMAT, CommandError, reporting
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.cli._text import visible

if TYPE_CHECKING:
    from temporalio.client import Client


def worker(
    targets: Annotated[
        list[str], typer.Argument(metavar="TARGET...", help="The durable agents to host.")
    ],
    temporal: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The Temporal server. Default: $TEMPORAL_ADDRESS."),
    ] = None,
    task_queue: Annotated[str, typer.Option(metavar="NAME", help="The queue.")] = "checkrein",
    store: o.StoreName = None,
    max_running: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="Runs to host at once.")
    ] = 1_000,
    lease: Annotated[
        float, typer.Option(metavar="SECONDS", help="Silence after which others take its runs.")
    ] = 30,
    shutdown_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The wait for effects when it is stopped.")
    ] = 20,
) -> None:
    """Host runs from a Temporal task queue, until stopped."""
    with reporting(ImportError):
        from checkrein_adapters.temporal import RunQueue
    location, agents = Location(store), [_durable(target) for target in dict.fromkeys(targets)]
    logging.basicConfig(format=LOG_FORMAT)

    async def work() -> None:
        client = await _connect(temporal)
        async with location.open(create=True) as database:
            with reporting(ValueError):
                runtime = Runtime(
                    agents,
                    store=database,
                    lease=lease,
                    max_running=max_running,
                    max_queued=max_running,
                    shutdown_timeout=shutdown_timeout,
                )
                queue = RunQueue(client, runtime, task_queue=task_queue)
            async with runtime:
                interrupts = Interrupts("")
                try:
                    async with queue.worker(max_running=max_running):
                        names = ", ".join(agent.name for agent in agents)
                        Screen(2).say(visible(f"Hosting {names} from the queue {task_queue}."))
                        with interrupts.until_signalled():
                            await anyio.sleep_forever()
                except RuntimeError as error:
                    raise CommandError(f"Temporal: {error}", FAILURE) from None
            interrupts.leave(0)

    anyio.run(work)


def _durable(target: str) -> Agent[Any]:
    agent = load_agent(target)
    if not agent.durable:
        raise CommandError(f"{target} needs durable=True, so that its runs can change workers")
    return agent


async def _connect(address: str | None) -> "Client":
    """The namespace, TLS and an API key come from Temporal's own variables and profile."""
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.runtime import Runtime as Core
    from temporalio.runtime import TelemetryConfig

    try:
        settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
        if not (address := address or settings.pop("target_host", None)):
            raise CommandError("Name the Temporal server with --temporal or TEMPORAL_ADDRESS")
        settings.pop("target_host", None)
        quiet = Core(telemetry=TelemetryConfig(), worker_heartbeat_interval=None)
        return await Client.connect(address, runtime=quiet, **settings)
    except (RuntimeError, ValueError, OSError) as error:
        raise CommandError(f"Could not connect to Temporal: {error}", FAILURE) from None
