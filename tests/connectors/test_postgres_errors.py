"""What `sql` and `postgres_cdc` share: which failures to connect are worth another try."""

import pytest

from tailrace.connectors.support.postgres import is_permanent


@pytest.mark.parametrize(
    ("reason", "at_first_start", "later"),
    [
        ('FATAL:  password authentication failed for user "a"', True, True),
        ("FATAL:  must be superuser or replication role to start walsender", True, True),
        ("SSL error: certificate verify failed", True, True),
        ("Connection refused", True, False),
        ("FATAL:  the database system is starting up", False, False),
        ("FATAL:  sorry, too many clients already", False, False),
    ],
)
def test_which_failures_to_connect_are_permanent(reason, at_first_start, later):
    assert is_permanent(reason, has_to_answer=True) == at_first_start
    assert is_permanent(reason) == later
