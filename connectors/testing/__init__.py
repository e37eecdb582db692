"""A contract suite for connectors. It drives one through crashes, late commits and rescales.

@pytest.mark.parametrize("check", SINK_CHECKS)
def test_contract(check, tmp_path):
    check(SinkRig("ledger", {"path": "ledger.db"}, tmp_path, read=lambda: ...))
"""

from tailrace.connectors.testing.backfill_driver import BackfillDriver
from tailrace.connectors.testing.rigs import SCHEMA, Guarantee, Row, SinkRig, SourceRig
from tailrace.connectors.testing.sink_checks import SINK_CHECKS
from tailrace.connectors.testing.sink_driver import SinkDriver
from tailrace.connectors.testing.source_checks import SOURCE_CHECKS
from tailrace.connectors.testing.source_driver import SourceDriver

__all__ = [
    "SCHEMA",
    "SINK_CHECKS",
    "SOURCE_CHECKS",
    "BackfillDriver",
    "Guarantee",
    "Row",
    "SinkDriver",
    "SinkRig",
    "SourceDriver",
    "SourceRig",
]
