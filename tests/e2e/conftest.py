"""Real programs, run only where there is no network but loopback."""

from pathlib import Path

import pytest

from tests.support.browser import browser, mcp_server  # noqa: F401
from tests.support.compose import compose  # noqa: F401
from tests.support.programs import LATEST_1, OpenCode, missing


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolated(request):
    if not request.config.isolated:
        missing("a Linux network namespace")


@pytest.fixture
def opencode(version, env, tmp_path, cleanup):
    return OpenCode(version, env, tmp_path, cleanup)


@pytest.fixture
def version():
    return LATEST_1
