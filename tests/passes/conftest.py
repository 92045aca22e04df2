import pytest

import snodes as sn


@pytest.fixture(autouse=True)
def every_optimisation(monkeypatch):
    """Fields need a session, though nothing here runs."""
    monkeypatch.delenv("SNODES_DISABLE_OPTIMISATIONS", raising=False)
    sn.init()
    yield
    sn.reset()
