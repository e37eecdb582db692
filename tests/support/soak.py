"""Cases that `make test` has no time for, and `make soak` runs."""

import pytest


def in_soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


def soak_all_but(values, *kept):
    return [value if value in kept else in_soak(value) for value in values]
