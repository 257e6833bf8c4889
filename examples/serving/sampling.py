"""Chooses a token for each row of logits, with kernels that are compiled once."""

import numpy as np
from llama_kernels import R, V, sample
from request import Request

import htp
import htp_tile as tl


@tl.kernel
def likeliest(logits: tl.Tensor[tl.f32, R, V]) -> tl.Tensor[tl.i32, R]:
    """What `sample` gives at a temperature of 0, for less work between two steps."""
    tokens = tl.empty((R,), tl.i32)
    for r in tl.each(R):
        tokens[r] = tl.argmax(logits[r, :]).astype(tl.i32)
    return tokens


class Sampler:
    def __init__(self) -> None:
        self._likeliest, self._sample = htp.compile(likeliest, "cpu"), htp.compile(sample, "cpu")

    def likeliest(self, logits: np.ndarray) -> list[int]:
        return self._likeliest(logits).tolist()

    def drawn(self, logits: np.ndarray, requests: list[Request]) -> list[int]:
        """A draw depends on the request's seed and the token's position, and on nothing else."""
        columns = zip(*((*each.sampling, len(each.tokens)) for each in requests), strict=True)
        dtypes = np.float32, np.int32, np.float32, np.int64, np.int64
        return self._sample(logits, *map(np.array, columns, dtypes)).tolist()
