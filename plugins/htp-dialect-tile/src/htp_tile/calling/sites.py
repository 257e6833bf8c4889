"""Shows what compiled code reports by number: a check that failed, or a print."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import htp
from htp_tile.sources import restored


def failure_at(site: Mapping[str, Any], values: Iterable[int], kernel: htp.Location | None = None) -> htp.Error:
    """The site has the `code`, `message` and `hint` of an `op.check`, and its place as JSON in `where`."""
    where = htp.Location.from_json(site["where"]) if site.get("where") else kernel
    return htp.Error(site["code"], site["message"].format(*values), where=restored(where), hint=site.get("hint", ""))


def raise_recorded(
    records: Iterable[Sequence[int]], sites: Mapping[int, Mapping[str, Any]], kernel: htp.Location | None, code: str
) -> None:
    """A record is a site's number, or 0 if nothing failed, and then its values. `code` is for an unknown number."""
    for site, *values in records:
        if site in sites:
            failure = failure_at(sites[site], values, kernel)
            str(failure)  # a damaged site must fail here, where the caller can name the file, and not when it is shown
            raise failure
        if site:
            message = f"a kernel reported the unknown site {site}"
            raise htp.Error(code, message, where=restored(kernel), hint="compile the program again")


def print_at(site: Mapping[str, Any], tiles: Iterable[Any]) -> None:
    """The site has `sep`, `end`, and the items in `print`. Each that is not a string stands for the next array."""
    arrays = iter(tiles)
    texts = [item if isinstance(item, str) else str(next(arrays)[()]) for item in site["print"]]
    print(site["sep"].join(texts) + site["end"], end="")  # in one write, so that threads' lines stay whole
