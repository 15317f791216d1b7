"""Makes `pytest notebooks` run the lessons, and try their exercises."""

from tests.conftest import pytest_runtest_makereport
from tests.lessons import (
    pytest_collect_file,
    pytest_configure,
    pytest_runtest_setup,
)

__all__ = [
    "pytest_collect_file",
    "pytest_configure",
    "pytest_runtest_makereport",
    "pytest_runtest_setup",
]
