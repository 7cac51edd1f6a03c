"""The manual's sacct command, on a real Slurm."""

import re
from pathlib import Path

import pytest

from tests.history.helpers import stored
from tests.support.command import gisfarm, wait_for

MANUAL = Path(__file__).parents[2] / "docs/history-formats.rst"


@pytest.mark.parametrize("own_slurm", [{"accounting": True}], indirect=True)
def test_it_gives_jobs_cancelled_on_hold_and_every_task_of_a_long_list(own_slurm):
    script = re.search(r"^ +who=.*?(?= \| gisfarm)", MANUAL.read_text(), re.M | re.S)[0]
    tasks = [n * n for n in range(1, 31)]
    held = own_slurm.submit("--hold")
    own_slurm.run("scontrol", "update", "NodeName=ALL", "State=DRAIN", "Reason=test")
    array = own_slurm.submit(f"--array={','.join(map(str, tasks))}")
    # Accounting learns an array's tasks some seconds after they become eligible.
    wait_for(lambda: f"{array}_[" in own_slurm.run("sacct", "-aP", "-o", "JobID"))
    own_slurm.run("scancel", held, array)
    wait_for(lambda: own_slurm.run("sh", "-c", script).count("CANCELLED") >= 2)
    gisfarm("history", "import", "-", input=own_slurm.run("sh", "-c", script))
    assert {job.local_id for job in stored()} == {held, *(f"{array}_{task}" for task in tasks)}
