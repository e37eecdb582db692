"""The filesystem source: it discovers files, tracks how they change, and reads them."""
