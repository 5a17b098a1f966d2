"""An MCP server on stdin and stdout. Its one tool, `read_note`, reads a file in the folder of the first argument."""

import json
import sys
from pathlib import Path
from typing import Any

SCHEMA = {"type": "object", "properties": {"file": {"type": "string"}}, "required": ["file"]}
TOOL = {
    "name": "read_note",
    "description": "Reads a note.",
    "inputSchema": SCHEMA,
    "annotations": {"readOnlyHint": True},
}


def answer(method: str, parameters: dict[str, Any]) -> dict[str, object]:
    if method == "initialize":
        about = {"serverInfo": {"name": "vault", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": parameters["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        text = Path(sys.argv[1], parameters["arguments"]["file"]).read_text()
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "There is no such method."}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
