"""The rewrites of `htp_passes.maths`, run by the reference executor on whole arrays."""

import itertools
import math

import mpmath
import numpy as np
import pytest

from htp_passes.maths import REWRITES
from htp_passes.maths.philox import philox
from htp_tile.contracts import find_handler, find_intrinsic
from htp_tile.dtypes import BUILT_IN, as_dtype, bf16, f8e4m3, f8e5m2, f16, f32, f64, u32
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Op, walk_ops
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Value
from htp_tile.portable import OP
from htp_tile.reference import run_function

NARROW = [f16, bf16, f8e4m3, f8e5m2]
INTEGERS = [each for each in BUILT_IN.values() if each.is_integer]
FAST = ["exp", "exp2", "log", "log2", "log1p", "tanh", "sigmoid", "erf"]
UNARY = [*FAST, "expm1", "sin", "cos", "tan", "sinh", "cosh", "rsqrt"]
PRIMITIVES = {
    *("add", "sub", "mul", "div", "fma", "neg", "abs", "copysign", "sqrt", "floor", "ceil", "round", "trunc"),
    *("minimum", "maximum", "and_", "or_", "xor", "invert", "shl", "shr"),
    *("lt", "le", "gt", "ge", "eq", "ne", "select", "bitcast", "cast"),
}
EXACTLY = {
    "exp2": lambda x: mpmath.exp(x * mpmath.ln2),
    "log2": lambda x: mpmath.log(x, 2),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "arctan2": mpmath.atan2,
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


class Expander(Builder):
    """Applies every rewrite as its statement is built, as for a target that has only the primitives."""

    def op(self, intrinsic, /, *args, named="", **attrs):
        statement = self.make(intrinsic, args, attrs, hint=named)
        handler = find_handler([REWRITES], statement)
        if handler is None:
            return self.append(statement).result
        result = handler.apply(self, *args, **attrs)
        assert result.type == statement.result.type
        return result


def build(name, types, **attrs):
    with Expander() as builder:
        return builder.finish("f", [builder.op(name, *(builder.parameter("x", each) for each in types), **attrs)])


def rewritten(name, *arrays, **attrs):
    function = build(name, [TileType(as_dtype(each.dtype), each.shape) for each in arrays], **attrs)
    return run_function([function], "f", *arrays)[0]


def reference(name, *arrays, **attrs):
    return find_intrinsic(f"op.{name}").reference(*arrays, **attrs)


def assert_same(got, wanted):
    """Equal bit for bit, but that any NaN stands for any other."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.dtype == wanted.dtype
    unsigned = f"u{got.itemsize}"
    wrong = (got.view(unsigned) != wanted.view(unsigned)) & ~((got != got) & (wanted != wanted))
    assert not wrong.any(), (np.argwhere(wrong)[:5], got[wrong][:5], wanted[wrong][:5])


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype.dtype)


def every_value(dtype):
    return np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.dtype)


def with_neighbours(x, reach=1):
    return (x.view(f"i{x.itemsize}")[:, None] + np.arange(-reach, reach + 1, dtype="i1")).ravel().view(x.dtype)


def specials(dtype):
    info = np.finfo(dtype.dtype)
    values = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, 2 / info.eps - 1, info.max, np.inf]
    return np.array([*values, *(-float(each) for each in values), np.nan], dtype.dtype)


def pairs(values):
    return tuple(each.ravel() for each in np.meshgrid(values, values))


def arguments(dtype):
    """All exponents, the range of everyday use, and the edges of overflow, underflow and cancellation."""
    info, rng, count = np.finfo(dtype.dtype), np.random.default_rng(1), 40_000 if dtype is f32 else 150
    exponents = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    edges = np.array([1, math.sqrt(0.5), math.log(2) / 2, 4, 6, *exponents, *exponents * math.log(2)], dtype.dtype)
    spread = [rng.uniform(-reach, reach, count).astype(dtype.dtype) for reach in (1.5, 10, 0.85 * info.maxexp)]
    subnormals = np.ldexp(rng.uniform(-1, 1, 20), info.minexp - rng.integers(0, info.nmant, 20)).astype(dtype.dtype)
    near_edges = with_neighbours(np.concatenate([edges, -edges]), 2)
    return np.concatenate([random_bits(dtype, count), *spread, subnormals, near_edges, specials(dtype)])


def ulp_errors(name, got, *operands):
    """Against f64 for f32, and against mpmath for f64. NaNs and signs must agree."""
    near = reference(name, *(each.astype(np.float64) for each in operands))
    wanted, info = near.astype(got.dtype), np.finfo(got.dtype)
    finite = np.isfinite(wanted)
    assert_same(got[~finite], wanted[~finite])
    assert (np.signbit(got) == np.signbit(wanted))[finite].all()
    ulp = np.maximum(np.ldexp(float(info.eps) / 2, np.frexp(near)[1]) * (near != 0), float(info.smallest_subnormal))
    errors = np.where(finite, np.abs(got - near) / ulp, 0)
    if got.dtype == np.float64:
        exactly = EXACTLY.get(name) or getattr(mpmath, name)
        ordinary = finite & (near != 0) & (np.abs(near) != 1) & np.all([np.isfinite(x) & (x != 0) for x in operands], 0)
        with mpmath.workprec(120):
            for at in np.flatnonzero(ordinary):
                errors[at] = abs(exactly(*(mpmath.mpf(x[at]) for x in operands)) - got[at]) / ulp[at]
    return errors


def assert_within_4_ulp(name, *operands):
    errors = ulp_errors(name, rewritten(name, *operands), *operands)
    assert errors.max() <= 4, [each[errors.argmax()] for each in operands]


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", UNARY)
def test_functions_are_within_4_ulp(name, dtype):
    x = arguments(dtype)
    if name in ("sin", "cos", "tan"):  # one huge lane sends all through the loop, whose f64 fma is slow here
        huge = np.abs(x) > 2**17
        assert_within_4_ulp(name, np.concatenate([x[huge][:300], specials(dtype)]))
        x = x[~huge]
    assert_within_4_ulp(name, x)


@pytest.mark.parametrize("name", FAST)
def test_fast_functions_are_within_their_bound_and_shorter(name):
    x = arguments(f32)
    got, wanted = rewritten(name, x, precision="fast"), reference(name, x.astype(np.float64))
    largest = np.finfo(np.float32).max
    np.testing.assert_allclose(got.clip(-largest, largest), wanted.clip(-largest, largest), rtol=2**-14, atol=2**-149)
    limits = np.float32([np.inf, -np.inf, np.nan, 0.0, -0.0])
    assert_same(rewritten(name, limits, precision="fast"), reference(name, limits))
    assert len(build(name, [TileType(f32)], precision="fast").body) < len(build(name, [TileType(f32)]).body)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid"])
def test_activations_reach_1_and_never_pass_it(name, precision):
    got = rewritten(name, np.linspace(2, 25, 200_000, dtype=np.float32), precision=precision)
    assert got.max() == got[-1] == 1


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_results_that_users_expect_to_be_exact_are(dtype):
    info = np.finfo(dtype.dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp, 1 if dtype is f32 else 9)
    powers = np.ldexp(1.0, n).astype(dtype.dtype)
    assert_same(rewritten("exp2", n.astype(dtype.dtype)), powers)
    assert_same(rewritten("log2", powers), n.astype(dtype.dtype))
    for name, x, wanted in [("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("log", 1, 0), ("sigmoid", 0, 0.5)]:
        assert rewritten(name, dtype.dtype.type(x)) == wanted
    base, exponent = (each.ravel().astype(dtype.dtype) for each in np.meshgrid(np.arange(-12, 13), np.arange(7)))
    assert_same(rewritten("power", base, exponent), reference("power", base, exponent))


def near_multiples_of_half_pi(dtype, exponents):
    """For each exponent, the float nearest to a multiple of pi / 2, by continued fractions, and twice that."""
    found = []
    with mpmath.workprec(1400):
        for exponent in exponents:
            rest, previous, best = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := previous + best * int(1 / rest)) < 2 / np.finfo(dtype.dtype).eps.item():
                rest, previous, best = mpmath.frac(1 / rest), best, following
            found += [math.ldexp(best, exponent), -math.ldexp(best, exponent + 1)]
    return np.array(found, dtype.dtype)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_near_multiples_of_half_pi(name):
    assert_within_4_ulp(name, near_multiples_of_half_pi(f32, range(-23, 104)))
    assert_within_4_ulp(name, with_neighbours((np.arange(1, 83_000) * (np.pi / 2)).astype(np.float32)))
    assert_within_4_ulp(name, near_multiples_of_half_pi(f64, [*range(-52, 0), *range(9, 970, 40), 797, 970]))


def test_a_lane_does_not_depend_on_its_neighbours():
    x = np.random.default_rng(2).uniform(0, 1e5, 500).astype(np.float32)
    for name, rare in [("sin", 1e30), ("log", 1e-42)]:
        assert_same(rewritten(name, np.append(x, np.float32(rare)))[:-1], rewritten(name, x))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", ["power", "arctan2"])
def test_functions_of_two_arguments(name, dtype):
    assert_within_4_ulp(name, *pairs(specials(dtype)))
    rng, count = np.random.default_rng(3), 500 if dtype is f32 else 150
    assert_within_4_ulp(name, random_bits(dtype, count), random_bits(dtype, count, seed=1))
    assert_within_4_ulp(name, *rng.uniform(-4, 4, (2, count)).astype(dtype.dtype))
    # Powers all over the range of results, where an error in the logarithm is magnified most.
    x = np.concatenate([np.abs(random_bits(dtype, count)), rng.uniform(0.6, 1.5, count).astype(dtype.dtype)])
    y = rng.uniform(-1.2, 1.1, x.size) * np.finfo(dtype.dtype).maxexp / np.log2(x)
    assert_within_4_ulp(name, x, y.astype(dtype.dtype))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", ["mod", "floordiv"])
def test_floored_division_is_numpys(name, dtype):
    rng, count = np.random.default_rng(4), 20_000 if dtype is f32 else 200
    b = rng.uniform(-3, 3, count).astype(dtype.dtype)
    multiples = (b * np.rint(2 ** rng.uniform(0, np.finfo(dtype.dtype).nmant + 4, count))).astype(dtype.dtype)
    subnormals = (random_bits(dtype, count, 2).view(f"u{dtype.itemsize}") >> 14).view(dtype.dtype)
    for operands in [
        pairs(specials(dtype)),
        (random_bits(dtype, count), random_bits(dtype, count, seed=1)),
        (with_neighbours(multiples), np.repeat(b, 3)),
        (random_bits(dtype, count), subnormals),
    ]:
        assert_same(rewritten(name, *operands), reference(name, *operands))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", ["sign", "isnan", "isinf", "isfinite"])
def test_classifying_floats(name, dtype):
    assert_same(rewritten(name, specials(dtype)), reference(name, specials(dtype)))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_power_and_sign(dtype):
    values = np.concatenate([np.arange(-4, 9).astype(dtype), np.array(dtype.limits, dtype), random_bits(dtype, 20)])
    assert_same(rewritten("sign", values), reference("sign", values))
    assert_same(rewritten("power", *pairs(values)), reference("power", *pairs(values)))


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_casts_from_every_narrow_value(source):
    x = every_value(source)
    for dtype in BUILT_IN.values():
        assert_same(rewritten("cast", x, dtype=dtype), reference("cast", x, dtype=dtype))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_casts_to_narrow_floats_round_once(dtype):
    values = np.unique(every_value(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    past_the_end = 2 * values[-1] - values[-2]
    values = np.concatenate([[-past_the_end], values, [past_the_end]])
    hard = np.concatenate([values, (values[:-1] + values[1:]) / 2])
    for source in BUILT_IN.values():
        if source in (f32, f64):
            near = [with_neighbours(hard.astype(source)), specials(source)]
        elif source.is_integer:
            whole = reference("cast", hard, dtype=source)
            near = [whole - 1, whole, whole + 1]
        else:
            continue
        x = np.concatenate([*near, random_bits(source, 10_000)])
        assert_same(rewritten("cast", x, dtype=dtype), reference("cast", x, dtype=dtype))
    flags = np.array([False, True])
    assert_same(rewritten("cast", flags, dtype=dtype), reference("cast", flags, dtype=dtype))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_arithmetic_goes_through_f32(dtype):
    a = every_value(dtype)
    b = np.random.default_rng(5).permutation(a)
    for name, *operands in [
        ("add", a, b),
        ("mul", a, b),
        ("lt", a, b),
        ("neg", a),
        ("isinf", a),
        ("select", a < b, a, b),
    ]:
        assert_same(rewritten(name, *operands), reference(name, *operands))


@pytest.mark.parametrize(
    ("counter", "key", "wanted"),
    [  # Random123's known answers for philox4x32 with 10 rounds
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_published_answers(counter, key, wanted):
    with Builder() as builder:
        words = philox([builder.full(each, u32) for each in counter], [builder.full(each, u32) for each in key])
    assert list(run_function([builder.finish("f", words)], "f")) == wanted


def test_random_matches_its_reference():
    seed, index = (random_bits(BUILT_IN["i64"], 1000, each) for each in (0, 1))
    assert_same(rewritten("random", seed, index), reference("random", seed, index))


def well_typed_uses(shape):
    """Every elementwise intrinsic, with every element type that it takes."""
    for (name, intrinsic), dtype, arity in itertools.product(OP.intrinsics.items(), BUILT_IN.values(), (1, 2, 3)):
        types = [TileType(dtype, shape)] * arity
        try:
            if intrinsic.elementwise and intrinsic.rule(*(Value("x", each) for each in types)):
                yield name, types
        except TypeError:
            continue


def is_primitive(statement: Op):
    dtype = statement.args[-1].dtype if isinstance(statement.args[-1], Value) else statement.result.dtype
    name = statement.name.removeprefix("op.")
    if dtype.is_narrow or statement.result.dtype.is_narrow:
        return name == "bitcast"
    return name in PRIMITIVES or (name in ("floordiv", "mod") and dtype.is_integer)


def test_rewrites_leave_only_primitives():
    for name, types in well_typed_uses((8,)):
        left = [each for each in walk_ops(build(name, types).body) if each.intrinsic.elementwise]
        assert all(map(is_primitive, left)), (name, types)


def test_scalars_and_matrices_get_the_answers_of_vectors():
    for name, types in well_typed_uses(()):
        dtype = types[0].dtype
        if dtype.name in ("f32", "f64", "i64"):
            operands = [np.array([3, -2, 0, 2**62]).astype(dtype)] * len(types)
            wanted = rewritten(name, *operands)
            assert_same(rewritten(name, *(each.reshape(2, 2) for each in operands)).ravel(), wanted)
            function = build(name, types)
            scalars = [run_function([function], "f", *each)[0] for each in zip(*operands, strict=True)]
            assert_same(np.array(scalars, wanted.dtype), wanted)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("name", ["exp", "exp2", "sigmoid"])
def test_masked_scores_meet_no_branch_and_no_subnormal(name, precision):
    x = np.concatenate([np.linspace(-400, -152, 5000), [-1e9, -3e38, -np.inf]]).astype(np.float32)
    with Expander() as builder:
        builder.op(name, builder.parameter("x", TileType(f32, x.shape)), precision=precision)
    assert all(isinstance(each, Op) for each in builder.statements)
    floats = [each.result for each in builder.statements if each.result.dtype is f32]
    values = np.abs(run_function([builder.finish("f", floats)], "f", x))
    assert not values[-1].any()
    assert not ((values > 0) & (values < 2**-126)).any()
