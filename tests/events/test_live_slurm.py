"""From a real Slurm through `publish` and a real Mosquitto to another site's history."""

from gisfarm import JobManager
from tests.history.helpers import stored


def facts(job):
    times = (job.submit_time, job.start_time, job.end_time)
    return job.cluster, job.local_id, *times, job.user, job.queue, job.cpus, job.hosts


def test_jobs_reach_a_consumer_through_an_outage(own_slurm, directories, broker, monkeypatch):
    site = directories("site", f"events: {{broker: '{broker.url}'}}")

    def publish():
        return site.gisfarm("publish", "--provider", "slurm")

    broker.start_recording()
    early = own_slurm.submit("-n2", "-N2")
    own_slurm.wait_for_state(early, "RUNNING")
    publish()
    assert broker.recorded() == []

    broker.stop()
    own_slurm.wait_for_state(own_slurm.submit(command="exit 3"), "FAILED")
    own_slurm.run("scancel", early)
    own_slurm.wait_for_state(early, "CANCELLED")
    assert "job events kept for the next run: 8" in publish().stderr
    broker.start()
    publish()
    publish()
    lines = broker.recorded()
    assert len(lines) == 8

    def consume():
        for line in lines:
            JobManager().receive(*reversed(line.split(" ", 1)))
        return stored()

    monkeypatch.setenv("GISFARM_STATE_DIR", str(site.state_dir))
    published = stored()
    assert consume() == published
    monkeypatch.setenv("GISFARM_STATE_DIR", str(broker.folder / "consumer"))
    assert sorted(map(facts, consume())) == sorted(map(facts, published))
