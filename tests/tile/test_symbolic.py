"""Symbolic integers mean what Python's arithmetic means, and a proof is never wrong."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from htp_tile import symbolic
from htp_tile.normal import Builder
from htp_tile.normal.types import INDEX

TEXTS = st.recursive(
    st.sampled_from(["N", "i", "i_size", "x"]) | st.integers(-4, 9).map(lambda n: f"({n})"),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["//", "%"]), st.sampled_from(["2", "3", "i_size"])),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
    ),
    max_leaves=6,
)
POINTS = [
    {"N": n, "i": i, "i_size": size, "x": x}
    for n, i, size, x in itertools.product(range(7), range(7), range(1, 4), (-5, 0, 4))
    if i + size <= n
]


def span_facts():
    builder = Builder()
    extent = builder.parameter("N", INDEX, size=True).index
    builder.parameter("x", INDEX)
    with builder.spans(0, extent, 3, "i"):
        return builder.facts


@given(TEXTS)
def test_the_canonical_form_keeps_the_value(text):
    index = symbolic.parse(text)
    assert symbolic.parse(str(index)) == index
    for point in POINTS[::7]:
        assert symbolic.substitute(index, point) == eval(text, dict(point))


@settings(max_examples=400)
@given(TEXTS, TEXTS)
def test_what_is_proved_holds(left, right):
    if span_facts().le(symbolic.parse(left), symbolic.parse(right)):
        assert all(eval(f"{left} <= {right}", dict(point)) for point in POINTS)


def test_the_bounds_of_everyday_indices_are_proved():
    facts = span_facts()
    for left, right in [("i + i_size", "N"), ("0", "i // 2"), ("i // 2", "N - 1"), ("N // 8 * 8", "N"), ("x % 3", "2")]:
        assert facts.le(symbolic.parse(left), symbolic.parse(right)), (left, right)
    assert not facts.le(symbolic.parse("i + 3"), symbolic.parse("N"))
