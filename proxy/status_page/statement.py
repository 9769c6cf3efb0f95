"""The statement, for someone else to read. It is green only if nothing is in doubt."""

import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import psutil

from proxy import Json
from proxy.ledger import NOT_RECORDED, RouteAssurance
from proxy.ledger.report import Grouping, Report, Selection, reading
from proxy.ledger.sent import Entry, Fact, SentRecord, among
from proxy.ledger.store import LedgerStore
from proxy.reasons import Action, counted, explained
from proxy.server.sent_log import SentContent
from proxy.status_page.rendering import render
from proxy.status_page.view import STOPS

_NOT_RULED_OUT = "demanded zero retention, but a provider that keeps prompts to look for abuse"
_WENT: dict[str, str] = {
    RouteAssurance.NO_CATALOG: f"{_NOT_RULED_OUT} was not ruled out, for want of OpenRouter's list",
    RouteAssurance.SAFETY_RETENTION: f"{_NOT_RULED_OUT} was allowed",
    NOT_RECORDED: f"{_NOT_RULED_OUT} may have been allowed: that is not recorded",
    RouteAssurance.CONTRACT: "went to a vendor whose contract says it keeps nothing; not verified",
    RouteAssurance.UNVERIFIED: "went to a server that may keep prompts",
}
_IN_FORCE = ("masking", "private_files", "sandbox", "profile")


class Doubt(NamedTuple):
    text: str
    first: str = ""  # day
    last: str = ""


def statement(store: LedgerStore, record: SentRecord, asked: Selection) -> str:
    """Raises LedgerError."""
    with reading(store) as db:
        today = date.fromtimestamp(time.time())
        first = date.fromisoformat(db.value("SELECT min(day) FROM totals") or str(today))
        since, until = max(asked.since or first, first), min(asked.until or today, today)
        report = Report(db, covered := replace(asked, since=since, until=until))
        counts, doubts, unplaced = report.counts(), list(_doubts_in(report)), 0
        if covered.projects:
            elsewhere = Report(db, replace(covered, projects=frozenset()))
            unplaced = elsewhere.requests_by("standing").total()
            for each in _doubts_in(elsewhere):
                doubts.append(each._replace(text=f"Not placed: {each.text}"))
        facts: Json = {
            "total": report.total(),
            "routes": report.sent("route, served_by, model, standing"),
            "in_force": {each: report.requests_by(each) for each in _IN_FORCE},
            "projects": report.groups(Grouping.PROJECT),
        }
    test = f"day BETWEEN ? AND ? AND fact IN {among([Fact.CONTACTED, Fact.UPLOADED])}"
    traffic = record.where(test, str(since), str(until))
    own = [e for e in traffic if covered.projects is None or e.project_key in covered.projects]
    days = str(since), str(until)
    of_its_files = (each for top in covered.folders for each in record.of_files(top, days))
    elsewhere_sent = [e for e in of_its_files if e.project_key not in (covered.projects or ())]
    doubts += (*_uploads_among([*own, *elsewhere_sent]), *_sent_by_others(elsewhere_sent))
    if waiting := len(list(store.waiting_files())):
        doubts.append(Doubt(f"The records of {counted(waiting, 'run')} are not in the ledger yet."))
    if record.problem:
        doubts.append(Doubt("The record of web traffic cannot be read."))
    facts |= {
        "selection": covered,
        "asked": asked,
        "made": time.strftime("%Y-%m-%d %H:%M %Z"),
        "owner": f"the user {psutil.Process().username()} of the computer {socket.gethostname()}",
        "is_shared": bool(store.url),
        "doubts": doubts,
        "unplaced": unplaced,
        "hosts": SentContent(own).hosts,
        "unplaced_hosts": SentContent(
            [e for e in traffic if not e.project_key and e not in own]
        ).hosts,
        "hosts_since": record.first_day(),
        "counts": counts,
        "stopped": [row for row in counts if row["action"] in STOPS],
    }
    return render("statement.html", facts)


def _doubts_in(report: Report) -> Iterator[Doubt]:
    def of(row: Json, what: str) -> Doubt:
        return Doubt(f"{counted(row['requests'], 'request')} {what}.", row["first"], row["last"])

    for row in report.sent("standing"):
        if row["standing"] not in (RouteAssurance.ZDR, RouteAssurance.OWN):
            yield of(row, _WENT.get(row["standing"], "went to a route of an unknown kind"))
    not_own = f"standing != '{RouteAssurance.OWN}'"
    for row in report.sent("masking", f"{not_own} AND masking != 'on'"):
        is_known = row["masking"] != NOT_RECORDED
        unknown = "left, and it is not recorded whether secrets were masked"
        yield of(row, "left with secrets not masked" if is_known else unknown)
    for row in report.sent("private_files", f"{not_own} AND private_files = 'sent'"):
        yield of(row, "could carry private files to a server that is not the user's")
    for row in report.findings():
        times, subject = counted(row["times"], "time"), row["subject"].replace("_", " ")
        what = f"{explained(row['reason'])[0]} It was {subject}"
        what = f"A secret ({subject}) was sent as it was" if row["action"] == Action.COUNT else what
        yield Doubt(f"{what}, {times}.", row["first"], row["last"])


def _uploads_among(entries: list[Entry]) -> Iterator[Doubt]:
    uploads = [each for each in entries if each.fact == Fact.UPLOADED]
    for host in dict.fromkeys(each.provider for each in uploads):
        days = [each.day for each in uploads if each.provider == host]
        text = f"The agent uploaded {counted(len(days), 'file')}, or folders, to {host}."
        yield Doubt(text, min(days), max(days))


def _sent_by_others(entries: list[Entry]) -> Iterator[Doubt]:
    if sent := [each for each in entries if each.fact == Fact.SENT]:
        files, days = counted(len({each.detail for each in sent}), "file"), [e.day for e in sent]
        text = f"Sessions that began in another folder sent the text of {files} of this project."
        yield Doubt(f"{text} Their requests are not counted here.", min(days), max(days))
