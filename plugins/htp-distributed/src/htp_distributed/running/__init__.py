"""`htp run` on several ranks. Every run asks here, so nothing is imported unless it is needed."""

from __future__ import annotations

from collections.abc import Sequence

from htp_distributed import environment
from htp_tile.running.ranks import Site


def site_for(ranks: int | None, words: Sequence[str]) -> Site | None:
    """The `run-site` extension."""
    place = environment.place()
    if place is None and ranks is None and not any(".safetensors" in word for word in words):
        return None
    from htp_distributed.running import sites

    return sites.OneRank(*place, ranks) if place else sites.Starter(ranks) if ranks else sites.Reader()
