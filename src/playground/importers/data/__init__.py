"""Reading the rows of a file, as people save it."""

from msgspec import Struct


class DataFile(Struct, frozen=True, omit_defaults=True):
    """Where a set's rows are, and how to read them."""

    path: str = ""
    """Empty if the rows came from a pipe or from Python."""
    encoding: str = ""
    sheet: str = ""
    limit: int | None = None
    data_format: str = ""
    """A key of `reading.READERS`. It overrides the ending. `format` is an option of reports."""
