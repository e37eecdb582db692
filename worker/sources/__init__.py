"""The engine's side of reading a table: which split is polled when, and which rows count.

A `SourceTask` obeys the controller, and has a `SubtaskReader` read in rounds. A round polls splits
from the `SplitPool`, and a `ChunkProcessor` turns their chunks into the rows that the chain takes.
"""
