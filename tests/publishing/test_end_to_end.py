"""Real Slurm into real slapd, read back with the stock ldapsearch."""

import time

from tests.support.command import gisfarm, wait_for
from tests.support.published import assert_holds_the_farm, by_name
from tests.support.slurm import AWKWARD_SAMPLES

COUNTS = ("farmTotalJobs", "farmRunningJobs", "farmIdleJobs", "farmHeldJobs", "farmFreeCPUs")


def publish(**options):
    done = gisfarm("publish", **options)
    assert done.stdout == ""
    assert done.returncode or done.stderr == ""
    return done


def counts(directory, queue="short"):
    entry = directory.one(f"(farmQueueName={queue})")
    return [int(entry[name][0]) for name in COUNTS]


def test_a_job_from_submission_to_cancellation(own_slurm, directory):
    publish()
    assert counts(directory) == [0, 0, 0, 0, 32]
    assert directory.one("(farmQueueName=short)")["farmMaxWallClockTime"] == ["3600"]
    assert "farmMaxWallClockTime" not in directory.one("(farmQueueName=maint)")

    own_slurm.run("scontrol", "update", "PartitionName=short", "State=DOWN")
    job = own_slurm.submit("-c", 4, "-w", "n2", "-J", "fit")
    this_job = f"(farmLocalJobID={job})"
    publish()
    assert counts(directory) == [1, 0, 1, 0, 32]
    assert directory.one("(farmQueueName=short)")["farmQueueStatus"] == ["queueing"]
    assert directory.one(this_job)["farmLocalUser"] == [own_slurm.user]

    own_slurm.run("scontrol", "uhold", job)
    publish()
    assert counts(directory) == [1, 0, 0, 1, 32]
    held = directory.one(this_job)
    assert (held["farmJobState"], held["farmPendingReason"]) == (["held"], ["JobHeldUser"])
    assert "farmStartTime" not in held

    own_slurm.run("scontrol", "update", "PartitionName=short", "State=UP")
    own_slurm.run("scontrol", "release", job)
    own_slurm.wait_for_state(job, "RUNNING")
    publish()
    assert counts(directory) == [1, 1, 0, 0, 28]
    running = directory.one(this_job)
    assert (running["farmExecHost"], running["farmCPUs"]) == (["n2"], ["4"])
    assert running["farmStartTime"] >= running["farmSubmitTime"]
    assert "farmPendingReason" not in running
    # What a scheduler asks.
    roomy = directory.search("(&(farmQueueStatus=production)(farmFreeCPUs>=29))", anonymous=True)
    assert list(by_name(roomy, "farmQueueName")) == ["long"]

    own_slurm.run("scancel", job)
    own_slurm.wait_for_state(job, "CANCELLED")
    publish()
    assert counts(directory) == [0, 0, 0, 0, 32]
    assert directory.search("(objectClass=farmJob)") == []


def test_the_sample_farm_with_its_awkward_names(slurm, directory):
    publish()
    assert_holds_the_farm(directory)
    jobs = by_name(directory.search("(objectClass=farmJob)"), "farmLocalJobID")
    assert sorted(jobs) == slurm.job_ids()
    for name in AWKWARD_SAMPLES:
        expected = name.encode(errors="surrogateescape").decode(errors="replace")
        assert jobs[slurm.ids[name]]["farmJobName"] == [expected]
    assert jobs[slurm.ids["two-partitions"]]["farmJobQueue"] == ["short", "long"]
    assert directory.one("(objectClass=farmJobManager)")["farmTotalJobs"] == [str(len(jobs))]


def test_a_stopped_controller_is_stale_then_unknown_then_well(own_slurm, directory, configure):
    job = own_slurm.submit("-H")
    quick = "jobmanagers: [{timeout: 2}]\n"
    publish()
    before = directory.one("(objectClass=farmJobManager)")
    own_slurm.stop_controller()

    configure(quick)
    assert "jobmanager-slurm is stale" in publish(expect=3).stderr
    stale = directory.one("(objectClass=farmJobManager)")
    assert stale.pop("farmHealthInfo")[0].startswith("`s")
    assert stale == {**before, "farmHealth": ["stale"]}
    assert directory.one("(farmQueueName=short)")["farmQueueStatus"] == ["production"]

    own_slurm.start_controller()
    configure("validity: 1")
    publish()
    expires = time.time() + 2
    own_slurm.stop_controller()
    wait_for(lambda: time.time() > expires)
    configure(quick)
    publish(expect=3)
    queues = directory.search("(objectClass=farmQueue)")
    assert {queue.attributes["farmQueueStatus"][0] for queue in queues} == {"unknown"}
    assert directory.one(f"(farmLocalJobID={job})")["farmJobState"] == ["held"]

    own_slurm.start_controller()
    own_slurm.wait_for_nodes()
    configure("")
    publish()
    assert directory.one("(objectClass=farmJobManager)")["farmHealth"] == ["ok"]
    assert_holds_the_farm(directory)


def test_one_jobmanager_that_fails_spares_the_rest(slurm, directory, configure):
    configure(
        "jobmanagers:\n- {provider: slurm, name: broken, prefix: 'false'}\n"
        "- {provider: slurm, name: fine, gram_version: 1.10, contact: 'ce:2811/x'}"
    )
    assert "broken is stale" in publish(expect=3).stderr
    found = by_name(directory.search("(objectClass=farmJobManager)"), "farmJobManagerName")
    assert found["broken"]["farmHealth"] == ["stale"]
    assert not {"farmTotalJobs", "farmTotalCPUs", "farmCollectedAt"} & found["broken"].keys()
    assert (found["fine"]["farmHealth"], found["fine"]["farmGRAMVersion"]) == (["ok"], ["1.10"])
    assert directory.one("(farmQueueName=short)")["farmContactString"] == ["ce:2811/x-short"]
