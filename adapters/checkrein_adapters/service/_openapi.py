"""The OpenAPI document, made from the table of routes."""

from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.routing import compile_path

from checkrein import events
from checkrein_adapters.service import _mcp, _problems, _wire
from checkrein_adapters.service._endpoint import Endpoint
from checkrein_adapters.service._routes import ENDPOINTS

_Json = dict[str, Any]
_REFERENCE = "#/components/schemas/{name}"
_MESSAGE = {"application/json": {"schema": {"type": "object", "description": "A JSON-RPC message"}}}
_JSON_RPC = {
    "requestBody": {"required": True, "content": _MESSAGE},
    "responses": {
        "200": {"description": "OK", "content": {**_MESSAGE, "text/event-stream": {}}},
        "202": {"description": "Accepted"},
        "default": {"description": "A JSON-RPC error", "content": _MESSAGE},
    },
}


def document(prefix: str, agents: list[str]) -> _Json:
    schemas: _Json = {}
    paths: dict[str, _Json] = {}
    for endpoint in ENDPOINTS:
        path = compile_path(endpoint.path)[1]
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    schemas["NewRun"]["examples"] = [{"agent": name, "prompt": "Hello"} for name in agents[:1]]
    return {
        "openapi": "3.1.0",
        "info": {"title": "checkrein", "version": version("checkrein")},
        "servers": [{"url": prefix or "/"}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: _Json) -> _Json:
    def schema(kind: Any) -> _Json:
        (found,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        schemas.update(components)
        return found

    types = endpoint.types
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in compile_path(endpoint.path)[2]
    ]
    for part, place in ("query", "query"), ("headers", "header"):
        if part in types:
            schema(types[part])
            fields = schemas.pop(types[part].__name__)["properties"]
            parameters += [{"name": n, "in": place, "schema": s} for n, s in fields.items()]
    if endpoint.frames:
        content = {"text/event-stream": {"schema": {"description": endpoint.frames}}}
    elif types["return"] is Response:
        content = {"text/event-stream": {"schema": _frame(schema(events.Event), schema(_wire.Run))}}
    else:
        content = {"application/json": {"schema": schema(types["return"])}}
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, "content": content}
        for status in endpoint.statuses
    }
    responses.get("204", {}).pop("content", None)
    responses["default"] = {
        "description": f"A problem. Its code is one of: {', '.join(_problems.STATUSES)}",
        "headers": {
            "Retry-After": {"description": "At 429 and 503", "schema": {"type": "integer"}}
        },
        "content": {_problems.MEDIA_TYPE: {"schema": schema(_wire.Problem)}},
    }
    operation: _Json = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": parameters,
        "responses": responses,
    }
    if endpoint.roles is None:
        operation["security"] = []
    elif endpoint.roles:
        operation["description"] = f"Needs the role {' or '.join(endpoint.roles)}."
    if "body" in types:
        operation["requestBody"] = {
            "required": any(field.required for field in msgspec.structs.fields(types["body"])),
            "content": {"application/json": {"schema": schema(types["body"])}},
        }
    return operation | _JSON_RPC if endpoint is _mcp.ENDPOINT else operation


def _frame(event: _Json, run: _Json) -> _Json:
    data = {"contentMediaType": "application/json", "contentSchema": {"anyOf": [event, run]}}
    return {
        "type": "object",
        "description": "One frame. `data` is JSON: an event, or for `paused` and `end` a Run.",
        "properties": {
            "id": {"type": "string", "pattern": "^[0-9]*$"},
            "event": {"enum": ["message", "paused", "end"]},
            "data": {"type": "string", **data},
        },
    }
