import os
from collections.abc import Iterator
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["*"]


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Keeps torch's disk cache beside ours, and one test's graphs from the next."""
    import torch

    folder = os.path.join(os.environ["CUBEPY_CACHE_DIR"], "inductor")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", folder)
    yield
    torch.compiler.reset()
