"""The C and the objects of one library, as the bindings' `c-library` extensions add to them."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import Any

import htp
from htp.manifest import damaged
from htp_tile import symbolic
from htp_tile.calling import signature_of
from htp_tile.calling.packed import Packings
from htp_tile.dtypes import BUILT_IN, DType, as_dtype
from htp_tile.signature import Signature
from htp_tile.symbolic import Index

KIND = "c-library"
_DLPACK_KINDS = {"int": 0, "uint": 1, "float": 2, "bool": 6}
_DLPACK_FLOATS = {"bf16": 4, "f8e4m3": 10, "f8e5m2": 12}
_CALLS = {"//": "divided", "%": "modulo", "min": "least", "max": "most"}
_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?')  # `?` may begin a trigraph


@dataclass(frozen=True)
class Device:
    name: str
    types: tuple[int, ...]
    code: str


class Sources:
    """An extension is `write(package, sources)`. It adds a C function `int (call_t *call, const int64_t *words)`,
    which takes the words of `native_entry`, and returns its name. `c/base.c` has what that function can use."""

    def __init__(self, package: htp.Package) -> None:
        self._package = package
        self._launches: dict[str, str] = {}
        self._blobs: dict[bytes, str] = {}
        self.counts = Counter[str](constants=0, prints=0)
        self.code: list[str] = []
        self.files: dict[str, bytes] = {}
        self.device: Device | None = None

    def launcher(self, package: htp.Package) -> str:
        """The launch function of a package, or of one of its parts."""
        binding, registry = package.target.binding, package.registry
        if not registry.offers(KIND, binding):
            offered = ", ".join(x.name for x in registry.extensions(KIND) if registry.offers("backend", x.name))
            hint = f"these targets make libraries: {offered}" if offered else "install a backend that makes libraries"
            raise self.unsupported(f"its binding is `{binding}`", hint)
        if package.digest not in self._launches:
            try:
                self._launches[package.digest] = registry.load(KIND, binding)(package, self)
            except (ValueError, LookupError, TypeError, SyntaxError) as cause:
                raise damaged(package.path, f"{type(cause).__name__}: {cause}") from cause
        return self._launches[package.digest]

    def unsupported(self, why: str, hint: str) -> htp.Error:
        return htp.Error("c.unsupported", f"`{self._package.name}` can't be a C library: {why}", hint=hint)

    def run_on(self, name: str, types: Sequence[int], source: str) -> None:
        """`types` are the DLPack devices that it takes, the first for results. `source` has the `device_*`."""
        self.device = Device(name, tuple(types), source)

    def add(self, source: str) -> None:
        self.code.append(source)

    def number(self, what: str) -> int:
        """The next from 0. The macro `COUNT_what` is how many were given."""
        self.counts[what] += 1
        return self.counts[what] - 1

    def fresh(self, stem: str) -> str:
        return f"{stem}_{self.number('names')}"

    def link(self, data: bytes, name: str = "") -> None:
        """Add an object file. Of those with one `name`, the first is kept."""
        self.files.setdefault(f"{name or self.fresh('object')}.o", data)

    def blob(self, data: bytes) -> str:
        """The name of an array with these bytes, which is aligned to 64 and followed by as many zeros."""
        if data not in self._blobs:
            name = self._blobs[data] = self.fresh("blob")
            self.files[f"{name}.bin"] = data
            lines = [".pushsection .rodata", ".balign 64", f'{name}: .incbin "{name}.bin"', ".zero 64", ".popsection"]
            self.add(f"__asm__({self.text(chr(10).join(lines))});")
            self.add(f'extern const char {name}[] __attribute__((visibility("hidden")));')
        return self._blobs[data]

    def numbers(self, values: Iterable[int | None] | None) -> str:
        """A constant array of int64_t, with -1 for None; or NULL."""
        listed = ", ".join("-1" if each is None else self.index(each, {}) for each in values or ())
        if not listed:
            return "NULL"
        self.add(f"static const int64_t {(name := self.fresh('numbers'))}[] = {{{listed}}};")
        return name

    @staticmethod
    def signature(package: htp.Package) -> Signature:
        """As the words have it: a packed tensor is its storage, and the dims are then the first parameters."""
        signature = signature_of(package)
        return packings.stored() if (packings := Packings(signature)) else signature

    @staticmethod
    def text(value: str) -> str:
        data = value.encode(errors="replace")
        return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'

    def dtype(self, dtype: DType) -> str:
        """The initializer of a DLDataType."""
        if BUILT_IN.get(dtype.name) is not dtype:
            raise self.unsupported(f"DLPack has no code for `{dtype}`", "pass its bits as integers, and cast them")
        return f"{{{_DLPACK_FLOATS.get(dtype.name, _DLPACK_KINDS[dtype.kind])}, {dtype.bits}, 1}}"

    def index(self, size: Index | str, names: Mapping[str, str]) -> str:
        """Integer arithmetic, where `names` has the C for each name. It needs `call`, which notes an overflow."""
        if isinstance(size, str):
            return names[size] if size in names else self.index(symbolic.parse(size), names)
        if isinstance(size, int):
            if -(2**63) < size < 2**63:
                return f"{size:d}LL"
            return "INT64_MIN" if size == -(2**63) else f"(call->overflowed = true, (int64_t){size % 2**64}ULL)"

        def factor(each: str) -> str:
            if isinstance(each, symbolic.Call):
                return f"{_CALLS[each.kind]}({self.index(each.left, names)}, {self.index(each.right, names)})"
            return names[each]

        def folded(function: str, operands: Iterable[str]) -> str:
            return reduce(lambda a, b: f"{function}(call, {a}, {b})", operands)

        products = (
            [*map(factor, factors), *[self.index(scale, names)] * (scale != 1 or not factors)]
            for factors, scale in size.terms
        )
        return folded("plus", (folded("times", each) for each in products))

    def failure(self, site: Mapping[str, Any], kernel: htp.Location | None) -> str:
        """The expression that reports a failed check, whose numbers are in the int64_t array `values`."""
        where = htp.Location.from_json(site["where"]) if site.get("where") else kernel
        pattern, arguments = "%s", [self.text(f"{where}: " if where else "")]
        values, unnamed = [f"(long long)values[{at}]" for at in range(3)], count()
        for literal, field, _, _ in string.Formatter().parse(site["message"]):
            pattern += "%s" if field is None else "%s%lld"
            arguments += [self.text(literal), *([] if field is None else [values[int(field or next(unnamed))]])]
        arguments.append(self.text(f"; {site['hint']}" if site.get("hint") else ""))
        return f'fail(HTP_ERROR_CHECK, {self.text(site["code"])}, "{pattern}%s", {", ".join(arguments)})'

    def printing(self, site: Mapping[str, Any], show: str) -> str:
        """The statements of a `print`. The C function `show(dtype, rank, words)` prints a tile and passes its words."""
        self.counts["prints"] += 1

        def put(text: str) -> str:
            return f"fwrite({self.text(text)}, 1, {len(text.encode(errors='replace'))}, stdout);"

        items = (
            put(each)
            if isinstance(each, str)
            else f"words = {show}((DLDataType){self.dtype(as_dtype(each['dtype']))}, {int(each['rank'])}, words);"
            for each in site["print"]
        )
        return f"flockfile(stdout); {put(site['sep']).join(items)} {put(site['end'])} funlockfile(stdout);"
