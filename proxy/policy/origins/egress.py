"""What the egress proxy refuses beyond the origin policy."""

from proxy import hosts
from proxy.config import READ_ONLY, Config
from proxy.policy.origins.urls import OriginPolicy, lifted_by
from proxy.reasons import Reason, Refusal

_OPENCODE_CATALOGUE = "models.opencode.ai"  # a list of models, fetched with no prompt


class EgressPolicy:
    def __init__(self, config: Config) -> None:
        self._egress = config.egress
        self._closed = config.tools.profile == READ_ONLY
        self._local_only = config.privacy.local_only
        self._origins = OriginPolicy(config.origins)

    def judge_name(self, host: str) -> Refusal | None:
        """Before it is resolved, so that a refused name causes no look-up."""
        if self._closed:
            return Refusal(Reason.EGRESS_CLOSED)
        if self._local_only and host in hosts.OPENROUTER:
            return Refusal(Reason.LOCAL_ONLY)
        if not self._origins.allow.names(host):
            if host in hosts.OPENCODE and host != _OPENCODE_CATALOGUE:
                return lifted_by(Reason.ZEN_HOST, host)
            if self._egress.model_providers == "deny" and host in hosts.MODEL_VENDORS:
                return lifted_by(Reason.PROVIDER_HOST, host)
        return self._origins.judge_host(host)

    def judge_answer(self, host: str, address: str) -> Refusal | None:
        """An allowed name may not lead to a blocked address, unless it is a metadata name."""
        allow = self._origins.allow
        if host in hosts.METADATA and allow.names(host):
            return None
        if refusal := self._origins.judge_blocks(address):
            return refusal
        is_public = all(each.is_global for each in hosts.addresses_in(address)[-1:])
        if (
            self._egress.private_networks == "allow"
            or is_public
            or host in allow
            or address in allow
        ):
            return None
        return lifted_by(Reason.PRIVATE_NETWORK, host)
