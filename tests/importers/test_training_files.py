"""The rows of a training file: reading one as an example, and copying some to a new file."""

import io
import json

import pytest

from playground.importers.data import DataFile
from playground.importers.data.columns import DataError
from playground.importers.data.copying import copy_rows
from playground.importers.data.training import read_example

ROWS = [{"text": text} for text in "abc"]


@pytest.mark.parametrize("column", ["prompt", "input", "messages"])
def test_a_last_message_that_is_no_object_is_refused_by_its_number(column):
    with pytest.raises(DataError, match="message 2 cannot be read"):
        read_example({column: [{"role": "user", "content": "Hi"}, "Hello"]}, "")


@pytest.mark.parametrize(
    ("name", "data_format", "whole", "kept"),
    [
        ("a.csv", "json", json.dumps(ROWS), json.dumps(ROWS[1:2])),
        ("a.txt", "csv", "[id],text\n1,a\n2,b\n3,c\n", "[id],text\n2,b\n"),
    ],
    ids=["json", "csv"],
)
def test_rows_are_copied_in_the_format_that_was_given(home, name, data_format, whole, kept):
    (home / name).write_bytes(whole.encode())
    data, target = DataFile(str(home / name), data_format=data_format), io.BytesIO()
    copy_rows(data, [("text",)], {1}, target, name)
    assert target.getvalue().decode() == kept
