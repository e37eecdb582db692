"""The Delta Lake and Iceberg sinks. Writers produce Parquet files, and a commit adds them.

`delta/` and `iceberg/` each implement `Destination` and `TableLayout`. The modules beside them are
shared.
"""
