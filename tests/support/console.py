"""A host app with the service mounted in it, and Chromium pointed at its console."""

import shutil
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import anyio
import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from checkrein import Agent, Context, Wait, tool
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity, Service, bearer_tokens
from support.service import until

PREFIX = "/ops/agents"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
PEOPLE = {
    "lead": Identity("lead", ("approve", "operate"), every_owner=True),
    "approver": Identity("approver", ("approve",), every_owner=True),
    "operator": Identity("operator", ("operate",), every_owner=True),
    "tenant": Identity("tenant", ("approve", "operate"), owner="water"),
    "nobody": Identity("nobody", ()),
}
# Refreshes come ten times as often, and a breach of the page's policy is an error of the page.
_PREPARE = """
const wait = setTimeout;
window.setTimeout = (wake, ms) => wait(wake, ms <= 5000 ? ms / 10 : ms);
addEventListener("securitypolicyviolation", (e) => reportError(new Error(e.violatedDirective)));
"""
expect.set_options(timeout=30_000)


class Site(ExitStack):
    """It listens on two ports, and so has two origins. `paid` is what its effects have done."""

    def __init__(self, more=(), store=None, *, durable=False, **options):
        super().__init__()
        self.paid, self.scripts, self.answered = [], {}, []
        self.store = store or MemoryStore()
        self.progress = self.reasoning = ""

        @tool(effect=True, approval=True)
        async def pay(payee: str, cents: int = 100) -> str:
            self.paid.append((payee, cents))
            return f"Paid {payee}"

        @tool(effect=True, approval=True, timeout=0.05)
        async def wire(payee: str) -> str:
            await anyio.sleep_forever()

        @tool
        async def echo(text: str) -> str:
            return text

        @tool
        async def hang() -> str:
            await anyio.sleep_forever()

        @tool
        async def report(ctx: Context) -> str:
            while self.progress:
                ctx.progress(self.progress)
                await anyio.sleep(0.05)
            return "Reported"

        async def ask(question: str, seconds: float | None = None) -> Wait:
            return Wait(question, seconds)

        def play(request):
            request.on_reasoning(self.reasoning)
            script = self.scripts[next(m.content for m in request.messages if not m.notice)]
            return script[min(request.turn, len(script)) - 1]

        model = ScriptedModel(play)
        tools = [pay, echo, hang, report, Agent("teller", model=model, tools=[pay]).as_tool()]
        tools += [wire, ask, tool(ask, name="order", approval=True)]
        agents = [
            Agent("clerk", model=model, tools=tools, durable=durable),
            Agent("porter", model=model, tools=tools, output=dict[str, int]),
            *more,
        ]
        by_token = bearer_tokens({f"{name}-token": who for name, who in PEOPLE.items()})
        service = Service(
            agents,
            store=self.store,
            authenticate=lambda request: (
                by_token(request) or PEOPLE.get(request.cookies.get("who"))
            ),
            drain=0,
            **options,
        )
        self.runtime = service.runtime
        self._serve(service)

    def _serve(self, service):
        app = Starlette(routes=[Mount(PREFIX, service), Route("/", HTMLResponse("<p>A page"))])

        async def recorded(scope, receive, send):
            async def note(message):
                if scope["method"] == "POST" and "status" in message:
                    self.answered.append(message["status"])
                await send(message)

            await app(scope, receive, note)

        sockets = [self.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        home, self.elsewhere = (f"http://127.0.0.1:{s.getsockname()[1]}" for s in sockets)
        self.url = home + PREFIX
        self.portal = self.enter_context(start_blocking_portal())
        self.enter_context(self.portal.wrap_async_context_manager(service.lifespan()))
        config = uvicorn.Config(recorded, lifespan="off", ws="none", log_config=None)
        self._server = uvicorn.Server(config)
        self.callback(self.portal.start_task_soon(self._server.serve, sockets).result)
        self.callback(self.hang_up)
        self.callback(setattr, self._server, "should_exit", True)
        until(lambda: self._server.started)

    def hang_up(self):
        connections = self._server.server_state.connections
        self.portal.call(lambda: [each.transport.abort() for each in list(connections)])

    def do(self, function, *arguments, **options):
        return self.portal.call(partial(function, *arguments, **options))

    def start(self, prompt, *script, agent="clerk", **options):
        self.scripts[prompt] = [*script, "All done"]
        return self.do(self.runtime.start, self.runtime.agents[agent], prompt, **options)

    def hanging(self, prompt, **options):
        return self.start(prompt, call("hang"), **options).id

    def stopped(self, prompt, *script, **options):
        return self.do(self.start(prompt, *script, **options).wait)

    def paused(self, payee, **arguments):
        return self.stopped(f"Pay {payee}", call("pay", payee=payee, **arguments))

    def outcome(self, run_id):
        return self.do(self.runtime.outcome, run_id)

    def ended(self, run_id):
        until(lambda: (outcome := self.outcome(run_id)) and not outcome.pending)
        return self.outcome(run_id)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("put chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def site(request):
    with Site(**getattr(request, "param", {})) as site:
        yield site


@contextmanager
def tabs(browser):
    """Opens pages. The test fails if one raises, breaks its policy or leaves its `origins`.

    Leave this block before a `Site`'s, which would wait for a page that follows a run.
    """
    errors = []

    def tab(*origins, **device):
        context = stack.enter_context(browser.new_context(locale="en-GB", **device))
        context.add_init_script(_PREPARE)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda sent: sent.url.startswith(origins) or errors.append(sent.url))
        return context.new_page()

    with ExitStack() as stack:
        yield tab
    assert errors == []


@pytest.fixture
def visit(browser, site):
    """Opens the console of `site`."""

    def visit(view="", *, who="lead", by="token", **device):
        page = tab(site.url, site.elsewhere, **device)
        if who and by == "cookie":
            page.context.add_cookies([{"name": "who", "value": who, "url": site.elsewhere}])
        page.goto(f"{site.url}#token={who}-token" if who and by == "token" else site.url)
        if view:
            page.goto(f"{site.url}/#{view}")
        return page

    with tabs(browser) as tab:
        yield visit


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def row(page, text):
    return page.get_by_role("listitem").filter(has_text=text)


def card(page, argument):
    """That of the call with this text as an argument."""
    return page.locator(f".call:has(> .arguments code:text-is('\"{argument}\"'))")


def edit(within, arguments):
    button(within, "Edit…").click()
    within.get_by_label("Arguments").fill(arguments)


def held_back(page):
    """Holds up the page's decisions. The function gives the next one's route, to send or abort."""
    routes = []
    page.route("**/decisions", lambda route: routes.append(route))
    return lambda: until(lambda: page.evaluate("true") and routes).pop()  # the call lets them in


def at_once(*presses):
    """Press a button on each of several pages, and let their decisions go together."""
    requests = [held_back(each.page) for each in presses]
    for each in presses:
        each.click()
    for route in [request() for request in requests]:
        route.continue_()


def make_claims_meet(*stores):
    """The first claim on a run waits for a second, so that both have read it before either wins."""
    arrived = []

    async def meeting(claim, *arguments):
        arrived.append(arguments)
        with anyio.move_on_after(0.5):  # one runtime may make them take turns
            while len(arrived) < 2:
                await anyio.sleep(0.005)
        return await claim(*arguments)

    for store in stores:
        store.claim = partial(meeting, store.claim)
