"""The pass that checks each network, and records it for the manifest and for `htp graph`."""

from __future__ import annotations

import json
from typing import Any

import htp
from htp_async.channels.networks import Network
from htp_csp.checking.capacities import require_fitting
from htp_csp.checking.endings import require_ending
from htp_csp.checking.races import require_no_races
from htp_csp.checking.reports import refusal
from htp_csp.checking.verdicts import Checker, Failure, Verdict
from htp_csp.items import Field, Item
from htp_csp.pictures import FILE, FORMAT
from htp_passes.base import offers
from htp_passes.channels.sections import Sections, networks_in, require_supported
from htp_passes.dependences import Dependences
from htp_tile.dtypes import as_dtype
from htp_tile.normal.unit import TileUnit


class CheckNetworks(htp.Pass):
    requires = ("tile.normal-form",)

    def foresee(self, unit: htp.Unit, context: htp.Context) -> None:
        _checked(unit, context.target)

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        checked = _checked(unit, context.target)
        unit.entrypoints[0]["networks"] = [_summary(each.network, verdict) for each, verdict in checked]
        written = {"format": FORMAT, "networks": [_structure(each) for each, _ in checked]}
        unit.files[FILE] = (json.dumps(written, indent=1) + "\n").encode()


def _checked(unit: htp.Unit, target: htp.Target) -> list[tuple[Sections, Verdict]]:
    assert isinstance(unit, TileUnit)
    dependences, found = Dependences(unit.entry), []
    for sections in networks_in(unit.entry.body):
        checker = Checker(sections, dependences)
        try:
            found.append((sections, checker.check()))
        except Failure as failure:
            raise refusal(checker, failure) from None
        require_ending(sections)
        require_no_races(checker)
        require_fitting(sections, dependences, target)
        if not offers(target, "tile.references"):
            require_supported(sections, target)
    return found


def _summary(network: Network, verdict: Verdict) -> dict[str, Any]:
    return {
        "name": network.name,
        "deadlock_freedom": "watched" if verdict.deadlock else "proved",
        "counts": "watched" if verdict.counts else "proved",
        "reasons": list(dict.fromkeys([*verdict.deadlock, *verdict.counts])),
    }


def _structure(sections: Sections) -> dict[str, Any]:
    network, channels = sections.network, []
    for each, bounds in zip(network.channels, sections.bounds, strict=True):
        item = Item(tuple(map(Field, map(as_dtype, each.dtypes), bounds, each.weak)), each.form)
        ends = {"from": network.processes[each.writer].name, "to": network.processes[each.reader].name}
        channels.append(
            {"name": each.name, "item": repr(item), "capacity": each.capacity, "affine": each.is_affine, **ends}
        )
    processes = [
        {"name": each.name, "kind": each.kind, "level": each.level} | ({"rank": each.rank} if each.rank else {})
        for each in network.processes
    ]
    return {"name": network.name, "processes": processes, "channels": channels}
