"""C++ identifiers and comments, as near to what the user wrote as is safe."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

import htp
from htp_tile.dtypes import BUILT_IN

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq
"""
_MACROS = "assert errno linux unix offsetof stderr stdin stdout va_arg va_copy va_end va_start EOF INFINITY NAN NULL"
MATH_FUNCTIONS = {"abs": "fabs", "round": "rint"} | {
    name: name for name in ("ceil", "copysign", "floor", "fma", "sqrt", "trunc")
}
_RESERVED = frozenset(
    [*_KEYWORDS.split(), *_MACROS.split(), *BUILT_IN, *(f + end for f in MATH_FUNCTIONS.values() for end in ("", "f"))]
)
_LIKE_A_MACRO = re.compile(r"[A-Z][A-Z0-9]*_[A-Z]\w*(?<!_)")


class Identifiers:
    """Gives each name of one scope an identifier of its own. `prefixes` are those of a vendor's macros."""

    def __init__(self, reserved: Iterable[str] = (), prefixes: tuple[str, ...] = ()) -> None:
        self._taken = {*_RESERVED, *reserved}
        self._prefixes = prefixes
        self._chosen: dict[str, str] = {}
        self._counts: dict[str, int] = {}  # for each stem, the first suffix that may be free

    def __getitem__(self, name: str) -> str:
        if name not in self._chosen:
            self._chosen[name] = self.fresh(name)
        return self._chosen[name]

    def fresh(self, hint: str) -> str:
        stem = re.sub("_+", "_", "".join(c if c.isascii() else f"u{ord(c):x}" for c in hint))
        if not stem[0].isalpha() or stem.startswith(self._prefixes):
            stem = "v_" + stem.lstrip("_")
        name, count = stem + "_" if _LIKE_A_MACRO.fullmatch(stem) else stem, self._counts.get(stem, 0)
        while name in self._taken:
            name, count = f"{stem.rstrip('_')}_{count or ''}", count + 1
        self._taken.add(name)
        self._counts[stem] = count
        return name


def comment(where: htp.Location) -> str:
    text = f"{os.path.basename(where.file)}:{where.line}: {where.text.strip()}"
    text = "".join(c if c.isprintable() else " " for c in text).rstrip()
    joins_the_next_line = text.endswith(("\\", "??/"))
    return f"// {text}{' ...' * joins_the_next_line}"
