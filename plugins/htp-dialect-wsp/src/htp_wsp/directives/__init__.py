"""The directives, as values. What each does to a program is imported only when one is compiled."""

from __future__ import annotations

import dataclasses
import numbers
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

import htp
from htp.config import parse_size

if TYPE_CHECKING:
    from htp_wsp.plan import Plan

_LARGEST = 2**40
RANK = "rank"  # the level of a job's processes, which no hardware model has


@dataclass(frozen=True, repr=False)
class Directive:
    """A frozen dataclass whose fields TOML can hold, offered as an extension of the kind `directive`."""

    kind: ClassVar[str]
    """The extension's name; by default the class's."""
    order: ClassVar[int] = 50
    """Directives are applied from the lowest up, and as they are written within one order."""

    def __init_subclass__(cls) -> None:
        cls.kind = vars(cls).get("kind", cls.__name__)

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        return cls(**fields)

    def apply(self, plan: Plan) -> None:
        """Change the plan's function, or raise an `htp.Error` that says why it can't be obeyed."""
        raise plan.refusal("wsp.bad-directive", "it has no `apply`", "give its class that method")

    def __repr__(self) -> str:
        shown = []
        for each in dataclasses.fields(self):
            value = getattr(self, each.name)
            if each.default is dataclasses.MISSING:
                shown += [repr(item) for item in (value if isinstance(value, tuple) else [value])]
            elif value is not None:
                shown.append(f"{each.name}={value!r}")
        return f"{self.kind}({', '.join(shown)})"


class _Own(Directive):
    home: ClassVar[str]

    def apply(self, plan: Plan) -> None:
        getattr(import_module(f"{__name__}.{self.home}"), f"apply_{self.kind}")(self, plan)

    def _bad(self, field: str, wanted: str) -> htp.Error:
        message = f"the `{field}` of `{self.kind}` must be {wanted}, not {getattr(self, field)!r}"
        return htp.Error("wsp.bad-directive", message, hint=(type(self).__doc__ or "").strip())

    def _text(self, field: str, is_optional: bool = False) -> None:
        value = getattr(self, field)
        if not (isinstance(value, str) and value) and not (is_optional and value is None):
            raise self._bad(field, "a name")

    def _count(self, field: str, is_optional: bool = False, most: int = _LARGEST) -> None:
        value = getattr(self, field)
        if is_optional and value is None:
            return
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 < int(value) <= most:
            raise self._bad(field, "a positive int" if most >= _LARGEST else f"an int from 1 to {most}")
        object.__setattr__(self, field, int(value))


class _OfNames(_Own):
    def __init__(self, *names: Any) -> None:
        (field,) = dataclasses.fields(self)
        object.__setattr__(self, field.name, tuple(_name_of(each) for each in names))
        if not names or not all(isinstance(each, str) and each for each in getattr(self, field.name)):
            raise self._bad(field.name, "one or more names")

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        (names,) = fields.values()
        return cls(*(names if isinstance(names, tuple) else [names]))


def _name_of(named: Any) -> Any:
    return named.name if isinstance(named, htp.Program) else named


@dataclass(frozen=True, repr=False)
class tile(_Own):
    """`tile(loop, size)` gives an open loop's spans this size."""

    order, home = 10, "loops"
    loop: str
    size: int

    def __post_init__(self) -> None:
        self._text("loop")
        self._count("size")


@dataclass(frozen=True, repr=False, init=False)
class reorder(_OfNames):
    """`reorder(*loops)` nests these loops in this order, the first outermost."""

    order, home = 20, "reordering"
    loops: tuple[str, ...]


@dataclass(frozen=True, repr=False, init=False)
class fuse(_OfNames):
    """`fuse(*kernels)` makes one loop nest of each run of calls in this order."""

    order, home = 30, "fusing"
    kernels: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class map(_Own):
    """`map(loop, level, count=None, at=None)` runs a loop on `count` members of a level, or a process `at` a rank."""

    order, home = 40, "mapping"
    loop: str
    level: str
    count: int | None = None
    at: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "loop", _name_of(self.loop))
        self._text("loop")
        self._text("level")
        self._count("count", is_optional=True)
        if self.at is not None:
            if isinstance(self.at, bool) or not isinstance(self.at, numbers.Integral) or int(self.at) < 0:
                raise self._bad("at", "the number of a rank, from 0")
            if self.level != RANK or self.count:
                raise self._bad("at", f'left out, unless the level is "{RANK}" and there is no `count`')
            object.__setattr__(self, "at", int(self.at))
        if self.level == RANK:  # finding the plugins imports them, and one that runs ranks must see this rank fail
            htp.registry().extensions("network-runner")


@dataclass(frozen=True, repr=False)
class buffer(_Own):
    """`buffer(name, space=None, copies=None)` keeps a tensor or tile in a memory space, or in several copies."""

    order, home = 52, "buffers"
    name: str
    space: str | None = None
    copies: int | None = None

    def __post_init__(self) -> None:
        self._text("name")
        self._text("space", is_optional=True)
        self._count("copies", is_optional=True, most=1024)


@dataclass(frozen=True, repr=False)
class pipeline(_Own):
    """`pipeline(loop, stages=2)` has so many of a loop's iterations under way at once."""

    order, home = 55, "pipelining"
    loop: str
    stages: int = 2

    def __post_init__(self) -> None:
        self._text("loop")
        self._count("stages", most=1024)


@dataclass(frozen=True, repr=False)
class unroll(_Own):
    """`unroll(loop, n)` writes out `n` iterations in each turn."""

    order, home = 45, "loops"
    loop: str
    n: int

    def __post_init__(self) -> None:
        self._text("loop")
        self._count("n", most=256)


@dataclass(frozen=True, repr=False)
class limit(_Own):
    """`limit(threads=None, memory=None)` bounds the cores at work, and the bytes of temporaries, as in "64MiB"."""

    order, home = 70, "resources"
    threads: int | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        self._count("threads", is_optional=True)
        if isinstance(self.memory, str):
            try:
                object.__setattr__(self, "memory", parse_size(self.memory, "`memory`", None))
            except htp.Error:
                raise self._bad("memory", 'bytes, or a size such as "64MiB"') from None
        if self.memory != 0 or isinstance(self.memory, bool | float):
            self._count("memory", is_optional=True, most=2**60)


@dataclass(frozen=True, repr=False)
class megakernel(_Own):
    """`megakernel()` makes one launch of the whole program."""

    order, home = 80, "resources"
