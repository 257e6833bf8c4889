"""Keeps the tests away from the user's cache and settings."""

import gc
import signal

import pytest
from hypothesis import settings

settings.register_profile("htp", derandomize=True, deadline=None, database=None)
settings.load_profile("htp")


def pytest_collection_finish():
    """The collector would otherwise go through PyTorch, JAX and every test again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, and the tests that interrupt a call would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTP_CACHE_DIR", str(tmp_path_factory.mktemp("htp-cache")))
        for name in ("HTP_CACHE_SIZE", "HTP_CONFIG", "HTP_LOG", "HTP_SIMULATE", "HTP_TARGET"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(params=["numpy", "cpu"])
def target(request):
    return request.param
