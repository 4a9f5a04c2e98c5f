"""An MCP server that misbehaves on request: `mcp_server.py FOLDER [PORT]`.

It speaks the protocol by hand, so it starts quickly and can break rules: the handshake version, or
with the quirk `modern` that of 2026-07-28.
FOLDER/tools.json is its list, FOLDER/log records what it is asked, and a file named after a quirk
turns that on. What a call does is up to its `act` argument, whatever the tool.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

FOLDER = Path(sys.argv[1])
CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
frozen = threading.Event()


def note(kind, value=None):
    with open(FOLDER / "log", "a") as log:
        log.write(json.dumps([kind, value]) + "\n")


def quirk(name):
    return (FOLDER / name).exists()


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def setting(name, default=None):
    return json.loads((FOLDER / name).read_text()) if quirk(name) else default


def answer(message):
    """The messages to send back."""
    messages = answer_in_any_version(message)
    if quirk("modern"):
        usual = {"resultType": "complete", "ttlMs": setting("ttl", 0), "cacheScope": "private"}
        return [m | {"result": usual | m["result"]} if "result" in m else m for m in messages]
    return messages


def subscribe(reply):
    """The quirk `listen` says how. A subscription that is kept gets only its acknowledgement."""
    how = setting("listen")
    meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": reply["id"]}}
    agreed = {
        "jsonrpc": "2.0",
        "method": "notifications/subscriptions/acknowledged",
        "params": {"notifications": {"toolsListChanged": how != "declined"}, **meta},
    }
    return {
        "refused": [reply | {"error": {"code": -32603, "message": "too many"}}],
        "ignored": [],
        "ended": [agreed, reply | {"result": meta}],
    }.get(how, [agreed])


def answer_in_any_version(message):
    method, params = message.get("method"), message.get("params", {})
    note(method, params)
    if "id" not in message or frozen.is_set() or quirk("mute"):
        return []
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
        return [reply | {"result": {"protocolVersion": params["protocolVersion"], **about}}]
    if method == "server/discover" and quirk("modern"):
        about = {"capabilities": {"tools": {"listChanged": quirk("listen")}}}
        return [reply | {"result": {"supportedVersions": ["2026-07-28"], **about}}]
    if method == "subscriptions/listen":
        return subscribe(reply)
    if method == "tools/list" and quirk("pages"):
        return [reply | setting("pages")[params.get("cursor", "first")]]
    if method == "tools/list":
        tools, start = json.loads((FOLDER / "tools.json").read_text()), int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 3)} if tools[start + 3 :] or quirk("endless") else {}
        page = reply | {"result": {"tools": tools[start : start + 3], **more}}
        return [CHANGED, page] if quirk("changing") else [page]
    if method != "tools/call":
        return [reply | {"error": {"code": -32601, "message": "no such method"}}]
    arguments = params.get("arguments", {})
    match arguments.get("act"):
        case "hang":
            return []
        case "freeze":
            frozen.set()
            return []
        case "die":
            os._exit(3)
        case "reply":
            return [reply | arguments["with"]]
        case "rounds":
            return [reply | arguments["with"][int(params.get("requestState", 0))]]
        case "large":
            return [reply | {"result": text("x" * arguments["size"])}]
        case "halve":
            return [reply | {"result": text("\N{DROPLET} \ud83d")}]
        case "environ":
            return [reply | {"result": text(json.dumps([os.getcwd(), dict(os.environ)]))}]
        case "announce":
            return [CHANGED, reply | {"result": text("announced")}]
    return [reply | {"result": text(f"{params['name']} ran {arguments.get('n', '')}".strip())}]


def serve_stdio():
    print("A banner, which does not belong here", flush=True)
    for line in sys.stdin:
        if quirk("noisy"):
            print("noise " * 50_000, file=sys.stderr, flush=True)
        for message in answer(json.loads(line)):
            print(json.dumps(message), flush=True)
    if quirk("stubborn"):
        threading.Event().wait()


def serve_http(port):
    from http.server import BaseHTTPRequestHandler
    from socketserver import ThreadingTCPServer

    session = str(os.getpid())

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def begin(self, status, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()

        def do_GET(self):
            self.begin(405)

        def do_DELETE(self):
            note("DELETE")
            self.begin(200)

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            note("POST", [self.path, dict(self.headers)])
            arguments = message.get("params", {}).get("arguments", {})
            if quirk("locked"):
                return self.begin(401)
            if quirk("moved") and not self.path.startswith("/moved"):
                return self.begin(307, location=(FOLDER / "moved").read_text())
            if self.headers.get("mcp-session-id", session) != session:
                return self.begin(404)
            messages = answer(message)
            if "status" in arguments and not arguments.get("plain"):
                return self.begin(arguments["status"])
            if "id" not in message:
                return self.begin(202)
            if arguments.get("plain"):
                self.begin(arguments.get("status", 200), content_type="application/json")
                return self.wfile.write(json.dumps(messages[-1]).encode())
            self.begin(200, content_type="text/event-stream", mcp_session_id=session)
            if arguments.get("act") == "cut":
                return self.wfile.write(b'data: {"jsonrpc": "2.0", "id')
            for reply in messages:
                self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())
            if not messages or ("id" not in messages[-1] and not quirk("dropping")):
                with suppress(OSError):
                    self.rfile.read()
                note("hung up")

    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = 512

        def handle_error(self, *_):
            pass

    server = Server(("127.0.0.1", port), Handler)
    print(server.server_address[1], flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()


if quirk("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if quirk("parent"):
    note("child", subprocess.Popen(["sleep", "100"]).pid)
note("started", os.getpid())
if quirk("broken"):
    sys.exit(f"cannot log in with {os.environ.get('API_TOKEN')}\x1b[2J")
if sys.argv[2:]:
    serve_http(int(sys.argv[2]))
else:
    serve_stdio()
