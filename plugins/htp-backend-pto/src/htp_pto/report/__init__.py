"""What the emitted code shows of a package's speed: cores, memories, overlap and global traffic."""

from htp_pto.report.speed import measure

__all__ = ["measure"]
