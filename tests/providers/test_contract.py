"""What every provider promises, on every recording and on a live Slurm."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Optional

import pytest

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.providers import built_in
from gisfarm.errors import CollectionError
from gisfarm.ldif import parse_ldif
from gisfarm.model import JOB_STATES
from gisfarm.providers.base import Aliases
from gisfarm.providers.registry import installed_batch_systems, load_provider
from gisfarm.runner.capture import RewritingRunner
from gisfarm.runner.live import LiveRunner
from gisfarm.runner.replay import ReplayRunner
from tests.providers.systems import Tampering
from tests.support.command import CHECKOUT, gisfarm
from tests.support.standins import RECORDINGS

# A new recording joins the suite by being there.
FOLDERS = sorted(
    index.parent
    for root in (RECORDINGS, CHECKOUT / "gisfarm/demo")
    for index in root.rglob("commands.tsv")
    if any(ReplayRunner(index.parent).has(entry.program) for entry in built_in().values())
)
FAULTS = {
    "fails": lambda output: (b"", 1),
    "fails after half": lambda output: (output[: len(output) // 2], 1),
    "stops inside a line": lambda output: (output[: len(output) // 2].rstrip(), 0),
    "prints nonsense": lambda output: (b"<html>\xff Service unavailable\n</html>\n", 0),
}


class System(NamedTuple):
    name: str
    # None for a live system.
    recording: Optional[Path]

    def runner(self):
        if self.recording:
            return ReplayRunner(self.recording)
        return LiveRunner(JobManagerSettings(), load_provider(self.name).removed_variables)

    def provider(self, runner):
        return load_provider(self.name)(runner, JobManagerSettings())

    def collect(self, runner=None, finished_since=None):
        with closing(runner or self.runner()) as runner:
            return self.provider(runner).collect(finished_since)

    def ldif(self):
        replay = ("--replay", self.recording) if self.recording else ()
        return gisfarm("ldif", "--provider", self.name, *replay).stdout


def recorded(folder):
    return System(next(installed_batch_systems(ReplayRunner(folder))), folder)


@pytest.fixture(params=[*FOLDERS, None], ids=lambda folder: folder.name if folder else "live-slurm")
def system(request):
    if request.param:
        return recorded(request.param)
    request.getfixturevalue("slurm")
    return System("slurm", None)


def numbers(farm):
    """All that is counted, for the farm and for each queue."""
    queues = (None, *farm.queues)
    return [(farm.job_counts(queue), farm.capacity(queue)[:4]) for queue in queues]


def test_every_built_in_provider_is_covered():
    assert {recorded(folder).name for folder in FOLDERS} | {"slurm"} == built_in().keys()


def test_a_farm_is_whole_and_healthy(system):
    farm = system.collect()
    assert (farm.lrms_type, farm.problems, farm.finished_jobs) == (system.name, (), ())
    assert farm.lrms_version and farm.cluster_name and farm.queues and farm.nodes and farm.jobs
    assert load_provider(system.name).program == built_in()[system.name].program


def test_names_are_unique_and_refer_to_what_exists(system):
    farm = system.collect(finished_since=0)
    queues, nodes = {queue.name for queue in farm.queues}, {node.name for node in farm.nodes}
    assert (len(queues), len(nodes)) == (len(farm.queues), len(farm.nodes))
    assert len({job.local_id for job in farm.jobs}) == len(farm.jobs)
    assert all(job.queues and queues.issuperset(job.queues) for job in farm.jobs)
    assert all(nodes.issuperset(queue.node_names) for queue in farm.queues)
    runs = [(job.local_id, job.submit_time) for job in farm.jobs]
    runs += [(ended.job.local_id, ended.job.submit_time) for ended in farm.finished_jobs]
    assert len(set(runs)) == len(runs)


def test_free_never_exceeds_total(system):
    for node in system.collect().nodes:
        assert 0 <= (node.free_cpus or 0) <= (node.cpus or 0), node
        assert 0 <= (node.free_gpus or 0) <= (node.gpus or 0), node


def test_a_jobs_fields_agree_with_its_state(system):
    for job in system.collect().jobs:
        assert job.state in JOB_STATES and job.user and job.submit_time, job
        assert len(set(job.hosts)) == len(job.hosts), job
        if job.state in ("idle", "held"):
            assert job.start_time is None and job.wall_seconds is None, job
            assert job.user not in (job.pending_reason or "").split(), job
        elif job.state == "running":
            assert job.hosts and job.start_time >= job.submit_time, job
            assert job.pending_reason is None, job


def test_asking_for_finished_jobs_changes_no_count(system):
    farm = system.collect(finished_since=0)
    assert numbers(farm) == numbers(system.collect())
    assert all(ended.job.state == "unknown" for ended in farm.finished_jobs)


@pytest.mark.parametrize(
    "fault", [*FAULTS.values(), lambda _: (b"", 0)], ids=[*FAULTS, "is silent"]
)
def test_a_failure_is_a_failure(system, fault):
    with pytest.raises(CollectionError, match=r"`\w+"):
        system.collect(Tampering(system.runner(), None, fault))


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_one_bad_answer_never_gives_a_smaller_farm(system, fault):
    log = Tampering(system.runner())
    whole = numbers(system.collect(log))
    for argv in dict.fromkeys(log.started):
        try:
            farm = system.collect(Tampering(system.runner(), argv, fault))
        except CollectionError as error:
            assert f"`{argv[0]}" in error.public_message, argv
        else:
            assert numbers(farm) == whole, argv


def test_anonymous_output_gives_the_same_numbers(system):
    runner, aliases = system.runner(), Aliases()
    provider = system.provider(runner)
    rewriting = RewritingRunner(runner, lambda argv, text: provider.anonymize(argv, text, aliases))
    assert numbers(system.collect(rewriting)) == numbers(system.collect())


def test_the_ldif_loads_into_slapd_and_its_counts_equal_its_jobs(system, directory):
    ldif = system.ldif()
    entries = list(parse_ldif(ldif))
    present = {entry.dn for entry in directory.search()}
    directory.add(entry for entry in entries if entry.dn not in present)

    jobs = [entry.attributes for entry in directory.search("(objectClass=farmJob)")]
    assert len(jobs) == len(system.collect().jobs)
    for entry in directory.search("(|(objectClass=farmQueue)(objectClass=farmJobManager))"):
        values = {name: found[0] for name, found in entry.attributes.items()}
        queue = values.get("farmQueueName")
        states = Counter(
            job["farmJobState"][0] for job in jobs if queue in (None, *job["farmJobQueue"])
        )
        assert int(values["farmTotalJobs"]) == sum(states.values())
        for state in ("running", "idle", "held", "suspended"):
            assert int(values[f"farm{state.title()}Jobs"]) == states[state]
        assert int(values.get("farmFreeCPUs", 0)) <= int(values.get("farmTotalCPUs", 0))
