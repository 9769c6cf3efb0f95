"""One server, on another host, for git and for npm's, Python's and Go's packages."""

import asyncio
import base64
import hashlib
import io
import json
import os
import tarfile
import zipfile

from aiohttp import web

from tests.support.network import ELSEWHERE, listeners_elsewhere


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return data.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class PackageServer:
    """`repositories` is a folder of bare ones. `asked` has the path of each request."""

    async def start(self, repositories, cleanup):
        [listener] = listeners_elsewhere(1)
        self.url = f"http://{ELSEWHERE}:{listener.getsockname()[1]}"
        self.asked, self.files, self._repositories = [], {"/hello": b"hello\n"}, repositories
        await (runner := web.ServerRunner(web.Server(self._handle))).setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        return self

    def add_npm(self, name, **fields):
        package = {"name": name, "version": "1.0.0"} | fields
        files = {"package/package.json": json.dumps(package), "package/index.js": "exports.n = 42"}
        tarball = self.files[f"/npm/{name}.tgz"] = _tar(files)
        digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        release = package | {
            "dist": {"tarball": f"{self.url}/npm/{name}.tgz", "integrity": f"sha512-{digest}"}
        }
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
        self.files[f"/npm/{name}"] = json.dumps(
            listing | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}}
        ).encode()

    def add_wheel(self, name):
        about = f"{name}-1.0.dist-info"
        self.files[f"/{name}-1.0-py3-none-any.whl"] = _zip(
            {
                f"{name}.py": "n = 42\n",
                f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{about}/RECORD": "",
            }
        )
        self.files[f"/simple/{name}/"] = f'<a href="/{name}-1.0-py3-none-any.whl">a</a>'.encode()

    def add_go(self, module):
        at, declaration = f"/go/{module}/@v", f"module {module}\n"
        source = {"go.mod": declaration, "a.go": "package tiny\nconst N = 42\n"}
        self.files |= {
            f"{at}/list": b"v1.0.0\n",
            f"{at}/v1.0.0.info": b'{"Version": "v1.0.0"}',
            f"{at}/v1.0.0.mod": declaration.encode(),
            f"{at}/v1.0.0.zip": _zip(
                {f"{module}@v1.0.0/{name}": text for name, text in source.items()}
            ),
        }

    async def _handle(self, request):
        self.asked.append(request.path)
        if request.path.startswith("/git/"):
            return await self._git(request)
        if request.path not in self.files:
            return web.Response(status=404)
        kind = "text/html" if request.path.endswith("/") else "application/json"
        return web.Response(body=self.files[request.path], content_type=kind)

    async def _git(self, request):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self._repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path.removeprefix("/git"),
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        owner, pipe = self._repositories.stat().st_uid, asyncio.subprocess.PIPE
        backend = await asyncio.create_subprocess_exec(
            "git", "http-backend", env=env, user=owner, stdin=pipe, stdout=pipe
        )
        head, _, body = (await backend.communicate(await request.read()))[0].partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(
            body=body, status=int(headers.pop("Status", "200")[:3]), headers=headers
        )
