"""The Delta Lake and Iceberg sinks: writers make Parquet files, and a commit adds them."""
