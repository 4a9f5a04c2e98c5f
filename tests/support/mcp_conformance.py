"""The tools that the MCP conformance suite asks a server to have, behind the service."""

import socket

import anyio

import checkrein_adapters.mcp._server  # noqa: F401  (now, and not within the suite's timeouts)
from checkrein import Agent, Context, Document, Image, Tool
from checkrein.stores import MemoryStore
from checkrein_adapters.service import Identity, Service

IMAGE, PDF = Image(b"\x89PNG\r\n\x1a\n"), Document(b"%PDF-1.7")
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "string"}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["address"]}, {"maxProperties": 0}]}],
    "if": {"required": ["address"]},
    "then": {"minProperties": 1},
    "else": {"maxProperties": 0},
    "additionalProperties": False,
}
HEADER_SCHEMA = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
}


def giving(name, result, schema=None):
    async def function(arguments, ctx: Context):
        for step in ("Begun", "Halfway", "Done") if "progress" in name else ():
            ctx.progress(step)
            await anyio.sleep(0.05)
        if isinstance(result, Exception):
            raise result
        return result

    schema = schema or {"type": "object"}
    return Tool.from_schema(function, name=name, description=name, schema=schema, validate=dict)


TOOLS = [
    giving("test_simple_text", "Some text"),
    giving("test_image_content", IMAGE),
    giving("test_embedded_resource", PDF),
    giving("test_multiple_content_types", ["Some text", IMAGE, PDF]),
    giving("test_error_handling", OSError("It always fails")),
    giving("test_tool_with_progress", "Some text"),
    giving("json_schema_2020_12_tool", "Some text", RICH_SCHEMA),
    giving("test_logging_tool", "Some text"),
    giving("test_streaming_elicitation", "Some text"),
    giving("test_headers", "Some text", HEADER_SCHEMA),
]


async def announce(url):
    print(f"{url}/agents/suite/mcp", flush=True)
    await anyio.sleep_forever()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    service = Service(
        [Agent("suite", tools=TOOLS)],
        store=MemoryStore(),
        authenticate=lambda request: Identity("suite", ["start"]),  # it sends no token
        trusted_origins=[f"http://127.0.0.1:{port}"],
    )
    anyio.run(lambda: service.serve(port=port, beside=announce))
