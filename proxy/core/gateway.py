"""What a team's zdrgate says of itself to a member's, and the routes that follow from that."""

from pydantic import BaseModel, ConfigDict

from proxy.config import ModelPrice, WireFormat


class _GatewayMessage(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)  # a newer gateway may say more


class OfferedRoute(_GatewayMessage):
    retention: str
    format: WireFormat = "chat"
    prices: dict[str, ModelPrice] = {}
    models: dict[str, int | None] = {}  # with their context limits


class Offer(_GatewayMessage):
    user: str
    routes: dict[str, OfferedRoute]
    aliases: dict[str, str] = {}
    allow: list[str] = ["*"]
    deny: list[str] = []
    allows_safety_retention: bool = False
    stops_loops: bool = False
    restates: bool = False
