"""The floor: the least that a Python proxy can do and still add the two privacy fields."""

import sys

import aiohttp
import orjson
from aiohttp import web

PORT, UPSTREAM = int(sys.argv[1]), sys.argv[2]
SESSION = web.AppKey("session", aiohttp.ClientSession)


async def relay(request):
    body = orjson.loads(await request.read())
    body["provider"] = {"zdr": True, "data_collection": "deny"}
    headers = {"Content-Type": "application/json"}
    session = request.app[SESSION]
    async with session.post(
        f"{UPSTREAM}/{request.match_info['path']}", data=orjson.dumps(body), headers=headers
    ) as reply:
        if not body.get("stream"):
            return web.Response(body=await reply.read(), content_type=reply.content_type)
        response = web.StreamResponse(headers={"Content-Type": reply.content_type})
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
        return response


async def client(app):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as app[SESSION]:
        yield


app = web.Application(client_max_size=2**26)
app.cleanup_ctx.append(client)
app.router.add_post("/v1/{path:.+}", relay)
web.run_app(app, host="127.0.0.1", port=PORT, access_log=None)
