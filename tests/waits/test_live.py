"""The estimates that `publish` gives for a real Slurm."""

import time

from pytest import approx

from tests.support.command import gisfarm
from tests.support.published import by_name, printed
from tests.waits.workload import swf_line


def waits_of(entries):
    return {
        name: int(queue["farmEstimatedWait"][0])
        for name, queue in by_name(entries, "farmQueueName").items()
    }


def test_only_a_queue_that_is_backed_up_or_down_has_a_wait(own_slurm, directory):
    own_slurm.wait_for_state(own_slurm.submit("-p", "gpu", "-n", "8"), "RUNNING")
    own_slurm.submit("-p", "gpu", "-n", "8")
    own_slurm.submit("-p", "short", "--hold")
    gisfarm("publish", "--provider", "slurm")
    for waits in (waits_of(directory.search()), waits_of(printed("--provider", "slurm"))):
        assert waits["short"] == 0
        assert waits["gpu"] >= 300
        assert waits["maint"] >= 86400


def test_an_imported_log_gives_estimates_on_the_first_day(own_slurm, directory, tmp_path):
    header = f"; UnixStartTime: {int(time.time()) - 30 * 86400}\n; Queue: 1 long\n"
    lines = [swf_line(number, 7200 * number, 1800) for number in range(1, 200)]
    (tmp_path / "old.swf").write_text(header + "".join(lines))
    gisfarm("history", "import", tmp_path / "old.swf", "--cluster", "lab")
    gisfarm("publish", "--provider", "slurm")
    assert waits_of(directory.search())["long"] == approx(1800, rel=0.1)
