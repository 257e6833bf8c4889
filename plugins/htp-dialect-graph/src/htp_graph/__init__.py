"""Whole-tensor graphs: `import htp_graph as graph`."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "programs": "function traced",
    "expressions": "Expression build constant tensor",
    "segments": "begin_segment end_segment segment",
    "custom": "op stop_gradient",
    "autodiff.programs": "grad value_and_grad",
    "autodiff.checks": "check_determinism check_grad",
    "operators.activations": "gelu layer_norm log_softmax logsumexp relu rms_norm silu softmax",
    "operators.attention": "attention",
    "operators.control": "cond while_loop",
    "operators.complex": "Complex",
    "operators.fourier": "fft ifft irfft rfft",
    "operators.updates": "gather scatter update",
    "operators.windows": "avg_pool conv max_pool windows",
    "quantizing.programs": "quantize",
    "importing.loading": "load",
    "exporting.programs": "export",
    "pytorch.library": "torch_op",
    "pytorch.reports": "torch_reports",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
