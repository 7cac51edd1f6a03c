import re

import pytest

from gisfarm.providers.base import Aliases
from tests.pbs.servers import WIDE, Server, recorded, site
from tests.pbs.test_recordings import DIALECTS
from tests.pbs.test_windows import FILES
from tests.support.command import gisfarm

PRIVATE = (
    r"alice|bob|carol|dave|grid_pool|physics|\bbio\b|example|pbsa|\btq\b|\bna\d|\bt\d\b|/home"
    r"|run_plain|odd_vars|PBS_O_|ticket|noisy|New Year"
)


def anonymized(server, finished_since=None):
    """The same server, answering what it was asked with names replaced."""
    original = server.collect(finished_since)
    provider, aliases = server.provider(), Aliases()
    for line in dict.fromkeys(server.calls):
        answer = server.answers[line]
        if isinstance(answer, str) or not answer.exit_code:
            output = answer if isinstance(answer, str) else answer.stdout
            server.answers[line] = provider.anonymize(tuple(line.split()), output, aliases)
            assert not re.findall(PRIVATE, server.answers[line])
    for path, text in server.files.items():
        server.files[path] = provider.anonymize(("cat", "--", path), text, aliases)
        assert not re.findall(PRIVATE, server.files[path])
    return original, server.collect(finished_since)


def impersonal(farm):
    return (
        [
            (q.name, q.status, q.run_windows, q.max_total_jobs, q.max_wall_seconds)
            for q in farm.queues
        ],
        [(farm.capacity(q), farm.job_counts(q), len(q.access)) for q in farm.queues],
        [(j.state, j.cpus, j.start_time, j.pending_reason, len(j.hosts)) for j in farm.jobs],
        [finished[1:] for finished in farm.finished_jobs],
        farm.problems,
    )


@pytest.mark.parametrize("finished_since", [None, 0])
@pytest.mark.parametrize(("recording", "answers"), DIALECTS.values(), ids=DIALECTS)
def test_a_recording_names_nobody_and_replays_the_same(recording, answers, finished_since):
    files = {f"/var/spool/pbs/sched_priv/{name}": text for name, text in FILES.items()}
    files["/etc/pbs.conf"] = "PBS_SERVER=pbsa\nPBS_HOME=/var/spool/pbs\n"
    original, replayed = anonymized(Server(recording, answers, files), finished_since)
    assert impersonal(replayed) == impersonal(original)
    assert {host for job in replayed.jobs for host in job.hosts} <= {n.name for n in replayed.nodes}


def test_hidden_jobs_are_still_seen_to_be_hidden():
    server = Server("openpbs", {WIDE: recorded("openpbs/query_other_jobs_false/qstat_ft.txt")})
    assert not anonymized(server)[1].sees_all_jobs


def test_node_selection_survives():
    nodes = {"na1": {"resources_available__owner": "bob,alice"}, "na2": {"resv": "R1.pbsa"}}
    _, replayed = anonymized(site({"a": {"default_chunk__owner": "alice"}, "R1": {}}, nodes))
    assert [q.node_names for q in replayed.queues] == [(node.name,) for node in replayed.nodes]


def test_unreadable_output_is_refused():
    assert Server("openpbs").provider().anonymize(("qstat", "-f"), "alice", Aliases()) is None


@pytest.mark.parametrize("flags", [(), ("--anonymize",)])
@pytest.mark.parametrize(("recording", "jobs"), [("openpbs", 26), ("torque", 17)])
def test_a_capture_replays(standins, tmp_path, recording, jobs, flags):
    standins(recording)
    gisfarm("capture", "--provider", "pbs", *flags, tmp_path / "capture")
    ldif = gisfarm("ldif", "--replay", tmp_path / "capture").stdout
    assert ldif.count("\nfarmLocalJobID: ") == jobs
    assert ("alice" in ldif) == (not flags)


def test_the_roll_keeps_only_its_numbers():
    jobs = recorded("openpbs/qstat_ft_w.txt")
    server = Server("openpbs", {WIDE: jobs[jobs.index("Job Id: 4.") :]})
    original, renamed = anonymized(server)
    assert "qstat" in server.calls
    assert impersonal(renamed) == impersonal(original)
