"""A stdio MCP server without the SDK, which would refuse to send what faulty servers do.

It lists the tools in its variable TOOLS. A call gets its own argument `reply`, or else the server's settings.
"""

import json
import os
import sys


def answer(method, params):
    if method == "initialize":
        about = {"name": "scripted", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": json.loads(os.environ["TOOLS"])}
    if method == "tools/call":
        settings = {name: value for name, value in os.environ.items() if name != "TOOLS"}
        echo = {"content": [{"type": "text", "text": json.dumps([settings, sys.argv[1:]])}]}
        return params.get("arguments", {}).get("reply", echo)


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params", {}))
            body = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
