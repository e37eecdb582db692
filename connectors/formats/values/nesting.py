"""Puts converted items back into their lists and maps."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.api.source import Indices
from tailrace.connectors.formats.values.arrays import as_mask
from tailrace.connectors.formats.values.faults import Column, faults_of_parents, first_fault


def rebuild_lists(lists: pa.Array, items: Column, target: pa.DataType) -> Column:
    """Lists as long as `lists`, with other items."""
    lengths, parents = _lengths_and_parents(lists)
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    values = pa.ListArray.from_arrays(offsets, items.values, target, mask=lists.is_null())
    return Column(values, faults_of_parents(items.faults, parents, len(lists)))


def rebuild_maps(lists: pa.Array, keys: Column, items: Column, target: pa.DataType) -> Column:
    """Maps as long as `lists`, with other keys and items."""
    _, parents = _lengths_and_parents(lists)
    readable = as_mask(keys.values.is_valid())  # A map cannot hold NULL for a key that was bad.
    lengths = np.bincount(parents[readable], minlength=len(lists))
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    entries = keys.values.filter(readable), items.values.filter(readable)
    values = pa.MapArray.from_arrays(offsets, *entries, target, mask=lists.is_null())
    faults = first_fault([keys.faults, items.faults])
    return Column(values, faults_of_parents(faults, parents, len(lists)))


def _lengths_and_parents(lists: pa.Array) -> tuple[Indices, Indices]:
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return lengths, np.repeat(np.arange(len(lists)), lengths)
