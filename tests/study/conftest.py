import pytest


@pytest.fixture(autouse=True)
def _timed_briefly(brief_timing):
    """These tests are about what is measured, and not how precisely."""
