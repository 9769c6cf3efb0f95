"""An MCP server that notes its calls in one file, and answers with another if it is given."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}}}

for line in sys.stdin:
    request, result = json.loads(line), {}
    if request.get("method") == "initialize":
        result = request["params"] | {"capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "stub", "version": "1"}
    elif request.get("method") == "tools/list":
        result = {
            "tools": [
                {"name": "lookup" if sys.argv[2:] else "browser_navigate", "inputSchema": SCHEMA}
            ]
        }
    elif request.get("method") == "tools/call":
        with Path(sys.argv[1]).open("a") as log:
            print(json.dumps(request["params"]["arguments"]), file=log)
        text = json.dumps({"found": Path(sys.argv[2]).read_text()}) if sys.argv[2:] else "noted"
        result = {"content": [{"type": "text", "text": text}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
