"""The one reader that every input table goes through."""

from viatrace.io.tables.reader import first_rows, pick_schema, read_batches, read_table
from viatrace.io.tables.schema import Column, Schema, Table
from viatrace.io.tables.sources import Source, files_on_disk, open_archive, result_table

__all__ = [
    "Column",
    "Schema",
    "Source",
    "Table",
    "files_on_disk",
    "first_rows",
    "open_archive",
    "pick_schema",
    "read_batches",
    "read_table",
    "result_table",
]
