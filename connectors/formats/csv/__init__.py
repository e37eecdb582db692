"""Reads CSV files, and reads and writes messages that each hold one CSV record."""

from tailrace.connectors.formats.csv.header import header_row
from tailrace.connectors.formats.csv.layout import CsvLayout, csv_layout

__all__ = ["CsvLayout", "csv_layout", "header_row"]
