"""All that the tests import of the product. When code moves, only this file follows it."""

from proxy import clients, egress, files, hosts, lenient_json, sessions, settings
from proxy import formats as dialects
from proxy import opencode_places as places
from proxy import text_search as long_text
from proxy.auto_approve import approver
from proxy.auto_approve.always_ask import AlwaysAskRules
from proxy.auto_approve.approver import Approver, Desktop
from proxy.auto_approve.opencode_api import Ask, OpenCodeApi, ReviewFailed
from proxy.auto_approve.reviewer import RepositoryFacts, Reviewer, parse_verdict
from proxy.checkpoints import store as checkpoint_store
from proxy.checkpoints import survey as surveying
from proxy.checkpoints.keeper import Checkpoints
from proxy.cli import config as snippets
from proxy.cli.explain import _explain_request, explain
from proxy.cli.manage import restore
from proxy.clients import GENERIC, OPENCODE_1, OPENCODE_2, Identity, Run, code_mode, guess
from proxy.clients.vocabulary import known
from proxy.commands import effects, powershell
from proxy.commands import paths as command_paths
from proxy.commands.effects import Touch
from proxy.commands.output import Output
from proxy.commands.paths import is_env_file
from proxy.commands.script import MAX_SCRIPT_BYTES
from proxy.config import NEVER_PASSED, Config, LedgerTable, Origins, Secrets, Tools
from proxy.conversation import Channel, Content, Prompt, Served, Usage
from proxy.files import find_program
from proxy.formats import CHAT, DIALECTS, MESSAGES, RESPONSES, chat, messages, sse
from proxy.formats import base as betas
from proxy.formats import reply as replies
from proxy.formats import sse as events
from proxy.formats.base import MAX_BODY_BYTES, parse_body
from proxy.formats.held import HeldCall
from proxy.formats.reply import GAVE_UP, cost_of
from proxy.formats.texts import Texts
from proxy.git import entries_for, git_output, project_key, project_name
from proxy.guards import origins as urls
from proxy.guards.gate import Gate, GuardRules
from proxy.guards.loop_rules import RULES
from proxy.guards.loops import RunawayText
from proxy.guards.origins import Destinations, EgressPolicy, OriginPolicy
from proxy.guards.own_files import OwnFiles
from proxy.guards.profiles import without_env_matches
from proxy.guards.sent_files import UNNAMED
from proxy.launcher.doctor import proxy_findings
from proxy.launcher.lock import (
    FolderCheck,
    identify,
    lock_spec,
    locked_environment,
)
from proxy.launcher.notices import Notices, Summary
from proxy.launcher.run import for_one_run
from proxy.ledger import InForce, Outcome, Record, writing
from proxy.ledger import log as logs
from proxy.ledger import writer as ledger
from proxy.ledger import writing as reservations
from proxy.ledger import writing as retention
from proxy.ledger.database import LedgerError
from proxy.ledger.report import Report, Selection, reading
from proxy.ledger.sent import Entry as SentEntry
from proxy.ledger.sent import Fact, SentRecord
from proxy.ledger.store import LedgerStore, Sqlite
from proxy.opencode import v1_checks as permissions
from proxy.opencode import v2
from proxy.opencode import v2_checks as checks
from proxy.opencode.arguments import Arguments
from proxy.opencode.browsers import NO_BYPASS
from proxy.opencode.findings import git
from proxy.opencode.fragments import for_either as fragment_for_either
from proxy.opencode.lock_spec import LockSpec
from proxy.opencode.models import LastModel, ModelPicker, candidates
from proxy.opencode.process import TIMED_OUT, Child
from proxy.opencode.program import OpenCodeServer, Program, behind_shim
from proxy.opencode.v1 import Version1
from proxy.opencode.v1_checks import V1Setup, examine
from proxy.opencode.v2 import Version2
from proxy.opencode.v2_checks import V2Setup, is_denied, rule
from proxy.opencode.v2_config import settings_for
from proxy.opencode_places import administrators_folders
from proxy.private_files import indexer as contents
from proxy.project import scan as survey
from proxy.project import watch
from proxy.projects import bound
from proxy.reasons import Action, Intervention, Reason, Refusal, UserError, explained, marked_reason
from proxy.routing import admission, seal
from proxy.routing.admission import Admission
from proxy.routing.budget import Fate, Limits, Spend, charge, worst_case
from proxy.routing.catalogue import Catalog
from proxy.routing.request import Request, Rules
from proxy.routing.route import Login, routes_of
from proxy.routing.seal import PRIVACY_FIELDS, Sealed
from proxy.sandbox import bubblewrap, git_config, inside
from proxy.sandbox.git_config import Entry
from proxy.sandbox.layout import Layout
from proxy.sandbox.tool_settings import Variables, proxy_variables, without_secrets
from proxy.secrets import masking, vault
from proxy.secrets import nearby as nearby_secrets
from proxy.secrets import vault as restored
from proxy.secrets.masking import LIKE_A_PLACEHOLDER, NOTICE
from proxy.secrets.scanner import Scanner
from proxy.secrets.vendors import VENDORS
from proxy.server import capture, relay
from proxy.server import sent_log as departures
from proxy.server.control import Control
from proxy.server.sent_log import SentContent
from proxy.server.wire import BodyMemory, BodyMemoryLimit
from proxy.service import hang_up, listen, prepare
from proxy.sessions import MAX_AGE_SECONDS, MAX_SESSIONS, GuardContext, Sessions
from proxy.settings import Settings, load, load_for_a_run, merge, setting_names, validated
from proxy.status_page.statement import statement
from proxy.tool_calls import CallContext, ToolAction, ToolCall, ToolRole
from proxy.upstream import catalogue as catalog
from proxy.upstream.gateway import joined
from proxy.upstream.send import Upstream
from proxy.workspaces import Workspace
