"""The real llama.cpp and Ollama, with a model of 135 million parameters."""

import json
import os
import shutil
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.network import free_port
from tests.support.programs import installed

HERE = Path(__file__).parent
CONTEXT = 1024


def _wait_for(url):
    for _ in range(600):
        with suppress(OSError), urllib.request.urlopen(url):
            return
        time.sleep(0.1)
    raise TimeoutError(url)


@contextmanager
def _running(command, url, env=None):
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
    ) as server:
        try:
            _wait_for(url)
            yield
        finally:
            server.terminate()


@contextmanager
def both(folder):
    """The base URL of each, by name. Ollama converts the model, and llama.cpp loads that copy."""
    program, ollama, llama = installed("ollama/bin/ollama"), free_port(), free_port()
    env = os.environ | {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{ollama}"}
    urls = {"ollama": f"http://127.0.0.1:{ollama}/v1", "llama": f"http://127.0.0.1:{llama}/v1"}
    shutil.copytree(installed("small-model"), folder / "model")
    shutil.copy(HERE / "Modelfile", folder)
    with ExitStack() as stack:
        stack.enter_context(_running([program, "serve"], f"{urls['ollama']}/models", env))
        create = [program, "create", "smol"]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
        [manifest] = folder.glob(".ollama/models/manifests/**/smol/latest")
        weights = max(json.loads(manifest.read_text())["layers"], key=lambda layer: layer["size"])
        command = [
            installed("llama.cpp/bin/llama-server"),
            "--port",
            str(llama),
            "--alias",
            "smol",
            "--jinja",
        ]
        command += ["-m", folder / ".ollama/models/blobs" / weights["digest"].replace(":", "-")]
        command += ["--chat-template-file", HERE / "template.jinja", "--reasoning-budget", "6"]
        command += ["-c", str(CONTEXT), "-t", "1", "-np", "1"]
        stack.enter_context(_running(command, f"http://127.0.0.1:{llama}/health"))
        yield urls
