"""--keep-loaded, with real commands and real workers."""

import asyncio
import json
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import playground
from playground.providers.local.kept.notes import kept_workers, notes_folder
from tests.cli.test_run import run

ASK = ("run", "--seed", "1", "--max-tokens", "5", "--format", "json", "The keeper", "-m")


@pytest.fixture(autouse=True)
def stop_them(home):
    yield
    for note in kept_workers():
        note.stop()


def ask(model, *more):
    done = run(*ASK, model, *more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"][0]["tokens"]


def loaded(*more):
    return json.loads(run("loaded", "--format", "json", *more).stdout)["models"]


def test_a_worker_is_shared_listed_private_and_stopped():
    plain = ask("demo:trigram")
    assert not notes_folder().exists()
    with ThreadPoolExecutor() as threads:
        replies = [threads.submit(ask, "demo:trigram", "--keep-loaded", "600") for _ in "ab"]
    assert [each.result() for each in replies] == [plain] * 2
    (listed,), (note,) = loaded(), kept_workers()
    assert (listed["model"], listed["pid"]) == ("demo:trigram", note.pid)
    assert 500 < listed["seconds_left"] <= 600
    assert {stat.S_IMODE(f.stat().st_mode) for f in (note.address.parent, notes_folder())} == {
        0o700
    }
    assert ask("demo:trigram") == plain
    assert kept_workers() == [note]  # a command without the flag adds no time
    assert run("loaded", "--stop", "demo:bigram").returncode == 2
    assert "unloaded" in run("loaded", "--stop", "demo:trigram").stdout
    assert (note.process, note.address.parent.exists(), loaded()) == (None, False, [])


def test_a_worker_outlives_its_time_only_while_it_is_in_use(home):
    (home / "keep.toml").write_text("keep_loaded = 0.2")
    with playground.Client(home / "keep.toml") as client:
        client.generate("demo:bigram", "The")
        (note,) = kept_workers()
        assert "in use" in run("loaded").stdout
        assert client.generate("demo:bigram", "The").tokens
        assert kept_workers() == [note]
    deadline = time.monotonic() + 60
    while note.process:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not [*notes_folder().glob("*.json"), *filter(os.path.exists, [note.folder])]


async def test_a_stopped_worker_fails_no_later_request_and_one_at_a_time_keeps_the_last():
    async with playground.AsyncClient(keep_loaded=600, sequential=True) as client:
        await client.generate("demo:bigram", "The")
        await asyncio.to_thread(kept_workers()[0].stop)
        with suppress(playground.ModelError):  # it can be sent before the loss is seen
            await client.generate("demo:bigram", "The")
        for model in ("demo:bigram", "demo:trigram"):
            assert (await client.generate(model, "The keeper", mode="completion")).tokens
    assert [note.model for note in kept_workers()] == ["demo:trigram"]


def test_a_model_that_failed_to_load_is_not_kept():
    assert run(*ASK, "demo:none", "--keep-loaded", "600").returncode
    assert not loaded()


def test_a_folder_that_others_can_enter_is_not_used():
    notes_folder().mkdir(parents=True)
    notes_folder().chmod(0o777)
    assert "others can enter" in run(*ASK, "demo:bigram", "--keep-loaded", "9").stdout
    assert ask("demo:bigram")


@pytest.mark.parametrize("seconds", ["-1", "nan", "1e9", "soon"])
def test_a_wrong_time_is_refused(seconds):
    assert run(*ASK, "demo:bigram", f"--keep-loaded={seconds}").returncode == 2


@pytest.mark.slow
def test_changed_weights_and_another_folders_model_are_loaded_afresh(home, monkeypatch):
    from tests.support.tiny_models import save_tiny

    for seed, folder in enumerate("ab"):
        save_tiny("LlamaForCausalLM", home / folder / "m", seed)

    def ask_in(folder):
        monkeypatch.chdir(home / folder)
        return ask("transformers:./m", "--keep-loaded", "600"), {n.pid for n in kept_workers()}

    (first, workers), (other, both) = ask_in("a"), ask_in("b")
    assert (first != other, len(both)) == (True, 2)
    assert ask_in("a") == (first, both)
    before = (weights := home / "a/m/model.safetensors").stat()
    shutil.copyfile(home / "b/m/model.safetensors", weights)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, now = ask_in("a")
    assert (changed, len(now), now & workers) == (other, 2, set())


def test_a_broken_install_fails_the_request_and_does_not_hang(home, monkeypatch):
    (home / "psutil.py").write_text("raise ImportError('psutil is broken')")
    monkeypatch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
    done = run(*ASK, "demo:trigram")
    assert done.returncode == 1
    assert "could not be started: psutil is broken" in done.stdout + done.stderr
