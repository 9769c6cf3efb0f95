"""Under `serve`, the folders that a request is from, and the rules that they bring."""

import asyncio
import time
from pathlib import Path

from aiohttp import web

from proxy.clients.opencode import OpenCode1, OpenCode2
from proxy.conversation import Kind
from proxy.git import entries_for
from proxy.hosts import is_loopback
from proxy.opencode_places import folder_of_session
from proxy.reasons import Reason, Refusal
from proxy.routing.request import Request, Rules
from proxy.sessions import Session
from proxy.settings import environment

_WAIT_SECONDS = 3


def is_from_this_machine(http: web.BaseRequest, request: Request) -> bool:
    """No other caller may name a folder."""
    has_a_front = any(map(http.headers.get, ("forwarded", "x-forwarded-for")))
    own_address = http.transport and http.transport.get_extra_info("sockname")[0]
    is_local = http.remote == own_address or is_loopback(http.remote or "")
    return is_local and not (has_a_front or request.caller.is_relayed or request.caller.user)


async def folders_of(request: Request, session: Session) -> list[str]:
    """Each that its session or a relative has worked in, and its own last."""
    caller = request.caller
    session.folder = caller.conventions.folder(request.prompt) or session.folder
    if session.id and not (session.folder or session.was_looked_up) and _is_opencode(request):
        stored = await asyncio.to_thread(folder_of_session, session.id, environment())
        session.folder, session.was_looked_up = session.folder or stored, True
    # A title's request has the user's prompt and no folder, and comes just before one that has.
    deadline = time.monotonic() + _WAIT_SECONDS * (caller.kind is Kind.TITLE and bool(session.id))
    while not session.folder and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    known = session.root.folders
    if Path(session.folder).is_absolute() and "\0" not in session.folder:
        known[:] = [*(each for each in known if each != session.folder), session.folder]
    return list(known)


def rules_for(general: Rules, request: Request, folders: list[str]) -> Rules:
    """Raises Refusal if its model is ruled out only for want of a folder."""
    config, model = general.config, request.prompt.model
    if not (config.projects and (folders or _is_opencode(request))):
        return general
    places = (entries_for(config, Path(each)) for each in folders[::-1] or config.projects)
    rules = general.for_a_caller(tuple(places), are_known=bool(folders))
    if not folders and general.router.serves(model) and not rules.router.serves(model):
        raise Refusal(Reason.UNKNOWN_FOLDER)
    return rules


def _is_opencode(request: Request) -> bool:
    return isinstance(request.caller.conventions, OpenCode1 | OpenCode2)
