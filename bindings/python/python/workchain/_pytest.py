"""The plug-in that pytest loads."""

from collections.abc import Iterator

import pytest

from .testing import TestQueue


@pytest.fixture
def workchain_queue() -> Iterator[TestQueue]:
    """An empty temporary queue with a fake clock."""
    with TestQueue() as queue:
        yield queue
