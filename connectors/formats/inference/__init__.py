"""Infers the columns of a table that declares none, from the start of its files."""

from tailrace.connectors.formats.inference.csv import csv_names, infer_csv
from tailrace.connectors.formats.inference.debezium import infer_debezium
from tailrace.connectors.formats.inference.json import infer_json, json_sample
from tailrace.connectors.formats.inference.types import merge_schemas, text_type, united_fields

__all__ = [
    "csv_names",
    "infer_csv",
    "infer_debezium",
    "infer_json",
    "json_sample",
    "merge_schemas",
    "text_type",
    "united_fields",
]
