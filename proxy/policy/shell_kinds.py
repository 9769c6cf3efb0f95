"""Which shell will run a call's commands. The guards read bash, so the others are translated."""

import re

from proxy.conversation import ToolAction
from proxy.policy import paths, powershell

_HERE_DOCUMENT = re.compile(r"""\A[^\n'"#]*<<""")
_ONLY_POWERSHELL = re.compile(
    r"\$env:|^\s*\$\w+\s*=|\]::|\b(?:Get|Set|New|Add|Out|Invoke|Start|Remove|Copy|Move)-[A-Z]", re.M
)


def translate(shell: str, folder: str, use: ToolAction) -> None:
    """`shell` is the one that the client names. If it names none, a doubt gets both readings."""
    if use.as_typed or not use.commands:
        return
    if translator := powershell.TRANSLATORS.get(use.tool if use.tool == "powershell" else shell):
        use.as_typed, use.commands = use.commands, [translator(each) for each in use.commands]
    elif not shell:
        on_windows = paths.is_windows(folder) and use.tool != "bash"
        use.as_typed = [c for c in use.commands if _may_be_powershell(c, on_windows)]
        use.commands += map(powershell.as_bash, use.as_typed)


def _may_be_powershell(command: str, on_windows: bool) -> bool:
    """It has no here-documents, and one may hold any language."""
    return not _HERE_DOCUMENT.search(command) and (
        on_windows or bool(_ONLY_POWERSHELL.search(command))
    )
