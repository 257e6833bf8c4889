"""One step of a Llama model as one workload, for any batch of prompt chunks and new tokens, and its schedules."""

from checkpoint import Config
from formats import Format
from llama_kernels import PAGE, Blocks, Products, Tables, attention, pick_rows, rms_norm, rotary

import htp_tile as tl
import htp_wsp as wsp

P, R, T = tl.dims("P R T")


def schedule(form: Format) -> wsp.Schedule:
    """On a CPU, rows are encoded as they are normalised, and the two halves of the MLP meet in the cache."""
    fused = [] if form.dtype is tl.f32 else [wsp.fuse("rms_norm", "encode")]
    return wsp.Schedule(wsp.on("cpu", wsp.tile("gated.n", 256), *fused), wsp.on("cuda", wsp.megakernel()))


class Types:
    """Of a layer's tensors, or with `layers` of those of all the layers, stacked."""

    def __init__(self, config: Config, form: Format, cache_dtype, *layers: int) -> None:
        hidden, size, kv = config.hidden, config.head_size, config.kv_heads

        def matrix(depth, columns):
            return form.matrix(*layers, depth, columns), tl.Tensor[(tl.f16, *layers, form.groups(depth), columns)]

        self.qkv, self.qkv_scales = matrix(hidden, (config.heads + 2 * kv) * size)
        self.out, self.out_scales = matrix(config.heads * size, hidden)
        self.up, self.up_scales = matrix(hidden, config.intermediate)
        self.down, self.down_scales = matrix(config.intermediate, hidden)
        self.keys = tl.Tensor[(cache_dtype, *layers, P, kv, size, PAGE)]
        self.values = tl.Tensor[(cache_dtype, *layers, P, kv, PAGE, size)]
        self.norms = tl.Tensor[(tl.f32, *layers, 2, hidden)]
        self.turns = tl.Tensor[tl.f32, config.context, 2, size // 2]


def decoder_layer(config: Config, form: Format, cache_dtype):
    products, types = Products(form), Types(config, form, cache_dtype)
    kv, group, size = config.kv_heads, config.heads // config.kv_heads, config.head_size

    @wsp.workload
    def layer(
        x: tl.Tensor[tl.f32, T, config.hidden],
        blocks: Blocks,
        tables: Tables,
        turns: types.turns,
        keys: types.keys,
        values: types.values,
        norms: types.norms,
        to_qkv: types.qkv,
        qkv_scales: types.qkv_scales,
        to_out: types.out,
        out_scales: types.out_scales,
        gate: types.up,
        gate_scales: types.up_scales,
        up: types.up,
        up_scales: types.up_scales,
        down: types.down,
        down_scales: types.down_scales,
    ):
        normal, qkv = tl.empty(x.shape, tl.f32), tl.empty((T, kv * (group + 2) * size), tl.f32)
        queries, mixed = tl.empty((kv, T, group, size), tl.f32), tl.empty((T, kv * group * size), tl.f32)
        inner = tl.empty((T, config.intermediate), tl.f32)
        rms_norm(x, norms[0], normal, config.epsilon)
        products.linear(*products.encoded(normal), to_qkv, qkv_scales, qkv)
        rotary(qkv.reshape(T, kv, group + 2, size), turns, blocks, tables, queries, keys, values)
        attention(queries, blocks, tables, keys, values, mixed.reshape(T, kv, group, size))
        products.add_linear(*products.encoded(mixed), to_out, out_scales, x)
        rms_norm(x, norms[1], normal, config.epsilon)
        products.gated(*products.encoded(normal), gate, gate_scales, up, up_scales, inner)
        products.add_linear(*products.encoded(inner), down, down_scales, x)

    return layer


def forward_step(config: Config, form: Format, ends: Format, cache_dtype):
    """`form` is that of the layers' matrices, and `ends` that of the embedding and of the head."""
    hidden, vocabulary = config.hidden, config.vocabulary
    layer, outer = decoder_layer(config, form, cache_dtype), Products(ends)
    types = Types(config, form, cache_dtype, config.layers)
    Table, TableScales = ends.matrix(hidden, vocabulary), tl.Tensor[tl.f16, ends.groups(hidden), vocabulary]

    @wsp.workload
    def forward(
        tokens: tl.Tensor[tl.i32, T],
        wanted: tl.Tensor[tl.i32, R],
        blocks: Blocks,
        tables: Tables,
        turns: types.turns,
        keys: types.keys,
        values: types.values,
        norms: types.norms,
        to_qkv: types.qkv,
        qkv_scales: types.qkv_scales,
        to_out: types.out,
        out_scales: types.out_scales,
        gate: types.up,
        gate_scales: types.up_scales,
        up: types.up,
        up_scales: types.up_scales,
        down: types.down,
        down_scales: types.down_scales,
        embedding: Table,
        embedding_scales: TableScales,
        last_norm: tl.Tensor[tl.f32, hidden],
        head: Table,
        head_scales: TableScales,
    ) -> tl.Tensor[tl.f32, R, vocabulary]:
        """Adds the tokens to the cache, and gives the logits of the `wanted` rows."""
        x = tl.empty((T, hidden), tl.f32)
        outer.embed(tokens, embedding, embedding_scales, x)
        for i in range(config.layers):
            layer(
                x, blocks, tables, turns, keys[i], values[i], norms[i],
                to_qkv[i], qkv_scales[i], to_out[i], out_scales[i],
                gate[i], gate_scales[i], up[i], up_scales[i], down[i], down_scales[i],
            )  # fmt: skip
        last, normal = tl.empty((R, hidden), tl.f32), tl.empty((R, hidden), tl.f32)
        logits = tl.empty((R, vocabulary), tl.f32)
        pick_rows(x, wanted, last)
        rms_norm(last, last_norm, normal, config.epsilon)
        outer.linear(*outer.encoded(normal), head, head_scales, logits)
        return logits

    return forward
