"""Services in threads, and chats with them through the official clients in `chat_clients.cjs`."""

import base64
import json
import socket
from contextlib import ExitStack
from functools import partial

import anyio
import hypercorn.trio
import uvicorn
from anyio.from_thread import start_blocking_portal

from checkrein_adapters.service import Identity, Service, bearer_tokens
from support.chat_agents import AGENTS
from support.service import Caller, token_of, unique, until

PEOPLE = {
    "member": Identity("member", ["start", "approve"], "water"),
    "customer": Identity("customer", ["start"], "water"),
    "neighbour": Identity("neighbour", ["start"], "water"),
    "approver": Identity("approver", ["approve", "auditor"], "water"),
    "operator": Identity("operator", ["operate"], "water"),
    "outsider": Identity("outsider", ["start", "approve"], "roads"),
}


class Replica(ExitStack):
    """A service in a thread: on uvicorn and asyncio, or on hypercorn and trio."""

    def __init__(self, store, backend="asyncio", agents=AGENTS, **options):
        super().__init__()
        tokens = bearer_tokens({token_of(name): each for name, each in PEOPLE.items()})
        self.service = Service(agents, store=store, authenticate=tokens, drain=0, **options)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.portal = self.enter_context(start_blocking_portal(backend))
        if backend == "trio":
            config = hypercorn.Config.from_mapping(bind=f"fd://{listener.detach()}", errorlog=None)
            config.graceful_timeout = 0
            stop = self.portal.call(anyio.Event)
            serve = partial(hypercorn.trio.serve, self.service, config, shutdown_trigger=stop.wait)
            end = partial(self.portal.call, stop.set)
        else:
            config = uvicorn.Config(self.service, log_config=None, timeout_graceful_shutdown=0)
            server = uvicorn.Server(config)
            serve, end = (
                partial(server.serve, [listener]),
                partial(setattr, server, "should_exit", True),
            )
        self.callback(self.portal.start_task_soon(serve).result)
        self.callback(end)
        self._callers = {
            name: self.enter_context(Caller(self.url, token_of(name))) for name in PEOPLE
        }
        self["member"].ok("GET", "/readyz")

    def __getitem__(self, name):
        return self._callers[name]

    def call(self, method, *arguments, **options):
        """A method of its runtime."""
        return self.portal.call(
            partial(getattr(self.service.runtime, method), *arguments, **options)
        )


def frames_in(text):
    lines = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


class Chat:
    """One page's client. Each action waits for the streams that it causes, unless `wait=False`."""

    def __init__(self, node, replica, who="member", agent="desk", thread=None, headers=None):
        self._node, self._name, self.thread = node, unique(), thread or unique()
        self.route, self.api = f"/agents/{agent}/{self.protocol}", replica[who]
        headers = {"Authorization": f"Bearer {token_of(who)}", **(headers or {})}
        options = {"url": replica.url + self.route, "thread": self.thread, "headers": headers}
        self.do("open", {"protocol": self.protocol, **options}, wait=False)

    def do(self, action, argument=None, wait=True):
        self.state = self._node(self._name, action, argument)
        assert self.state["warnings"] == []
        return self.do("settle", wait=False) if wait else self

    def send(self, text, *files, wait=True):
        """A file is its media type, its name and its bytes."""
        files = [
            {"mediaType": kind, "filename": name, "data": base64.b64encode(data).decode()}
            for kind, name, data in files
        ]
        return self.do("send", {"text": text, "files": files}, wait)

    def decide(self, *verdicts, wait=True, **more):
        pairs = zip(self.approvals, verdicts, strict=True)
        return self.do(
            "respond", [[asked["id"], {"approved": v, **more}] for asked, v in pairs], wait
        )

    def answer(self, text):
        (question,) = self.questions
        return self.do("respond", [[question["id"], text]])

    def use(self, replica):
        return self.do("use", replica.url + self.route, wait=False)

    def offline(self):
        """Its requests are kept in `bodies`, and fail without being sent."""
        return self.do("use", None, wait=False)

    def until_it_shows(self, item):
        until(lambda: item in self.do("look", wait=False).shown)
        return self

    def post(self, body, api=None):
        """The frames that a request gets when no client reads them."""
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json"}
        response = (api or self.api).post(self.route, content=data, headers=headers)
        assert response.headers["Content-Type"].startswith("text/event-stream"), response.text
        return frames_in(response.text)

    @property
    def messages(self):
        return self.state["messages"]

    @property
    def error(self):
        return self.state["error"]

    @property
    def bodies(self):
        return [request["body"] for request in self.state["requests"]]

    @property
    def frames(self):
        """Those of the last stream."""
        return frames_in(self.state["requests"][-1]["text"])

    @property
    def run(self):
        """The run that the last stream named, once it has stopped."""
        return self.api.stopped(self.run_id)

    @property
    def user_ids(self):
        return [message["id"] for message in self.messages if message["role"] == "user"]


class AgUiChat(Chat):
    protocol = "ag-ui"

    @property
    def run_id(self):
        return self.frames[0]["metadata"]["runId"]

    @property
    def shown(self):
        """The replies: each text, `(kind, text)` for other text, and `(tool, result)`."""
        results = {m["toolCallId"]: m["content"] for m in self.messages if m["role"] == "tool"}
        items = []
        for message in self.messages:
            if message["role"] == "reasoning":
                items.append(("reasoning", message["content"]))
            elif message["role"] == "activity":
                items.append(("progress", message["content"]["text"]))
            elif message["role"] == "assistant":
                items += [message["content"]] if message.get("content") else []
                calls = message.get("toolCalls", [])
                items += [(call["function"]["name"], results.get(call["id"])) for call in calls]
        return items

    @property
    def approvals(self):
        calls = {c["id"]: c["function"] for m in self.messages for c in m.get("toolCalls", [])}
        return [
            {
                "id": each["id"],
                "arguments": json.loads(calls[each["toolCallId"]]["arguments"]),
                **each["metadata"],
            }
            for each in self.state["interrupts"]
            if each["reason"] == "tool_call"
        ]

    @property
    def questions(self):
        return [each for each in self.state["interrupts"] if each["reason"] == "input_required"]

    @staticmethod
    def error_in(frames):
        return frames[-1]["message"] if frames[-1]["type"] == "RUN_ERROR" else None


class AiSdkChat(Chat):
    protocol = "ai-sdk"

    @property
    def run_id(self):
        return self.frames[0]["messageMetadata"]["runId"]

    @property
    def parts(self):
        return [part for m in self.messages if m["role"] == "assistant" for part in m["parts"]]

    @property
    def shown(self):
        """As for AG-UI. Discarded text, and the text of a question, are left out."""
        items, last = [], None
        marks = [part.get("providerMetadata", {}).get("checkrein", {}) for part in self.parts]
        for place, (part, mark) in enumerate(zip(self.parts, marks, strict=True)):
            is_discarded = mark | {"discarded": True} in marks[place:]
            if part["type"] == "reasoning":
                items.append(("reasoning", part["text"]))
            elif part["type"] == "data-progress":
                items.append(("progress", part["data"]["text"]))
            elif part["type"].startswith("tool-"):
                denied = "denied" if part["state"] == "output-denied" else None
                items.append((part["type"][5:], part.get("output", part.get("errorText", denied))))
            elif mark and not (is_discarded or mark["id"].endswith("-question")):
                items.append((items.pop() if last == mark["id"] else "") + part["text"])
                last = mark["id"]
        return items

    @property
    def approvals(self):
        return [
            {
                "id": part["approval"]["id"],
                "arguments": part["input"],
                **part["approval"]["descriptor"],
            }
            for part in self.messages[-1]["parts"]
            if part.get("state") == "approval-requested"
        ]

    @property
    def questions(self):
        parts = self.messages[-1]["parts"]
        texts = [part["text"] for part in parts if part["type"] == "text"]
        return [
            {"id": part["toolCallId"], "message": texts[-1]}
            for part in parts
            if part.get("state") == "input-available" and not part["providerExecuted"]
        ]

    @staticmethod
    def error_in(frames):
        return frames[-1].get("errorText") if frames[-1]["type"] == "error" else None
