"""`verify` on planted faults and healthy pairs, beside ggufdoctor on those that are GGUF files."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from statistics import median

import playground
from benchmarks.local import folder_of
from benchmarks.rig import peer_program
from tests.support.bench import SMOL
from tests.support.faults import CASES, HEALTHY, pair_of, workshop


def faults(rig):
    original = folder_of(SMOL)
    programs = [
        os.environ.get(n.upper().replace("-", "_")) or shutil.which(n)
        for n in ("llama-server", "ollama")
    ]
    doctor, counts, times = peer_program("ggufdoctor"), Counter(), []
    usual = None
    for name, case in CASES.items():
        with workshop(original, rig.folder / "faults", *programs) as shop:
            reference, model = pair_of(case, shop)
            with playground.Client(shop.config) as client:
                for each in (reference, model):
                    client.generate(each, "Hi", max_tokens=1)
                began = time.monotonic()
                (result,) = client.verify(reference, model).results
                times.append((time.monotonic() - began, name))
            stages = [each.stage for each in result.findings]
            is_right = result.verdict == "same" if name in HEALTHY else stages[:1] == [case.stage]
            groups = [name in HEALTHY]
            if model.startswith("llama:"):
                groups.append(("file", name in HEALTHY))
                alarms = _alarms(doctor, model, rig.folder)
                usual = alarms if usual is None else usual  # the first is a healthy Q8_0
                counts["peer", name in HEALTHY] += bool(alarms - usual) != (name in HEALTHY)
            print(name, is_right, f"{times[-1][0]:.0f} s", result.summary, file=sys.stderr)
            for group in groups:
                counts[group, "of"] += 1
                counts[group, "right"] += is_right
    for is_healthy, words, least in (
        (False, "Faults with the right first finding", 15),
        (True, "Healthy pairs that are `same`", 6),
    ):
        right, total = counts[is_healthy, "right"], counts[is_healthy, "of"]
        yield words, f"{right} of {total}", "", f"all, of {least} or more", right == total >= least
        right, total = (counts[("file", is_healthy), key] for key in ("right", "of"))
        peer = f"ggufdoctor {counts['peer', is_healthy]} of {total}"
        yield "… of those that are GGUF files", f"{right} of {total}", peer, "all", right == total
    (longest, name), middle = max(times), median(each for each, _ in times)
    figure = f"{middle:.0f} s; {longest:.0f} s ({name})"
    yield "A pair, loading aside: median; slowest", figure, "", "60 s", longest < 60


def _alarms(doctor, model, folder):
    """Return the codes of ggufdoctor's warnings and errors for a file, beside the original."""
    report = folder / "doctor.json"
    command = [doctor, model.partition(":")[2], "--compare-upstream", SMOL, "--require-upstream"]
    subprocess.run([*command, "--json", report], capture_output=True, check=False)
    findings = json.loads(report.read_bytes())["findings"]
    return {each["id"] for each in findings if each["severity"] != "info"}
