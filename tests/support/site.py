"""A web site on loopback that notes every connection."""

from aiohttp import web


class Site:
    async def start(self, host, cleanup, pages=None, port=0):
        self.connections, self.requests, self.pages = 0, [], pages or {}
        site = self

        class Counting(web.Server):
            def __call__(self):
                site.connections += 1
                return super().__call__()

        runner = web.ServerRunner(Counting(self._handle), shutdown_timeout=0.01)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port).start()
        self.port = runner.addresses[0][1]
        self.authority = f"{host}:{self.port}"
        self.url = f"http://{self.authority}"
        return self

    async def _handle(self, request):
        self.requests.append(request)
        page = self.pages.get(request.path, "Hello from the site")
        if page.startswith("http"):
            raise web.HTTPFound(page)
        return web.Response(text=page + await request.text(), content_type="text/html")
