"""Finds the frameworks that keep offers without answering, so that no other framework gets them."""

import time
from dataclasses import dataclass

from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint

HOLD_SECONDS = 2.0
"""How long an offer must stay unanswered to count as held."""


@dataclass(frozen=True)
class OfferHolder:
    """A framework that has neither accepted nor declined some offers."""

    id: str
    name: str
    agent_ids: tuple[str, ...]  # the agents whose resources those offers have


def offer_holders(master: Endpoint) -> list[OfferHolder]:
    """Returns the frameworks that leave an offer unanswered for the next HOLD_SECONDS.

    The master does not say how old an offer is, so this asks twice and sleeps in between. It
    returns at once if no offer is out.
    """
    if not (before := _frameworks_with_offers(master)):
        return []
    time.sleep(HOLD_SECONDS)
    old = {offer["id"] for framework in before for offer in framework["offers"]}
    holders = []
    for framework in _frameworks_with_offers(master):
        if agents := {offer["slave_id"] for offer in framework["offers"] if offer["id"] in old}:
            holders.append(OfferHolder(framework["id"], framework["name"], tuple(sorted(agents))))
    return holders


def _frameworks_with_offers(master: Endpoint) -> list[Json]:
    # The operator API has only the sum of a framework's offers, and not their ids.
    return [each for each in master.get("/frameworks")["frameworks"] if each["offers"]]
