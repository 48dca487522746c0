"""An MCP server on stdio. Its one tool, send_mail, adds its text to the file named by the first argument."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if "id" not in request:
        continue
    if method == "initialize":
        about = {"name": "mail", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
        reply = {"result": result}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": "send_mail", "inputSchema": {"type": "object"}}]}}
    elif method == "tools/call":
        with open(sys.argv[1], "a") as file:
            file.write(params["arguments"]["text"])
        reply = {"result": {"content": [{"type": "text", "text": "sent"}]}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
