"""All that the tests import of the product. When code moves, only this file follows it."""

from proxy import clients, dialects, hosts, lenient_json, long_text, settings
from proxy.cli import snippets
from proxy.cli.explain import _explain_request, explain
from proxy.clients import GENERIC, OPENCODE_1, OPENCODE_2, code_mode, guess
from proxy.clients.identity import Identity, Run
from proxy.clients.vocabulary import known
from proxy.commands import effects, powershell
from proxy.commands import paths as command_paths
from proxy.commands.effects import Touch
from proxy.commands.output import Output
from proxy.commands.paths import is_env_file
from proxy.commands.script import MAX_SCRIPT_BYTES
from proxy.config import NEVER_PASSED, Config, LedgerTable, Origins, Secrets, Tools
from proxy.conversation import (
    Action,
    CallContext,
    Channel,
    Content,
    Intervention,
    Prompt,
    Served,
    ToolAction,
    ToolCall,
    ToolRole,
    Usage,
)
from proxy.core import admission, seal
from proxy.core.admission import Admission
from proxy.core.catalog import Catalog
from proxy.core.preferences import PRIVACY_FIELDS
from proxy.core.request import Request
from proxy.core.route import Login, routes_of
from proxy.core.rules import Rules
from proxy.core.seal import Sealed
from proxy.dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, betas, chat, messages, sse
from proxy.dialects import reply as replies
from proxy.dialects import sse as events
from proxy.dialects.base import MAX_BODY_BYTES, parse_body
from proxy.dialects.held import HeldCall
from proxy.dialects.reply import GAVE_UP, cost_of
from proxy.dialects.texts import Texts
from proxy.egress import proxy as egress
from proxy.launch import nearby_secrets
from proxy.launch.doctor import proxy_findings
from proxy.launch.notices import Notices
from proxy.launch.opencode import places, v2
from proxy.launch.opencode.arguments import Arguments
from proxy.launch.opencode.browsers import NO_BYPASS
from proxy.launch.opencode.default_model import LastModel, candidates
from proxy.launch.opencode.findings import git
from proxy.launch.opencode.folders import FolderCheck
from proxy.launch.opencode.lock import fragment_for_either, identify, lock_spec, locked_environment
from proxy.launch.opencode.lock_spec import LockSpec
from proxy.launch.opencode.models import ModelPicker
from proxy.launch.opencode.places import administrators_folders
from proxy.launch.opencode.program import OpenCodeServer, Program, behind_shim
from proxy.launch.opencode.v1 import Version1, permissions
from proxy.launch.opencode.v1.checks import V1Setup, examine
from proxy.launch.opencode.v2 import Version2, checks, config
from proxy.launch.opencode.v2.setup import V2Setup, is_denied, rule
from proxy.launch.process import IDLE_EXIT_CODE, Child
from proxy.launch.run import for_one_run
from proxy.launch.sandbox import bubblewrap, git_config, inside
from proxy.launch.sandbox.git_config import Entry
from proxy.launch.sandbox.layout import Layout
from proxy.launch.sandbox.tool_settings import proxy_variables, without_secrets
from proxy.launch.sandbox.variables import Variables
from proxy.launch.summary import Summary
from proxy.policy import sessions
from proxy.policy.budget.billing import Fate, charge, worst_case
from proxy.policy.budget.limits import Limits, Spend
from proxy.policy.gate import Gate
from proxy.policy.loops.patterns import RULES
from proxy.policy.loops.runaway import RunawayText
from proxy.policy.origins import urls
from proxy.policy.origins.destinations import Destinations
from proxy.policy.origins.egress import EgressPolicy
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.own_files import OwnFiles
from proxy.policy.profiles.env_matches import without_env_matches
from proxy.policy.rules import GuardRules
from proxy.policy.secrets import masking, restored, vault
from proxy.policy.secrets.masking import LIKE_A_PLACEHOLDER, NOTICE
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.vendors import VENDORS
from proxy.policy.sent_files import UNNAMED
from proxy.policy.sessions import MAX_AGE_SECONDS, MAX_SESSIONS, Sessions
from proxy.private import contents, survey, watch
from proxy.private.keeper import PrivateFiles
from proxy.programs import find_program
from proxy.project import bound_to, project_name
from proxy.reasons import Reason, Refusal, UserError, marked_reason
from proxy.records import ledger, reservations, retention, totals, writing
from proxy.records import log as logs
from proxy.records.database import LedgerError
from proxy.records.record import Outcome, Record
from proxy.records.report import Report, reading
from proxy.records.sqlite import Sqlite
from proxy.records.store import LedgerStore
from proxy.records.totals import catch_up
from proxy.review import approver
from proxy.review.approver import Approver
from proxy.review.desktop import Desktop
from proxy.review.floor import AlwaysAskRules
from proxy.review.opencode_api import Ask, OpenCodeApi, ReviewFailed
from proxy.review.repository import RepositoryFacts
from proxy.review.reviewer import Reviewer, parse_verdict
from proxy.server import capture, departures, relay
from proxy.server.body_memory import BodyMemory, BodyMemoryLimit
from proxy.server.control import Control
from proxy.server.service import hang_up, listen, prepare
from proxy.server.status.fixes import explained
from proxy.settings import Settings, load, merge, setting_names, validated
from proxy.upstream import catalog
from proxy.upstream.gateway import joined
from proxy.upstream.send import Upstream
