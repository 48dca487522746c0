"""The official Python package: as a server, or as a client that reads the page that it is given."""

import asyncio
import os
import socket
import sys


def serve():
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("sums", log_level="ERROR")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    if sys.argv[1] == "stdio":
        return server.run()
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    return uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])


async def read(mode):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}"})
    async with Client(streamable_http_client(os.environ["STOCKADE_MCP_URL"], http_client=http), mode=mode) as client:
        assert "stockade_could" in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("stockade_denials", {})).is_error
        result = await client.call_tool("read_text_file", {"path": sys.argv[1]})
        print(client.protocol_version, result.content[0].text)


if sys.argv[1] in ("stdio", "http"):
    serve()
else:
    for mode in ("auto", "legacy"):
        asyncio.run(read(mode))
