"""Damaged real samples give a result or one of our errors, all the way to the output.

FUZZ_EXAMPLES sets the number of mutants of each sample.
"""

import contextlib
import gc
import os
import random
import re
from pathlib import Path

import pytest

from gisfarm.cli import main
from gisfarm.config import Settings
from gisfarm.cycle.batch_systems import choose_batch_systems
from gisfarm.cycle.overrides import apply_overrides
from gisfarm.demo import RECORDING
from gisfarm.errors import CollectionError
from gisfarm.history.recorder import record_ended_jobs
from gisfarm.ldif import parse_dn, parse_ldif
from gisfarm.model import FinishedJob
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.schemas.tree import format_trees
from tests.support.command import CHECKOUT
from tests.support.samples import sample_snapshot
from tests.support.standins import RECORDINGS

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 25))
# By recording, seeds that have found a fault.
ONCE_FATAL = {"gridengine": (305, 2119, 2267), "htcondor": (1111,)}
ODD = [
    b"",
    b"-1",
    b"0",
    b"9" * 25,
    b"9" * 5000,
    b"1e999",
    b"nan",
    b"\xff",
    b"\0",
    b"\n",
    b"\n\n",
    b" ",
]
ODD += [
    "²".encode(),
    "٣".encode(),
    b"null",
    b"[",
    b"]",
    b'"',
    b"=",
    b":",
    b"|",
    b",",
    b"99:99",
    b"<",
]


def mutant(data, dice):
    for _ in range(dice.choice((1, 1, 2, 5))):
        pattern = dice.choice((rb"\d+", rb"\d+", rb"\w+", rb"\W", rb"[^\n]*\n"))
        if found := list(re.finditer(pattern, data)):
            start, end = dice.choice(found).span()
            new = dice.choice([*ODD, dice.choice(found)[0], data[start:end] * 2])
            data = data[:start] + new + data[end:]
    return data[: dice.randrange(len(data) + 1)] if dice.random() < 0.05 else data


@pytest.mark.parametrize(
    "folder",
    [RECORDING, *sorted(filter(Path.is_dir, RECORDINGS.iterdir()))],
    ids=lambda folder: folder.name,
)
def test_what_a_batch_system_prints(folder, tmp_path):
    (jobmanager,) = choose_batch_systems(Settings(), replay=folder)
    runner = jobmanager.new_runner()
    sound, start, used = dict(runner.answers), runner.start, []
    runner.start = lambda argv, env=None: used.append(tuple(argv)) or start(argv, env)
    assert jobmanager.new_provider(runner).collect(runner.now - 3600).jobs
    commands = [argv for argv in used if argv in sound]
    for seed in (*range(EXAMPLES), *ONCE_FATAL.get(folder.name, ())):
        dice = random.Random(seed)
        argv = dice.choice(commands)
        (tmp_path / "mutant").write_bytes(mutant(sound[argv].stdout_file.read_bytes(), dice))
        runner.answers = {**sound, argv: sound[argv]._replace(stdout_file=tmp_path / "mutant")}
        with contextlib.suppress(CollectionError):
            farm = jobmanager.new_provider(runner).collect(runner.now - 3600)
            snapshot = sample_snapshot(apply_overrides(farm, jobmanager.settings, 0, "UTC"))
            gone = [FinishedJob(job, "unknown", runner.now) for job in farm.jobs]
            ends = Lifecycle(finished=farm.finished_jobs, vanished=gone)
            record_ended_jobs(Settings(), snapshot, ends)
            schemas = ["farm"] if seed % 10 else ["glue2", "glue1"]
            text = "".join(format_trees(Settings(), [snapshot], schemas))
            dns = [parse_dn(entry.dn) for entry in parse_ldif(text)]
            assert len(dns) == len(set(dns)), (seed, argv)


LOGS = [
    *sorted(set(CHECKOUT.glob("tests/history/samples/*")) - set(CHECKOUT.glob("tests/*/*/*.sql"))),
    *sorted(RECORDINGS.glob("*/accounting.log")),
    RECORDINGS / "htcondor/history",
    CHECKOUT / "tests/events/samples/job.events",
]


@pytest.mark.parametrize("sample", LOGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_file_of_finished_jobs(sample, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    read = ["events", "read"] if sample.suffix == ".events" else ["history", "import"]
    file = tmp_path / sample.name
    for seed in range(EXAMPLES):
        file.write_bytes(mutant(sample.read_bytes(), random.Random(seed)))
        exit_code = main([*read, "--cluster", f"c{seed}", str(file)])
        assert exit_code == 0 or sample.name in capfd.readouterr().err, seed
    for name in ("ccjl", "json", "csv", "swf", "clustercockpit"):
        assert main(["history", "export", "--format", name, "-o", str(tmp_path / name)]) == 0
    assert main(["history", "summary"]) == 0
