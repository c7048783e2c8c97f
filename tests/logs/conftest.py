from contextlib import ExitStack, closing

import pytest

from tests.logs.small_farm import SmallFarm


@pytest.fixture
def small_farm(tmp_path):
    """Call it with the arguments of SmallFarm."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            closing(SmallFarm(tmp_path, *arguments, **options))
        ).start()
