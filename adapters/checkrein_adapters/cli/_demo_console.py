"""`checkrein demo --serve`: the console, on the demo's traffic."""

import secrets

from checkrein.stores import MemoryStore
from checkrein_adapters.cli._errors import FAILURE, CommandError, reporting
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.demo import _traffic

_STORY = (
    "Wendlemere, its people and its systems are fictional, and the model is a script. Reports of "
    f"burst mains keep coming in, and many go wrong. Up to {_traffic.INBOX} work orders at a time "
    "wait for you; a supervisor, played by code, decides the rest. Nothing is written to disk."
)


async def serve_console(port: int) -> None:
    with reporting(ImportError):
        from checkrein_adapters.service import Identity, Service, bearer_tokens
        from checkrein_adapters.service._identity import ROLES
    screen, agents, token = Screen(1), _traffic.build_agents(), secrets.token_urlsafe(18)
    authenticate = bearer_tokens({token: Identity("visitor", ROLES, every_owner=True)})
    service = Service(agents, store=MemoryStore(), authenticate=authenticate, drain=0)

    async def show(url: str) -> None:
        screen.say(_STORY)
        screen.say("\nThis link opens the console and signs you in. Ctrl-C ends the demo.")
        screen.write("  ", (f"{url}/#token={token}", "bold"), "\n")
        await _traffic.keep_busy(service.runtime, agents)

    try:
        await service.serve(port=port, beside=show)
    except ImportError as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        raise CommandError(f"Cannot listen on port {port}: {error}", FAILURE) from None
