"""What a Hugging Face data set says of its columns: their class labels, and which hold media."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from playground.importers.data.columns import DataError, Row, Wanted, find_column, variable_name

_MEDIA = ("Image", "Audio", "Video", "Pdf", "Nifti")
_BARE_COLUMN = re.compile(r"\s*\{\{\s*(\w+)\s*\}\}\s*")


def media_columns(features: Mapping[str, Any]) -> list[str]:
    """Return the columns that hold media. `features` are in the form of `Features.to_dict`."""
    return [column for column, feature in features.items() if _has_media(feature)]


def _has_media(feature: object) -> bool:
    if isinstance(feature, dict):
        return feature.get("_type") in _MEDIA or any(map(_has_media, feature.values()))
    return isinstance(feature, list) and any(map(_has_media, feature))


def leave_out(column: str, wanted: Wanted, notices: list[str]) -> None:
    """Note that a column of media or bytes is not read, or refuse if it is wanted as a text."""
    if any(find_column(names[0], [column]) for names in wanted):
        raise DataError(
            f'the column "{column}" holds media or bytes, and cannot be used as a text. To send '
            "its images, name it with --image-column alone"
        )
    if (notice := f'The column "{column}" holds media or bytes, and was left out.') not in notices:
        notices.append(notice)


def with_label_names(rows: Iterable[Row], features: Mapping[str, Any]) -> Iterator[Row]:
    """Give each class label's name a column of its own, as `label_name` for `label`."""
    labels = {
        column: dict(enumerate(map(str, feature["names"])))
        for column, feature in features.items()
        if isinstance(feature, dict) and isinstance(feature.get("names"), list)
    }
    named = tuple(c for c, names in labels.items() if any(str(n) != names[n] for n in names))
    for row in rows:
        for column, names in labels.items():
            if isinstance(number := row.cells.get(column), int) and number < 0:
                row.cells[column] = None  # a test split hides its labels as -1
            if column in row.cells and find_column(f"{column}_name", row.cells) is None:
                row.cells[f"{column}_name"] = names.get(number) if isinstance(number, int) else None
        yield row._replace(class_labels=named)


def check_expected(expect: str, row: Row) -> None:
    """Refuse an `--expect` that gives a class label's number, where a reply would give its name."""
    bare = _BARE_COLUMN.fullmatch(expect) if row.class_labels else None
    if bare and find_column(bare[1], row.class_labels):
        name = variable_name(bare[1])
        raise DataError(
            f'"{name}" is the number of a class. For its name, write --expect '
            f"'{{{{ {name}_name }}}}'. For the number, write '{{{{ {name}|int }}}}', or use "
            "--expect-index with choices"
        )
