"""A server's list of tools, and how long it can be relied on."""

import math

import anyio
from anyio.abc import TaskGroup
from mcp import Client, MCPError, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import DELIVERY, Delivery


class Listing:
    def __init__(self) -> None:
        self.tools: dict[str, types.Tool] = {}
        self._doubted = False
        self._expires = math.inf
        self._announces = self._subscribed = self._acknowledged = False
        self._last_result = -math.inf

    @property
    def in_doubt(self) -> bool:
        """A subscription keeps a list past its expiry, unless news may still be on its way."""
        if self._doubted or (self._announces and not self._acknowledged):
            return True
        now = anyio.current_time()
        informed = self._acknowledged and now > self._last_result + limits.NEWS_SECONDS
        return now >= self._expires and not informed

    def doubt(self) -> None:
        self._doubted = True

    def note_result(self) -> None:
        """A call may have changed the tools, and its result can overtake the announcement."""
        self._last_result = anyio.current_time()

    async def refresh(self, client: Client, group: TaskGroup) -> None:
        """Older protocols announce changes unasked; newer ones only to a subscriber."""
        self._doubted, self._last_result = False, -math.inf
        modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        offered = client.server_capabilities.tools
        self._announces = bool(modern and offered and offered.list_changed)
        if self._announces and not self._subscribed:
            self._subscribed = True
            group.start_soon(self._listen, client)
        self.tools, seconds = await _fetch(client, modern)
        if modern:
            self._expires = anyio.current_time() + seconds

    async def _listen(self, client: Client) -> None:
        """Nothing waits for this, since a gateway may hold back a stream that never ends."""
        DELIVERY.set(Delivery())
        try:
            async with client.listen(tools_list_changed=True) as changes:
                self._acknowledged = bool(changes.honored.tools_list_changed)
                self.doubt()  # What changed before now is not announced.
                async for _ in changes:
                    pass  # The connection has seen it already, in order with the results.
        except Exception:
            pass  # Refused or lost. Each call gets a new list, and tries to subscribe again.
        finally:
            self._subscribed = self._acknowledged = False


async def _fetch(client: Client, modern: bool) -> tuple[dict[str, types.Tool], float]:
    """Every page, and the seconds for which the server lets them be kept.

    An empty cursor is a cursor. But some servers end their list with one, and then refuse it or
    start again.
    """
    tools: dict[str, types.Tool] = {}
    cursor, seconds = None, math.inf
    for _ in range(limits.PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and (not modern or error.code == types.INVALID_PARAMS):
                return tools, seconds
            raise
        known = len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        seconds = min(seconds, page.ttl_ms / 1000)
        if len(tools) > limits.TOOLS:
            break
        repeats = cursor == "" and len(tools) == known and (page.tools or page.next_cursor == "")
        if repeats or (cursor := page.next_cursor) is None:
            return tools, seconds
    raise ValueError(f"it has over {limits.TOOLS} tools or {limits.PAGES} pages of them")
