"""A 3x3 convolution with a border of zeros, channels last, as nine matrix products."""

import htp_tile as tl

B, C, F, H, W = tl.dims("B C F H W")
T = tl.dtype_var("T", tl.f32, tl.f16, tl.bf16)


@tl.kernel
def conv3x3(x: tl.Tensor[T, B, H, W, C], weight: tl.Tensor[T, 3, 3, C, F]) -> tl.Tensor[T, B, H, W, F]:
    y = tl.empty((B, H, W, F), T)
    for b in tl.each(B):
        for h, w in tl.parallel(H, W):
            acc = tl.zeros((h.size, w.size, F), tl.f32)
            for i in range(3):
                for j in range(3):
                    acc += tl.load(x, (b, h + i - 1, w + j - 1, slice(None)), fill=0) @ weight[i, j, :, :]
            y[b, h, w, :] = acc
    return y
