"""Images on SmolVLM, against plain passes through its own processor."""

import base64
import io
import json
import struct
import zlib

import pytest
from PIL import Image, ImageDraw

import playground
from playground.analysis.pictures import covered, decode
from playground.core.messages import ImagePart
from playground.core.token_place import ANSWER, TokenPlace
from playground.session.branching import branch
from playground.session.conversation import follow_up
from tests.support.bench import SMOL_VLM
from tests.support.serving import serving_models

pytestmark = pytest.mark.models

QUESTION = "What colour is the circle?"


def circle(colour, box=(210, 10, 290, 90)):
    image = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(image).ellipse(box, fill=colour)
    return image


def url_of(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def asking(*images):
    shown = [{"type": "image_url", "image_url": {"url": url_of(each)}} for each in images]
    return [{"role": "user", "content": [*shown, {"type": "text", "text": QUESTION}]}]


@pytest.fixture(scope="module")
def folder(fetch, tmp_path_factory):
    """SmolVLM, set to read an image as one tile, since 17 take a minute on two cores."""
    folder = tmp_path_factory.mktemp("vlm")
    for file in fetch(SMOL_VLM).iterdir():
        if file.name == "preprocessor_config.json":
            fields = json.loads(file.read_bytes()) | {"do_image_splitting": False}
            (folder / file.name).write_text(json.dumps(fields))
        else:
            (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture(scope="module")
def pair(folder):
    import torch
    import transformers

    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoProcessor.from_pretrained(folder)


def plain(pair, images, tokens, is_last=False):
    import torch

    model, processor = pair
    content = [*({"type": "image"} for _ in images), {"type": "text", "text": QUESTION}]
    chat = [{"role": "user", "content": content[::-1] if is_last else content}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    written = "".join(token.text for token in tokens)
    inputs = processor(text=text + written, images=[images], return_tensors="pt")
    with torch.no_grad():
        rows = model(**inputs).logits[0, -len(tokens) - 1 : -1].log_softmax(-1)
    ids = inputs["input_ids"][0, -len(tokens) :, None]
    return pytest.approx(rows.gather(1, ids)[:, 0].tolist(), abs=2e-3)


def test_logprobs_are_those_of_a_plain_pass(folder, pair, python_client):
    client, name = python_client(), f"transformers:{folder}"
    for images in ([circle("red")], [circle("blue")], [circle("red"), circle("green")]):
        reply = client.generate(name, asking(*images), temperature=0, max_tokens=3)
        assert [t.logprob for t in reply.tokens] == plain(pair, images, reply.tokens)
    tokens = client.score(name, " It is pink.", asking(*images)).tokens
    assert [t.logprob for t in tokens] == plain(pair, images, tokens)


async def test_a_branch_is_exact(folder, pair, bench):
    workbench, image = bench(f"transformers:{folder}"), circle("red")
    workbench.params |= {"temperature": 0, "max_tokens": 4}
    workbench.images = [ImagePart(url_of(image))]
    follow_up(workbench, QUESTION)
    await workbench.wait()
    (pane,) = workbench.panes
    reply = branch(workbench, pane, pane.tree.current, TokenPlace(ANSWER, 0), 2).reply
    await workbench.wait()
    assert reply.usage.cached_tokens > 64
    assert [t.logprob for t in reply.tokens] == plain(pair, [image], reply.tokens, is_last=True)


def test_serve_takes_an_image(folder):
    with serving_models("-m", f"transformers:{folder}") as served:
        (model,) = served.openai.models.list()
        answer = served.chat(model.id, asking(circle("blue")), temperature=0, max_tokens=8)
    assert "blue" in answer.choices[0].message.content.lower()


def test_an_image_is_encoded_once_for_all_its_choices(pair, python_client, home):
    circle("red").save(home / "a.png")
    circle("blue").save(home / "b.png")
    (home / "rows.csv").write_text("photo,colour\na.png,Red\nb.png,Blue\n")
    passes = []
    with pair[0].model.vision_model.register_forward_hook(lambda *_: passes.append(1)):
        found = python_client().eval(
            pair,
            home / "rows.csv",
            prompt=QUESTION,
            image_column="photo",
            choice=["Red", "Blue", "Green"],
            expect="{{ colour }}",
        )
    assert (found.variants[0].accuracy, len(passes)) == (1, 2)


def test_why_finds_the_region_with_the_circle(pair, python_client):
    client, prompt = python_client(), asking(circle("red"))
    whole = client.why(pair, prompt, reply=" Red.")
    assert (whole.sources[0].image, whole.sources[0].effect > 3) == (True, True)
    regions = client.why(pair, prompt, reply=" Red.", by="region")
    assert "top right" in max(regions.sources, key=lambda each: each.effect).text


def test_a_model_that_cannot_see_refuses_an_image(smol, python_client):
    with pytest.raises(playground.ModelError, match="cannot take images"):
        python_client().generate(f"transformers:{smol}", QUESTION, image=circle("red"))


def test_covering_takes_a_thing_away_and_adds_none():
    part, white = ImagePart(url_of(circle("red"))), Image.new("RGB", (300, 300), "white")
    assert decode(covered(part, [(2 / 3, 0, 1, 1 / 3)])).tobytes() == white.tobytes()
    assert (
        decode(covered(part, [(1 / 3, 1 / 3, 2 / 3, 2 / 3)])).tobytes() == circle("red").tobytes()
    )


def test_a_phone_photo_is_turned_by_its_exif():
    (exif := Image.Exif())[0x0112] = 6
    lying = circle("red").rotate(90)
    assert decode(ImagePart(url_of(lying, "JPEG", exif=exif))).getpixel((250, 50))[1] < 20


@pytest.mark.filterwarnings("ignore:Image size")
def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(base64.b64decode(url_of(circle("red")).partition(",")[2]))
    data[16:24] = struct.pack(">II", 10_000, 9_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(playground.UsageError, match="over 80,000,000 pixels"):
        decode(ImagePart(f"data:image/png;base64,{base64.b64encode(data).decode()}"))
