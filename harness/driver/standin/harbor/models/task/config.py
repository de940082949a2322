"""What a task offers its agent."""

from __future__ import annotations

from _drydock.records import Record


class MCPServerConfig(Record):
    """An MCP server, reachable from inside the environment."""

    name: str
    transport: str
    url: str | None
    command: str | None
    args: list[str]
    headers: dict[str, str]
