import pytest

import tcsim
from tcsim.ptx.host import grid


@pytest.fixture
def on_threads(monkeypatch):
    """Runs a call on that many threads, however short it is."""
    monkeypatch.setattr(grid, "_ALONE_FOR", 0)

    def run(count, call):
        before = tcsim.set_threads(count)
        try:
            return call()
        finally:
            tcsim.set_threads(before)

    return run
