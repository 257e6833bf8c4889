"""Damages text, JSON and TOML, one seeded change at a time."""

import json
import re
import tomllib

_DEEP = "deeply nested"
_VALUES = [None, True, 0, 1, -1, 3, 2**31, 2**63, 10**30, -(10**30), 0.5, 1e308, float("nan"), float("inf")]
_VALUES += [
    "",
    "x",
    "é\0\n",
    "\ud800",
    "~nobody-at-all",
    "9" * 5000,
    "(" * 3000,
    [],
    [[]],
    [-1],
    ["x"],
    {},
    {"x": 1},
    _DEEP,
]
_NUMBERS = [
    b"0",
    b"1",
    b"-1",
    b"7",
    b"65536",
    b"4294967296",
    b"9" * 19,
    b"9" * 5000,
    b"1.5",
    b"1e999",
    b"0x",
    b"09",
    b"",
]
_BYTES = [
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\r",
    b"\f",
    "é".encode(),
    "²".encode(),
    *(bytes([c]) for c in b"\"'\\,;-.%@()[]{}<>"),
]


def mutated(data, kind, random):
    """`kind` is "json", "toml" or "text". The first two mostly stay well formed, so as to get past the syntax."""
    if kind == "text" or random.random() < 0.25:
        return _text(data, random)
    tree = _tree(json.loads(data) if kind == "json" else tomllib.loads(data.decode()), random)
    text = json.dumps(tree) if kind == "json" else "".join(f"{json.dumps(k)} = {_toml(v)}\n" for k, v in tree.items())
    depth = random.choice([50, 390, 900, 100_000])
    return text.replace(json.dumps(_DEEP), "[" * depth + "]" * depth).encode()


def _text(data, random):
    words = list(re.finditer(rb"[\w%@$]+", data))
    word, lines = random.choice(words), data.split(b"\n")
    at, line = random.randrange(len(data)), random.randrange(len(lines))
    match random.randrange(10):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + random.choice(_BYTES) + data[at + random.randrange(2) :]
        case 2:
            return data[:at] + random.choice([b"(", b"[", b"{", b"-", b" "]) * 20_000 + data[at:]
        case 3:
            del lines[line]
        case 4:
            lines.insert(random.randrange(len(lines)), lines[line])
        case 5 | 6:
            return (
                data[: word.start()]
                + random.choice([b"", *(w[0] for w in random.choices(words, k=3))])
                + data[word.end() :]
            )
        case _:
            number = random.choice(list(re.finditer(rb"\d+", data)))
            return data[: number.start()] + random.choice(_NUMBERS) + data[number.end() :]
    return b"\n".join(lines)


def _tree(tree, random):
    """Each field is as likely as any other, however long the list that repeats it."""
    fields = {}
    for path, holder, key in _places(tree, ()):
        fields.setdefault(path, []).append((holder, key))
    holder, key = random.choice(random.choice(list(fields.values())))
    if random.random() < 0.2:
        del holder[key]
    else:
        holder[key] = random.choice(_VALUES)
    return tree


def _places(value, path):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        inner = (*path, key if isinstance(key, str) else None)
        yield inner, value, key
        yield from _places(each, inner)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return "1979-05-27" if value is None else repr(value) if isinstance(value, float) else json.dumps(value)
