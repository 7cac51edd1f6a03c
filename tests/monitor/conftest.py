import os

import pytest


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch, tmp_path):
    """The tests may themselves run in a batch job, or under a monitor."""
    ours = ("GISFARM_MONITOR_", "GISFARM_JOB_", "GISFARM_TASK_", "GISFARM_REPORT_")
    for name in list(os.environ):
        if name.startswith(("SLURM_", "PBS_", "LSB_", *ours)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
