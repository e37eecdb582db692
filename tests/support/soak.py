"""Cases that `make test` has no time for, and `make soak` runs."""

import pytest


def in_soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


def half_in_soak(values):
    return [value if number % 2 else in_soak(value) for number, value in enumerate(values)]
