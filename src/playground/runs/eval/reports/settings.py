"""Each variant's whole settings, which no report shortens: two may differ in a last word."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from playground.core.params import plain_params
from playground.core.secrets import mask_keys
from playground.reports.tables import Table
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.variants import Variant, edits_record


class Setting(NamedTuple):
    variants: str
    """The numbers of the variants that have it, from 1, or "all"."""
    name: str
    value: Any


def settings_record(variant: Variant) -> dict[str, Any]:
    """Return all that a variant adds to a row, as JSON. What it does not set is None."""
    request = variant.settings
    settings = {
        "system": variant.system or None,
        "prefill": request.prefill or None,
        "params": plain_params(request.params),
        "tools": request.tools or None,
        "tool_choice": request.tool_choice or None,
        "schema": request.schema,
        "edits": edits_record(variant.edits),
        "truncate": request.may_be_cut or None,
    }
    record: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(settings))
    return record


def listed_settings(run: SetRun) -> Iterator[Setting]:
    """Yield each value of each setting once, with the variants that have it."""
    records = [settings_record(variant) for variant in run.variants]
    for variant, record in zip(run.variants, records, strict=True):
        record |= record.pop("params")
        if variant.title != str(variant.model):
            record["model"] = str(variant.model)
    for name in dict.fromkeys(["model", *(name for record in records for name in record)]):
        holders: dict[str, list[int]] = {}
        for at, record in enumerate(records):
            if record.get(name) is not None:
                holders.setdefault(json.dumps(record[name]), []).append(at)
        for places in holders.values():
            numbers = ", ".join(str(at + 1) for at in places)
            is_shared = 1 < len(places) == len(records)
            yield Setting("all" if is_shared else numbers, name, records[places[0]][name])


def settings_table(run: SetRun) -> Table:
    """Return the settings with their values as JSON, so that white space shows."""
    rows = [
        [variants, name.replace("_", " "), mask_keys(json.dumps(value, ensure_ascii=False))]
        for variants, name, value in listed_settings(run)
    ]
    return Table("Settings", ["variant", "setting", "value"], rows, (0, 1, 2))
