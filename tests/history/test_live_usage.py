"""Usage and changes against a real Slurm's own answers."""

import json
import os
import pwd
import time

import pytest

from tests.history.watched import at
from tests.support.command import wait_for


@pytest.mark.parametrize("own_slurm", [{"accounting": True}], indirect=True)
def test_through_a_drain_a_reservation_and_a_dead_controller(own_slurm, directory, tmp_path):
    slurm, user = own_slurm, pwd.getpwuid(os.getuid()).pw_name
    metrics = tmp_path / "gisfarm.prom"
    directory.configure(
        f"web: {{textfile: {metrics}}}\ngrid: {{vos: {{lab: {{users: [{user}]}}}}}}"
    )

    def publish(expect=0):
        # Two runs within one second would leave no time between their samples.
        time.sleep(1)
        directory.gisfarm("publish", "--provider", "slurm", expect=expect)

    def ask(*command):
        return json.loads(directory.gisfarm(*command, "--json").stdout)

    def sinfo_cpus():
        """Allocated and idle ones."""
        states = dict(line.split() for line in slurm.run("sinfo", "-hNo", "%N %C").splitlines())
        return sum(int(count) for own in states.values() for count in own.split("/")[:2])

    def sacct(*columns):
        return slurm.run("sacct", "-aXnP", "-S", "now-1hour", "-o", ",".join(columns)).split()

    long, short = slurm.submit("-n2"), slurm.submit("-n1", command="/bin/sleep 2")
    slurm.wait_for_state(long, "RUNNING")
    slurm.wait_for_state(short, "COMPLETED")
    publish()
    publish()
    assert ask("history", "changes") == []
    (now,), (so_far,) = ask("usage"), ask("history", "usage", "--by", "vo")
    assert (now["vo"], now["cpus"], now["cpu_share"]) == ("lab", 2, round(2 / sinfo_cpus(), 4))
    assert (so_far["vo"], so_far["mean_cpus"]) == ("lab", sinfo_cpus())
    assert 'vo="lab",state="running"} 2\n' in metrics.read_text()
    assert "gisfarm_user_" not in metrics.read_text()
    seen_at = at(so_far["until"].replace("Z", "+00:00"))
    runs = dict(line.split("|", 1) for line in sacct("JobID", "Start", "CPUTimeRAW"))
    expected = 2 * (seen_at - at(runs[long].split("|")[0])) + int(runs[short].split("|")[1])
    assert so_far["core_hours"] * 3600 == pytest.approx(expected, abs=0.01)

    node = slurm.run("squeue", "-hj", long, "-o", "%N").strip()
    partition = slurm.run("squeue", "-hj", long, "-o", "%P").strip()
    slurm.run("scontrol", "update", f"nodename={node}", "state=drain", "reason=bad fan")
    slurm.run("scontrol", "update", f"partitionname={partition}", "maxtime=7:00")
    reservation = "reservationname=fix starttime=now+1days duration=60 nodes=ALL flags=maint"
    slurm.run("scontrol", "create", "reservation", *reservation.split(), "users=root")
    publish()
    changes, drained_cpus = ask("history", "changes"), sinfo_cpus()
    assert {(one["kind"], *one["names"], one["what"]) for one in changes} >= {
        ("node", node, "state"),
        ("limit", partition, "max_wall_seconds"),
        ("reservation", "fix", "added"),
    }
    assert [(one["after"], one["note"]) for one in changes if one["kind"] == "node"] == [
        ("draining", "bad fan")
    ]
    publish()
    (since_then,) = ask("history", "usage", "--by", "user", "--since", changes[0]["time"])
    assert since_then["mean_cpus"] == drained_cpus < so_far["mean_cpus"]
    assert since_then["cpu_utilization"] == round(2 / drained_cpus, 4)

    slurm.stop_controller()
    publish(expect=3)
    slurm.start_controller()
    # It has read its limits from slurm.conf again.
    slurm.run("scontrol", "update", f"partitionname={partition}", "maxtime=7:00")
    slurm.run("scancel", long)
    wait_for(lambda: not any("RUNNING" in line for line in sacct("State")))
    publish()
    assert ask("history", "changes") == changes
    (after,) = ask("history", "usage", "--by", "user", "--since", changes[0]["time"])
    assert 0 < after["sampled"] < 1 and after["capacity_core_hours"] is None
    total = sum(row["core_hours"] for row in ask("history", "usage")) * 3600
    assert total == pytest.approx(sum(map(int, sacct("CPUTimeRAW"))), abs=0.01)
