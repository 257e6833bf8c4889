"""Calls a package that has processes, serving what they ask of the host."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import htp
from htp_async.channels.networks import network_in
from htp_async.channels.ranks import with_runners
from htp_async.channels.requests import Requests
from htp_cpu import native
from htp_cpu.reports import arrays_in, fail
from htp_cpu.tracing import Code
from htp_tile.calling import array_entry, native_entry
from htp_tile.calling.memory import address_of, array_at, words_of
from htp_tile.calling.sites import print_at
from htp_tile.dtypes import as_dtype, i64
from htp_tile.signature import Signature


def network_entry(package: htp.Package, signature: Signature, code: Code) -> Callable[..., Any]:
    bell, entry, sites = native.Bell(), code.entry(), code.launch["sites"]

    def launch(words: bytes, arguments: object = None) -> None:
        status, requests = native.Status(), Requests(bell, arguments, code.host_sink())
        with native.receiving(status, partial(_serve, sites, requests)):
            outcome = entry(words, status)
        try:
            if outcome:
                fail(outcome, status, sites, signature.where)
        except htp.Error as error:
            requests.explained(error)
            raise

    def launch_keeping_arrays(dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Any]) -> None:
        launch(b"".join(map(_words, (*dims, *arguments, *results))), (arguments, results))

    is_hosted = any("host" in site for site in sites)
    call = array_entry(signature, launch_keeping_arrays) if is_hosted else native_entry(signature, launch)
    return with_runners(package, signature, [network_in(site["network"]) for site in sites if "network" in site], call)


def _words(argument: Any) -> bytes:
    if isinstance(argument, int | float):
        return struct.pack("d" if isinstance(argument, float) else "q", argument)
    words = words_of(argument, address_of(argument))
    return struct.pack(f"{len(words)}q", *words)


def _serve(sites: list[dict[str, Any]], requests: Requests, number: int, words: Any) -> None:
    site = sites[number]
    if "print" in site:
        print_at(site, arrays_in(site["print"], words))
    elif "lend" in site:
        words[0] = requests.lend(words[1 : 1 + site["rank"]], as_dtype(site["lend"]))
    elif "host" in site:
        tensors = list(arrays_in(site["host"], words, requests.kept))
        requests.begin(site["described"], site["process"], site["number"], tensors)
    else:
        requests.report(site["network"], array_at(words[0], [network_in(site["network"]).words], [1], i64.dtype))
