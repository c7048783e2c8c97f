"""The real store, without a server around it."""

import pytest

from harrow_engine.store.database import Database, connect


def open_store(folder, url=""):
    database = Database(connect(folder, url), on_deposed=pytest.fail)
    assert database.lead()
    return database
