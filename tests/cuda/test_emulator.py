"""Control flow, synchronisation, faults and counts of small CUDA kernels on the emulator."""

import re
import struct

import pytest
from emulated import outcome, ptx_of, run

import htp
from htp_cuda.emulator import Device, Module


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


CALLS = """struct P { int a; double b; }; __constant__ int table[3] = {5, -6, 7};
__device__ __noinline__ P f(int* p, int i) { if (i & 1) return {p[i % 8], 0.5}; return {table[i % 3], 2}; }
"""
PROGRAMS = {
    "divergent loops meet again": (
        "int n = t + 1, s = 0; while (n != 1) { n = n & 1 ? 3 * n + 1 : n / 2; s++; }"
        "out[t] = __shfl_xor_sync(~0u, s, 1);",
        lambda t: collatz((t ^ 1) + 1),
    ),
    "calls, constants and a stack frame": (
        "int a[8]; for (int i = 0; i < 8; i++) a[i] = i * t; P p = f(a, t); out[t] = p.a + 2 * p.b;",
        lambda t: t % 8 * t + 1 if t & 1 else (5, -6, 7)[t % 3] + 4,
    ),
    "generic pointers": (
        "__shared__ int s[128]; int* volatile p = t & 1 ? s + t : out + 512 + t; *p = t; out[t] = *p + 1;",
        lambda t: t + 1,
    ),
    "a jump table in scopes of its own": (
        'for (int i = 0; i < 2; i++) { int r; asm volatile("{ ts: .branchtargets A, B; brx.idx %1, ts; '
        'A: mov.u32 %0, 3; bra E; B: mov.u32 %0, 40; E: }" : "=r"(r) : "r"(t >> i & 1)); out[t] += r; }',
        lambda t: 6 + 37 * (t & 3).bit_count(),
    ),
    "shuffles within segments": (
        "out[t] = __shfl_up_sync(~0u, t, 2, 8) + 1000 * __shfl_down_sync(~0u, t, 3, 16)"
        " - __shfl_sync(~0u, t, t + 1, 4);",
        lambda t: (t - 2 * (t % 8 > 1)) + 1000 * (t + 3 * (t % 16 < 13)) - (t & ~3 | (t + 1) % 4),
    ),
    "votes of half a warp": (
        "if (t % 32 < 16) out[t] = __ballot_sync(0xffff, t % 4 == 0) + __all_sync(0xffff, t < 40); __syncwarp();",
        lambda t: 0x1111 + (t < 32) if t % 32 < 16 else 0,
    ),
    "warp reductions and matches": (
        "out[t] = __reduce_max_sync(~0u, -t) + __popc(__match_any_sync(~0u, t % 32 / 5));",
        lambda t: -(t & ~31) + (5 if t % 32 < 30 else 2),
    ),
    "a barrier that counts": ("out[t] = __syncthreads_count(t % 3 == 0) + __syncthreads_and(t);", lambda t: 43),
    "a barrier after exits": (
        "__shared__ int s[40]; if (t >= 40) return; s[t] = t; __syncthreads(); out[t] = s[39 - t];",
        lambda t: max(39 - t, 0),
    ),
    "named barriers": (
        '__shared__ int s[128]; s[t] = t; asm volatile("bar.sync %0, 64;" :: "r"(1 + t / 64)); out[t] = s[t ^ 63];',
        lambda t: t ^ 63,
    ),
    "a warp's own barrier": ("__shared__ int s[128]; s[t] = t; __syncwarp(); out[t] = s[t ^ 31];", lambda t: t ^ 31),
    "equal writes": ("out[t / 4] = t / 4;", lambda t: t * (t < 32)),
    "atomics in turn": (
        "out[t] = atomicAdd(out + 512 + t % 3, 2) + atomicInc((unsigned*)out + 600, 4);",
        lambda t: t // 3 * 2 + t % 5,
    ),
    "a loop of 16-bit swaps": (
        "auto p = (unsigned short*)out + t % 2; unsigned short seen = 0, was;"
        "do { was = seen; seen = atomicCAS(p, was, (unsigned short)(was + 1)); } while (seen != was);",
        lambda t: 0x400040 * (t == 0),
    ),
    "warps go on while another gathers": (
        "volatile int* flag = out + 512; if (t == 0) while (!*flag); __syncwarp(); if (t == 64) *flag = 1; out[t] = t;",
        lambda t: t,
    ),
    "a lock": (
        "while (atomicCAS(out + 512, 0, 1)); __threadfence(); out[0]++; __threadfence(); atomicExch(out + 512, 0);",
        lambda t: 128 * (t == 0),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_its_values(name):
    body, reference = PROGRAMS[name]
    assert outcome(body, before=CALLS)[:128].tolist() == [reference(t) for t in range(128)]


GRID_BARRIER = """out[blockIdx.x * 128 + t] = blockIdx.x + 1; __syncthreads();
if (t == 0) { __threadfence(); atomicAdd(out + 1023, 1); while (((volatile int*)out)[1023] < 3); __threadfence(); }
__syncthreads(); out[512 + blockIdx.x * 128 + t] = out[(blockIdx.x + 1) % 3 * 128 + 127 - t];"""


def test_a_grid_barrier_orders_blocks():
    assert outcome(GRID_BARRIER, blocks=3, cooperative=True)[512:896:128].tolist() == [2, 3, 1]


FAULTS = {
    "a grid barrier with no release": (GRID_BARRIER.replace("{ __threadfence();", "{"), "race"),
    "a grid barrier with no acquire": (GRID_BARRIER.replace("__threadfence(); }", "}"), "race"),
    "a grid barrier for too many": (GRID_BARRIER.replace("< 3", "< 4"), "deadlock"),
    "blocks write one place": ("out[t] = blockIdx.x;", "race"),
    "a block writes what another read": ("if (blockIdx.x == 2) out[t] = 1; else out[128 + t] = out[t];", "race"),
    "lanes write one place": ("out[blockIdx.x] = t;", "race"),
    "a write after another's read": (
        "volatile __shared__ int z; __shared__ int s[128]; s[t] = t; __syncthreads();"
        'z = s[t ^ 64]; asm volatile("" ::: "memory"); s[t] = 0;',
        "race",
    ),
    "a warp's barrier between warps": ("__shared__ int s[128]; s[t] = t; __syncwarp(); out[t] = s[t ^ 32];", "race"),
    "unwritten shared memory": (
        "__shared__ int s[129]; s[t] = t; __syncthreads(); out[t] = s[t + 1];",
        "uninitialised",
    ),
    "past shared memory": ("__shared__ int s[128]; s[t + 1] = t; __syncthreads(); out[t] = s[t];", "out-of-bounds"),
    "before an array": ("out[t - 1] = 0;", "out-of-bounds"),
    "past a stack frame": ("volatile int a[4]; a[t] = 1;", "out-of-bounds"),
    "a misaligned vector": ("*(int2*)(out + t) = int2{1, 1};", "misaligned"),
    "different barriers": ('asm volatile("bar.sync %0, 128;" :: "r"(t / 64));', "deadlock"),
    "a shuffle that lanes skip": ("if (t & 1) out[t] = __shfl_sync(~0u, t, 0); __syncthreads();", "deadlock"),
    "a trap": ("if (t == 5) __trap();", "trap"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found(name):
    body, code = FAULTS[name]
    with pytest.raises(htp.Error) as caught:
        outcome(body, blocks=3, cooperative=True)
    assert caught.value.code == f"simulate.{code}"


def test_a_fault_says_where_and_who():
    with pytest.raises(htp.Error) as caught:
        outcome("\nout[blockIdx.x * 1000 + t] = 1;", blocks=2, threads=25)
    assert re.search(
        r"(?s)offset 4096 .*PTX line \d+: st.global.*kernel.cu:3.*block \(1, 0, 0\), thread 24", str(caught.value)
    )


@pytest.mark.parametrize(
    ("type", "index", "conflicts"),
    [("int", "t", 0), ("int", "t * 2", 1), ("int", "t * 32", 31), ("int", "t / 4", 0), ("short", "t", 0)]
    + [("int2", "t", 0), ("int2", "t * 2", 2), ("int4", "t", 0), ("int4", "t * 8", 28), ("int4", "t * 9", 0)],
)
def test_bank_conflicts(type, index, conflicts):
    store = {"int": "b32 [%0], 0", "short": "b16 [%0], 0", "int2": "v2.b32 [%0], {0, 0}"}
    text = store.get(type, "v4.b32 [%0], {0, 0, 0, 0}")
    body = (
        f'__shared__ {type} s[1024]; asm volatile("st.shared.{text};" :: "l"(__cvta_generic_to_shared(s + {index})));'
    )
    counts = run(body, threads=32)
    assert counts.bank_conflicts == sum(counts.conflicts_by_line.values()) == conflicts


@pytest.mark.parametrize(("index", "sectors"), [("t", 8), ("t + 1", 10), ("t * 8", 64), ("0", 2)])
def test_sectors(index, sectors):
    device = Device()
    address = device.allocate(4096)
    module = Module(ptx_of(f'extern "C" __global__ void k(int* p) {{ int t = threadIdx.x; p[{index}] = 1; }}'))
    counts = device.launch(module, "k", (1,), (64,), 0, struct.pack("Q", address))
    assert (counts.sectors, counts.instructions["st.global"]) == (sectors, 2)


INCREMENT = 'extern "C" __global__ __launch_bounds__(64) void k(char c, long long i, int* p) { p[i] += c; }'


def test_a_huge_allocation_is_lazy_and_starts_unwritten():
    device, module, index = Device(), Module(ptx_of(INCREMENT)), 2**31 + 5
    address = device.allocate(2**34)
    arguments = (module, "k", (1,), (1,), 0, struct.pack("bqQ", 3, index, address))
    with pytest.raises(htp.Error, match="simulate.uninitialised"):
        device.launch(*arguments)
    device.fill(address + 4 * index, 1, 4)
    device.launch(*arguments)
    assert device.read(address + 4 * index, 4) == bytes([4, 1, 1, 1])
    device.free(address)
    with pytest.raises(htp.Error, match="simulate.out-of-bounds"):
        device.launch(*arguments)


def test_a_swap_may_cover_unwritten_neighbours():
    device, module = Device(), Module(ptx_of('extern "C" __global__ void k(int* p) { atomicCAS(p, 7, 9); }'))
    address = device.allocate(4)
    arguments = (module, "k", (1,), (1,), 0, struct.pack("Q", address))
    with pytest.raises(htp.Error, match="simulate.uninitialised"):
        device.launch(*arguments)
    device.write(address, bytes([7]))
    device.launch(*arguments)
    assert device.read(address, 1) == bytes([9])


def test_a_launch_must_suit_the_kernel():
    module = Module(ptx_of(INCREMENT))
    kernel = module.kernels["k"]
    assert [(p.offset, p.size, p.alignment) for p in kernel.parameters] == [(0, 1, 1), (8, 8, 8), (16, 8, 8)]
    for block, shared, parameters in [(65, 0, 24), (64, 2**18, 24), (64, 0, 16), (0, 0, 24)]:
        with pytest.raises(htp.Error, match="simulate.bad-launch"):
            Device().launch(module, "k", (1,), (block,), shared, bytes(parameters))


@pytest.mark.parametrize(
    ("text", "code"),
    [("tex.1d.v4.s32.s32 %r1, %r1;", "unsupported"), ("add.fast.s32 %r1, %r1, 1;", "unsupported")]
    + [("mov.b32 %r1, k_param_1;", "unsupported")]
    + [(text, "bad-ptx") for text in ("add.s32 %r1, %r1;", "mov.b32 %r999, 0;", "bra nowhere;", "mov.b64 %r1, 0;")],
)
def test_what_is_not_understood_is_refused_even_if_unreachable(text, code):
    ptx = ptx_of(INCREMENT).replace("ret;", f"ret; {text}")
    line = ptx[: ptx.index(text)].count("\n") + 1
    with pytest.raises(htp.Error, match=f"(?s)simulate.{code}.*PTX line {line}:"):
        Module(ptx)


@pytest.mark.parametrize(
    "change",
    [{"address": 264}, {"dims": (0, 8)}, {"strides_in_bytes": (200,)}, {"strides_in_bytes": (2**40,)}]
    + [{"box": (64, 257)}, {"box": (4, 8)}, {"box": (64,)}, {"swizzle_bytes": 64}, {"swizzle_bytes": 16}],
    ids=str,
)
def test_the_limits_of_a_tensor_map(change):
    good = {"address": 256, "dims": (99, 8), "strides_in_bytes": (208,), "box": (64, 8), "swizzle_bytes": 128}
    assert len(Device().tensor_map(2, **good)) == 128
    with pytest.raises(htp.Error, match="simulate.bad-tensor-map"):
        Device().tensor_map(2, **good | change)
