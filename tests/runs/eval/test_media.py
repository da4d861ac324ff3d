"""No row is judged without its pictures, unless the user has said so."""

import base64
import io
import json
from contextlib import nullcontext

import openpyxl
import openpyxl.drawing.image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import playground
from tests.support.server import chat_answer

TASK = {"prompt": "{{ question }}", "expect": "{{ answer }}"}
ASKED = {"question": "Day or night?", "answer": "Day"}


def png():
    Image.new("RGB", (4, 4)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


@pytest.fixture
def client(python_client, server, home):
    server.script("m", lambda _: chat_answer("Day"))
    (home / "data").mkdir()
    (home / "data" / "My dog.PNG").write_bytes(png())
    return python_client(history=True)


def saved(home, cells):
    (path := home / "data" / "rows.jsonl").write_text(json.dumps(ASKED | cells))
    return path


def images_sent(server):
    return json.dumps([post.body for post in server.posts]).count('"type": "image_url"')


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("file", " My dog.PNG"),
        ("file_name", "elsewhere.png"),
        ("path", "C:\\Users\\Ann Lee\\cat.jpg"),
        ("file", "//host/share/My dog.png"),
        ("file", ["My dog.PNG"]),
        ("file", "['My dog.PNG']"),
        ("file", {"bytes": None, "path": "My dog.PNG"}),
        ("file", "other.png; My dog.PNG"),
        ("file", "..\\data\\My dog.PNG"),
        ("metadata", {"scan": "My dog.PNG"}),
        ("x", {"src": "https://example.invalid/cat.jpg"}),
        ("x", base64.b64encode(png()).decode()),
        ("image_url", "https://example.invalid/1234"),
        ("image", [[0, 255], [255, 0]]),
        ("Photo Path", "moved/cat.jpeg"),
        ("link", "https://example.invalid/cat.jpg?size=2"),
        ("x", f"data:image/png;base64,{base64.b64encode(png()).decode()}"),
    ],
)
def test_an_image_in_any_column_is_refused_until_it_is_skipped(client, server, home, column, cell):
    path = saved(home, {column: cell})
    with pytest.raises(
        playground.UsageError, match=f'"{column}" seems to have images.*--skip-media'
    ):
        client.eval("lab:m", path, **TASK)
    assert not server.posts
    assert client.eval("lab:m", path, skip_media=column, **TASK).variants[0].accuracy == 1
    assert images_sent(server) == 0


@pytest.mark.parametrize(
    "cells",
    [
        {"note": "It will not open logo.png"},
        {"format": ".png"},
        {"note": "See https://example.invalid/a.png for more"},
        {"image": "python:3.12"},
        {"answer": "My dog.PNG"},
        {"file": "a \0" + "b" * 1900 + ".png"},
    ],
)
def test_a_mention_of_an_image_is_only_text(client, home, cells):
    assert client.eval("lab:m", saved(home, cells), **TASK).variants[0].answered == 1


def test_a_prompt_does_not_send_a_files_name_for_its_image(client, home):
    with pytest.raises(playground.UsageError, match="add --image-column file"):
        client.eval("lab:m", saved(home, {"file": "My dog.PNG"}), prompt="What is {{ file }}?")


def test_a_second_column_of_images_is_not_dropped(client, server, home):
    path = saved(home, {"left": "My dog.PNG", "right": "My dog.PNG"})
    with pytest.raises(
        playground.UsageError, match=r'"right" seems to have images.*list them in "left"'
    ):
        client.eval("lab:m", path, image_column="left", **TASK)
    client.eval("lab:m", path, image_column="left", skip_media=["right"], **TASK)
    assert images_sent(server) == 1


@pytest.mark.parametrize("is_declared", [True, False])
def test_parquets_images_are_sent_or_skipped(client, server, home, is_declared):
    table = pa.Table.from_pylist([ASKED | {"x": {"bytes": png(), "path": None}, "id": b"\xff"}])
    about = {"info": {"features": {"x": {"_type": "Image"}} if is_declared else {}}}
    path = home / "a.parquet"
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), path)
    with pytest.raises(playground.UsageError, match='"x" seems to have images'):
        client.eval("lab:m", path, **TASK)
    client.eval("lab:m", path, skip_media="x", **TASK)
    client.eval("lab:m", path, image_column="x", **TASK)
    assert (len(server.posts), images_sent(server)) == (2, 1)


def test_a_run_can_be_resumed_after_its_files_have_appeared(client, home):
    ran = client.eval("lab:m", saved(home, {"file": "a late.png"}), **TASK)
    (home / "data" / "a late.png").write_bytes(png())
    assert client.eval(resume=ran.id, skip_media="file").variants[0].accuracy == 1


def test_a_suite_skips_media_in_its_rows_and_its_examples(client, home):
    path = saved(home, {"file": "My dog.PNG"})
    (home / "data" / "shown.jsonl").write_text(path.read_text().replace("Day or", "Noon or"))
    (suite := home / "data" / "suite.toml").write_text(
        'version = 1\ndata = "rows.jsonl"\nskip_media = "file"\nprompt = "{{ question }}"\n'
        'expect = "{{ answer }}"\nexamples = "shown.jsonl"\nvariants = ["lab:m"]\n'
    )
    assert client.eval(suite=suite).variants[0].accuracy == 1


@pytest.mark.parametrize("shape", [str, lambda data: {"url": f"data:image/png;base64,{data}"}])
def test_an_image_in_base64_is_sent(client, server, home, shape):
    path = saved(home, {"x": shape(base64.b64encode(png()).decode())})
    client.eval("lab:m", path, image_column="x", **TASK)
    assert "data:image/png;base64,iVBOR" in json.dumps(server.posts[0].body)


@pytest.mark.parametrize(
    ("column", "first"),
    [
        ("conversations", {"from": "human", "value": "<image>\nWhat?"}),
        (
            "messages",
            {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]},
        ),
    ],
)
def test_an_image_takes_the_place_that_a_conversation_has_for_it(
    client, server, home, column, first
):
    turns = [
        first,
        {"role": "assistant", "content": "A dog."},
        {"role": "user", "content": "Sure?"},
    ]
    client.eval("lab:m", saved(home, {column: turns, "image": "My dog.PNG"}), image_column="image")
    asked, _, again = (each["content"] for each in server.posts[0].body["messages"])
    assert ([part.get("text") for part in asked], again) == ([None, "What?"], "Sure?")
    with pytest.raises(playground.UsageError, match="places for 1 image, and it has 2"):
        client.eval(
            "lab:m", saved(home, {column: turns, "image": ["My dog.PNG"] * 2}), image_column="image"
        )


def test_a_workbooks_own_pictures_are_not_dropped(client, home):
    book = openpyxl.Workbook()
    for cells in (["photo", *ASKED], [None, *ASKED.values()]):
        book.active.append(cells)
    book.active.add_image(openpyxl.drawing.image.Image(io.BytesIO(png())), "A2")
    book.save(path := home / "a.xlsx")
    with pytest.raises(playground.UsageError, match='"photo" seems to have images'):
        client.eval("lab:m", path, **TASK)
    with pytest.raises(playground.UsageError, match='no row has an image in "photo"'):
        client.eval("lab:m", path, image_column="photo", **TASK)


def test_skipping_outranks_a_suites_column_of_images(client, server, home):
    saved(home, {"file": "My dog.PNG"})
    (suite := home / "data" / "suite.toml").write_text(
        'version = 1\ndata = "rows.jsonl"\nimage_column = "file"\nprompt = "{{ question }}"\n'
    )
    client.eval("lab:m", suite=suite, skip_media="file")
    assert (len(server.posts), images_sent(server)) == (1, 0)


def workbook(home, header, text="view", link=None):
    book = openpyxl.Workbook()
    for cells in ([header, *ASKED], [text, *ASKED.values()]):
        book.active.append(cells)
    book.active["A2"].hyperlink = link
    book.save(path := home / "data" / "a.xlsx")
    return path


@pytest.mark.parametrize("form", ["My%20dog.PNG", "file://{}/My%20dog.PNG"])
def test_a_workbooks_link_to_a_picture_is_refused_or_followed(client, home, server, form):
    saved(home, {})
    path = workbook(home, "Exhibit", link=form.format(home / "data"))
    with pytest.raises(playground.UsageError, match='"Exhibit" seems to have images'):
        client.eval("lab:m", path, **TASK)
    client.eval("lab:m", path, image_column="exhibit", **TASK)
    assert images_sent(server) == 1


def test_a_link_to_a_page_counts_only_under_a_name_for_images(client, home):
    saved(home, {})
    page = "https://example.invalid/1234"
    assert client.eval("lab:m", workbook(home, "source", link=page), **TASK).variants[0].answered
    with pytest.raises(playground.UsageError, match='"photo" seems to have images'):
        client.eval("lab:m", workbook(home, "photo", link=page), **TASK)


@pytest.mark.parametrize(("cell", "is_refused"), [("A2", True), ("A1", False), ("H2", False)])
def test_a_picture_over_a_row_is_refused_but_a_logo_is_not(client, home, cell, is_refused):
    saved(home, {})
    book = openpyxl.load_workbook(path := workbook(home, "Exhibit", None))
    book.active.add_image(openpyxl.drawing.image.Image(io.BytesIO(png())), cell)
    book.save(path)
    with pytest.raises(playground.UsageError, match="Exhibit") if is_refused else nullcontext():
        assert client.eval("lab:m", path, **TASK).variants[0].answered
