"""Finds ranks that wait in vain, from what each says when it has waited long, or ends."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Stall:
    """A rank waits for `what` in a team, or has ended if there is none. `begun` counts its meetings in each team."""

    rank: int
    team: str | None
    members: list[int]
    what: str
    begun: dict[str, int]

    def awaits(self, other: Stall) -> bool:
        """Whether this wait can only end after the other's. If so, it stays true however old the two reports are."""
        if self.team is None or other.rank not in self.members:
            return False
        return other.begun.get(self.team, 0) < self.begun[self.team]

    def __str__(self) -> str:
        return f"rank {self.rank} has ended" if self.team is None else f"rank {self.rank} waits at {self.what}"


def absent(own: Stall, known: dict[int, Stall]) -> list[int]:
    """The members that are not known to have come to this wait."""
    return [rank for rank in own.members if rank != own.rank and (rank not in known or own.awaits(known[rank]))]


def hopeless(own: Stall, known: dict[int, Stall]) -> list[Stall] | None:
    """A chain of waits that leads from this one back to it, or to a rank that has ended."""
    chains, seen = [[own]], {own.rank}
    for chain in chains:
        if chain[-1].team is None or chain[-1].awaits(own):
            return chain
        following = [each for each in known.values() if each.rank not in seen and chain[-1].awaits(each)]
        seen.update(each.rank for each in following)
        chains += [[*chain, each] for each in following]
    return None
