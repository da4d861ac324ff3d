"""The table of parameters is the source of the keywords and of the docs' table."""

import runpy
from pathlib import Path

from playground.core.params import PARAMS, ParamKeywords, Params


def test_the_typed_dicts_have_the_tables_names():
    assert [*Params.__annotations__] == [*ParamKeywords.__annotations__] == [*PARAMS]


def test_the_docs_table_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "parameter_table.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["updated"](page) == page, "Run python scripts/parameter_table.py"
