import shlex

import pytest

from gisfarm.providers.base import Aliases
from tests.lsf.cluster import JSON_ALL, Cluster, json_listing
from tests.lsf.test_completeness import NAMES
from tests.lsf.test_ibm import RECORDS, version_10

PRIVATE = (
    "alice bob carol longusername physics science genome sweep too_wide sleep /home node0 "
    "lsfmaster gridtest atlas cms001 wn1 arm1 rack1 reco campus_b wiki root"
)


def shape(farm):
    return (
        farm.lrms_version,
        farm.problems,
        [(farm.capacity(queue), farm.job_counts(queue)) for queue in farm.queues],
        [
            (q.name, q.status, q.max_wall_seconds, q.max_memory_mb, q.run_windows)
            for q in farm.queues
        ],
        [[len(access.rules) for access in queue.access] for queue in farm.queues],
        {job.local_id: (job.state, job.queues) for job in farm.jobs},
        [(f.job.local_id, f.outcome, f.end_time, f.exit_code) for f in farm.finished_jobs],
    )


@pytest.mark.parametrize(
    "make",
    [
        Cluster,
        lambda: Cluster("openlava"),
        lambda: version_10(json_listing(*RECORDS)),
        lambda: Cluster().replace("two words", NAMES[0]),
        lambda: Cluster().replace("too_wide", NAMES[-4]),
    ],
)
def test_an_anonymous_recording_replays_to_the_same_farm(make):
    cluster, aliases = make(), Aliases()
    real = cluster.collect(0)
    cluster.answers = {
        line: cluster.provider.anonymize(tuple(shlex.split(line)), cluster.answers[line], aliases)
        for line in dict.fromkeys(cluster.calls)
        if line in cluster.answers
    }
    text = "".join(cluster.answers.values())
    assert [word for word in PRIVATE.split() if word in text] == []
    assert shape(cluster.collect(0)) == shape(real)


@pytest.mark.parametrize("line", ["bqueues -l", "bugroup -r", "bjobs -u all -UF", JSON_ALL])
def test_what_cannot_be_read_is_left_out(line):
    assert "alice" not in Cluster().provider.anonymize(
        tuple(shlex.split(line)), "alice\n", Aliases()
    )
