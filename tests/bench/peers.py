"""The programs under test: how each is installed, and started against one upstream."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.provider import MODEL
from tests.support.proxy import KEY

CACHE = Path.home() / ".cache/zdrgate-tests"
LITELLM, PORTKEY = CACHE / "litellm", CACHE / "portkey"
NAMES = ("relay", "zdrgate", "nginx", "portkey", "litellm")
NGINX = """daemon off; master_process off; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_max_body_size 64m; client_body_buffer_size 1m;
  client_body_temp_path {0}; proxy_temp_path {0};
  upstream model {{ server 127.0.0.1:{2}; keepalive 8; }}
  server {{ listen 127.0.0.1:{1}; location / {{ proxy_pass http://model; proxy_buffering off;
    proxy_http_version 1.1; proxy_set_header Connection ""; }} }} }}"""


@dataclass
class Launch:
    command: list
    env: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def install(names):
    if "nginx" in names and not shutil.which("nginx"):
        raise SystemExit("install nginx, or leave it out of --only")
    if "litellm" in names and not (LITELLM / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", LITELLM], check=True)
        subprocess.run([LITELLM / "bin/pip", "install", "--quiet", "litellm[proxy]"], check=True)
    if "portkey" in names and not (PORTKEY / "node_modules").exists():
        PORTKEY.mkdir(parents=True, exist_ok=True)
        # It streams only with these versions.
        overrides = {"hono": "4.9.7", "@hono/node-server": "1.13.5", "@hono/node-ws": "1.2.0"}
        package = {"dependencies": {"@portkey-ai/gateway": "1.15.2"}, "overrides": overrides}
        (PORTKEY / "package.json").write_text(json.dumps(package))
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=PORTKEY, check=True)


def launch(name, port, provider, folder):
    if name == "relay":
        return Launch([sys.executable, Path(__file__).with_name("relay.py"), port, provider.url])
    if name == "zdrgate":
        (folder / "zdrgate.toml").write_text(f'openrouter.base_url = "{provider.url}"')
        options = ["--config", folder / "zdrgate.toml", "--port", port, "--egress-port", 0]
        return Launch(
            [sys.executable, "-m", "proxy", "serve", *options], {"OPENROUTER_API_KEY": KEY}
        )
    if name == "nginx":
        (folder / "nginx.conf").write_text(NGINX.format(folder, port, provider.port))
        return Launch(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"])
    if name == "portkey":
        script = PORTKEY / "node_modules/@portkey-ai/gateway/build/start-server.js"
        headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": provider.url}
        return Launch(
            ["node", script, f"--port={port}", "--headless"], {"NODE_ENV": "production"}, headers
        )
    target = {"model": f"openrouter/{MODEL}", "api_base": provider.url, "api_key": KEY}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": target}]}
    config |= {"litellm_settings": {"telemetry": False}, "general_settings": {"master_key": KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [LITELLM / "bin/litellm", "--config", folder / "litellm.yaml", "--host", "127.0.0.1"]
    return Launch([*command, "--port", port], {"LITELLM_LOCAL_MODEL_COST_MAP": "True"})
