"""The `reload` and `status` commands."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

import orjson
import psutil

from proxy.conversation import Json
from proxy.policy.budget.limits import dollars
from proxy.reasons import UserError, counted, printable, say
from proxy.settings import is_writable, running_folder

_ANSWER_SECONDS = 10


def _ask_each(method: str, path: str) -> Iterator[Json]:
    if not is_writable(running_folder()):
        raise UserError(f"cannot tell what is running, since {running_folder()} cannot be written")
    for file in sorted(running_folder().glob("*.json")):
        with suppress(OSError, ValueError):
            entry = orjson.loads(file.read_bytes())
            if not _is_running(entry["pid"], since=file.stat().st_mtime):
                file.unlink()
                continue
            facts = {"pid": entry["pid"], "url": entry["url"], "project": None}
            yield facts | _ask(entry, method, path)


def _is_running(pid: int, since: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= since + 2
    return False


def _ask(entry: Json, method: str, path: str) -> Json:
    http = HTTPConnection(entry["url"].partition("//")[2], timeout=_ANSWER_SECONDS)
    with suppress(OSError, HTTPException), closing(http):
        http.request(method, path, headers={"x-zdrgate-control": entry["key"]})
        response = http.getresponse()
        if response.status == 200:
            return dict(orjson.loads(response.read()))
    return {"error": "it did not answer"}


def _name(proxy: Json) -> str:
    return printable(f"{proxy['project'] or 'serve'} ({proxy['url']})", 500)


def reload() -> int:
    answers = list(_ask_each("POST", "/control/reload"))
    for each in answers:
        if restart := each.get("needs_restart"):
            print(f"Reloaded {_name(each)}, but these need a restart: {', '.join(restart)}")
        elif "error" not in each:
            print(f"Reloaded {_name(each)}")
        if "warning" in each:
            say(f"in {_name(each)}, {each['warning']}")
    if failed := [
        f"{_name(each)} is unchanged: {each['error']}" for each in answers if "error" in each
    ]:
        raise UserError("; ".join(failed))
    if not answers:
        print("No proxy is running.")
    return 0 if answers else 1


def status(as_json: bool) -> None:
    proxies = list(_ask_each("GET", "/control/status"))
    if as_json:
        print(orjson.dumps(proxies, option=orjson.OPT_INDENT_2).decode())
    else:
        print("\n\n".join(map(_described, proxies)) or "No proxy is running.")


def _described(proxy: Json) -> str:
    if "error" in proxy:
        return f"{_name(proxy)}\n  {proxy['error']}"
    stopped = [
        f"{each['reason']} at {time.strftime('%H:%M', time.localtime(each['time']))}"
        for each in reversed(proxy["interventions"])
    ]
    if passages := proxy["passages_withheld"]:
        stopped.insert(0, f"{counted(passages, 'private passage')} withheld")
    if masked := proxy["secrets_masked"]:
        stopped.insert(0, f"{counted(masked, 'secret')} masked")
    has_its_own = proxy["run_budget_usd"] is not None
    lines = {
        "model": proxy["model"] or "none yet",
        **({"this run": _spent(proxy["run_usd"], proxy["run_budget_usd"])} if has_its_own else {}),
        "session": _spent(proxy["session_usd"], proxy["session_budget_usd"]),
        "today": _spent(proxy["today_usd"], proxy["daily_budget_usd"]),
        "acted on": ", ".join(stopped) or "nothing",
        "page": proxy["page"],
    }
    return "\n".join([_name(proxy), *(f"  {label:9} {text}" for label, text in lines.items())])


def _spent(usd: float | None, budget: float | None) -> str:
    spent = "unknown" if usd is None else dollars(usd)
    return f"{spent}, with no budget" if budget is None else f"{spent} of {dollars(budget)}"
