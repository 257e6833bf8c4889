"""The design for one call's sizes, and its tiles' memory, for `htp report`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import htp
from htp_aie.binding import OPEN, size_places
from htp_aie.design.hardware import FIRST_CORE_ROW
from htp_aie.report.speed import has_design, measure
from htp_aie.specialising import Specialised
from htp_tile.anatomy import Anatomy, Use
from htp_tile.calling import signature_of


class AieAnatomy(Anatomy):
    def completed(self, package: htp.Package, sizes: Mapping[str, int]) -> htp.Package:
        places, signature = size_places(package)[0], signature_of(package)
        names = [*signature.dims, *(each.name for each in signature.parameters)]
        if not places or any(names[at] not in sizes for at in places.values()):
            return package
        fixed = {name: sizes[names[at]] for name, at in places.items()}
        return htp.compile(Specialised(package.name, package.read(OPEN).decode(), fixed), package.target.name)

    def memory(self, package: htp.Package, sizes: Mapping[str, int]) -> Iterator[Use]:
        for launch in measure(package)["launches"] if has_design(package) else ():
            alike = defaultdict(list)
            for tile in launch["memory"]:
                space = "core tile" if tile["row"] >= FIRST_CORE_ROW else "memory tile"
                alike[space, tile["used"], tile["capacity"]].append(f"({tile['column']},{tile['row']})")
            for (space, used, capacity), tiles in alike.items():
                yield Use(launch["name"], space, used, capacity, f"each of {' '.join(tiles)}")
