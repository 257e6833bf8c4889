"""For tests that look at an error."""

import pytest

import htp


def failure(call, /, *args, **kwargs):
    with pytest.raises(htp.Error) as caught:
        call(*args, **kwargs)
    return caught.value
