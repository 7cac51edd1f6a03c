"""The events that `publish` sends, as a real Mosquitto delivers them."""

import json
import signal
import socket

import pytest

from gisfarm import JobManager
from gisfarm.config import load_settings
from gisfarm.config.events import EventSettings
from gisfarm.errors import GisfarmError
from gisfarm.events import outbox, sender
from gisfarm.events.broker import Connection
from gisfarm.events.checkup import check_events
from gisfarm.events.publisher import publishing
from gisfarm.events.sender import emit_events
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import record_ended_jobs
from gisfarm.model import FinishedJob
from gisfarm.model.changes import compare_jobs
from gisfarm.model.lifecycle import lifecycle_of
from tests.events.test_reading import PAIRS
from tests.history.helpers import has, store, stored
from tests.support.certificates import Authority
from tests.support.command import free_port
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot


def running(local_id, start=NOON, hosts=("n1",), **fields):
    return sample_job(local_id, "running", start_time=start, hosts=hosts, **fields)


def finished(job, end=NOON + 30):
    return FinishedJob(job._replace(state="unknown"), "completed", end, cpu_seconds=15)


def whole(local_id):
    return [f"{local_id} {kind}" for kind in ("runjob", "begin", "end")]


class Site:
    def __init__(self, broker, configure):
        self.broker, self._configure = broker, configure
        self.jobs, self.now = (), NOON
        self.configure()
        broker.start_recording()

    def configure(self, top="", events=""):
        zone = "timezone: Europe/Rome"
        self._configure(
            f"site: S\n{top}\nevents: {{broker: '{self.broker.url}', {zone}, {events}}}"
        )

    def publish(self, *jobs, ended=(), killed=False, **farm):
        self.now += 60
        farm = sample_farm(jobs=jobs, finished_jobs=tuple(ended), **farm)
        snapshot = sample_snapshot(farm, collected_at=self.now)
        changes = compare_jobs(self.jobs, jobs)[1]
        self.jobs = self.jobs if killed else jobs
        record_ended_jobs(load_settings(), snapshot, lifecycle_of(snapshot, changes))
        emit_events(load_settings(), snapshot, lifecycle_of(snapshot, changes))

    def payloads(self):
        return [json.loads(line.split(" ", 1)[1]) for line in self.broker.recorded()]

    def heard(self):
        pairs = (line.split(" ", 1) for line in self.broker.recorded())
        return [f"{json.loads(text)['job_id']} {name.split('_')[-1]}" for name, text in pairs]

    def listen_to_itself(self):
        jobs = []
        manager = JobManager(on_store=jobs.append)
        for line in self.broker.recorded():
            manager.receive(*reversed(line.split(" ", 1)))
        return jobs


@pytest.fixture
def site(broker, configure, monkeypatch):
    monkeypatch.setattr(sender, "SENDING_SECONDS", 60)
    return Site(broker, configure)


def test_the_first_run_is_silent_and_its_jobs_come_whole_when_they_end(site):
    old, over = running("1"), finished(running("2"))
    site.publish(old, ended=[over], killed=True)
    site.publish(old, ended=[over])
    site.publish(old._replace(wall_seconds=999))
    assert site.heard() == []
    site.publish(ended=[finished(old)])
    assert site.heard() == whole("1")


def test_each_event_goes_once_and_in_order(site):
    site.publish(sample_job("1"), sample_job("3"))
    wide, brief = running("1", NOON + 10, ("n1", "n2")), finished(running("2"), NOON)
    withdrawn = FinishedJob(sample_job("3"), "cancelled", NOON)
    for killed in (True, False):
        site.publish(wide, ended=[brief, withdrawn], killed=killed)
    assert site.heard() == [*whole("2"), "1 runjob", "1 begin", "1 begin"]
    site.publish(wide._replace(state="suspended"), ended=[brief])
    site.publish(wide._replace(hosts=("n2",)))
    assert site.heard() == []
    site.publish(killed=True)
    site.publish()
    assert [payload["node_id"] for payload in site.payloads()] == ["n1", "n2"]


def test_payloads_have_the_keys_of_the_format_and_suit_its_first_consumer(site):
    site.publish()
    site.publish(ended=[finished(running("1", name="ann's"))])
    lines = site.broker.recorded()
    assert lines[0].startswith("org/S/cluster/lab/jobs_runjob {")
    payloads = [json.loads(line.split(" ", 1)[1].replace("'", '"')) for line in lines]
    assert [set(one) for one in payloads] == [set(PAIRS[n][1]) for n in (0, 1, 3)]
    expected = {"job_name": "ann's", "end_time": "2026-12-25 13:00:30", "cpupercent": 50}
    assert payloads[2].items() >= expected.items()


def test_a_requeue_ends_one_run_before_the_next_starts(site):
    site.publish()
    site.publish(running("1"), running("2"))
    site.heard()
    site.publish(running("1", NOON + 130, submit_time=NOON + 125), sample_job("2"))
    assert site.heard() == ["1 end", "1 runjob", "1 begin", "2 end"]


def test_jobs_that_cannot_be_seen_have_not_ended(site):
    site.publish(running("1"))
    site.publish(sees_all_jobs=False)
    assert site.heard() == []


def test_emit_false(site):
    site.configure(events="emit: false")
    site.publish()
    site.publish(running("1"))
    assert site.heard() == []


def test_an_outage_loses_nothing_and_personal_data_is_judged_when_sending(site):
    site.publish()
    site.broker.stop()
    with pytest.raises(GisfarmError, match=r"refused; job events kept for the next run: 2$"):
        site.publish(running("1", account="ann-lab", name="ann-fit"))
    with pytest.raises(GisfarmError, match=r"next run: 3$"):
        site.publish()
    assert "3 not sent yet" in check_events(load_settings())[-1].message
    site.broker.start()
    site.configure("personal_data: false")
    site.publish()
    lines = site.broker.recorded()
    assert len(lines) == 3
    assert "ann" not in "".join(lines)


def test_nothing_private_goes_to_another_machine_in_clear(site, monkeypatch, tmp_path):
    monkeypatch.setattr("gisfarm.events.broker.is_loopback", lambda host: False)
    site.publish()
    with pytest.raises(GisfarmError, match=r"owners and names would cross .* next run: 2$"):
        site.publish(running("1"))
    assert "in clear" in check_events(load_settings())[0].message
    (tmp_path / "pw").write_text("s3cret")
    site.configure("personal_data: false", f"username: ann, password_file: {tmp_path}/pw")
    with pytest.raises(GisfarmError, match="the password would cross"):
        site.publish(running("1"))
    assert site.heard() == []
    site.configure(events="trust_network: true")
    site.publish(running("1"))
    assert site.heard() == ["1 runjob", "1 begin"]


def test_a_broker_that_hangs_is_given_up(site, monkeypatch):
    site.publish()
    site.broker.process.send_signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch, pytest.raises(GisfarmError, match="no answer in time"):
            patch.setattr(sender, "SENDING_SECONDS", 0.3)
            site.publish(running("1"))
    finally:
        site.broker.process.send_signal(signal.SIGCONT)
    site.publish()
    assert site.heard() == whole("1")


def test_a_backlog_goes_on_where_the_time_ran_out(site, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            self.now += 0.02
            return self.now

    monkeypatch.setattr(sender, "time", Clock())
    monkeypatch.setattr(sender, "_PARTING_SECONDS", 600)
    hosts = tuple(f"n{number}" for number in range(300))
    jobs = [running(str(number), hosts=hosts) for number in range(6)]
    site.publish()
    with pytest.raises(GisfarmError, match="not everything was sent"):
        site.publish(*jobs)
    monkeypatch.setattr(sender, "SENDING_SECONDS", 6000)
    site.publish(*jobs)
    assert [(one["job_id"], one.get("node_id")) for one in site.payloads()] == [
        (job.local_id, host) for job in jobs for host in (None, *hosts)
    ]


def test_events_over_the_brokers_limit_hold_up_no_others(site, monkeypatch):
    def restart(settings):
        site.broker.stop()
        (site.broker.folder / "conf").write_text(usual + settings)
        site.broker.start()

    usual = (site.broker.folder / "conf").read_text()
    restart("\nmax_packet_size 3000\n")
    monkeypatch.setattr(sender.time, "time", lambda: site.now)
    wide = [running(f"w{n}", hosts=tuple(f"node{h}" for h in range(n))) for n in (300, 200)]
    site.publish()
    with pytest.raises(GisfarmError, match=r"bytes, which holds up job w300, w200; .* run: 502$"):
        site.publish(running("1"), *wide, running("2"))
    assert set(site.heard()) == {"1 runjob", "1 begin", "2 runjob", "2 begin"}
    restart("")
    site.publish(running("1"), *wide, running("2"))
    assert sum(event.startswith("w") for event in site.heard()) == 502

    restart("\nmax_packet_size 3000\n")
    with pytest.raises(GisfarmError, match="holds up job w300"):
        site.publish(running("1"), wide[1], running("2"))
    site.now += 8 * 86400
    with pytest.raises(GisfarmError, match=r"given up after 7 days: 1; .* run: 0$"):
        site.publish(running("1"), wide[1])
    assert site.heard() == ["2 end"]


def test_events_larger_than_the_sockets_buffer_arrive_whole_over_tls(site, tmp_path):
    authority, port = Authority(tmp_path / "ca"), free_port()
    server = authority.issue()
    site.broker.stop()
    with (site.broker.folder / "conf").open("a") as conf:
        conf.write(f"listener {port} 127.0.0.1\n")
        conf.write(f"certfile {server.cert_file}\nkeyfile {server.key_file}\n")
    site.broker.start()
    site.broker.url = f"mqtts://127.0.0.1:{port}"
    site.configure(events=f"ca_file: {authority.ca_file}")
    # Their lengths take two, three and four bytes.
    names = ["a" * size for size in (10, 20_000, 6_000_000)]
    site.publish()
    site.publish(*(running(str(at), name=name) for at, name in enumerate(names)))
    assert [one["job_name"] for one in site.payloads()] == sorted(2 * names)


def test_packets_are_those_that_paho_would_send():
    # Each side of each size at which the length takes one more byte.
    sizes = (0, 119, 120, 16_375, 16_376)
    messages = [("a/é", "x" * size) for size in sizes]

    def bytes_of(send):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
            connection = Connection(EventSettings(f"mqtt://127.0.0.1:{port}"), "")
            connection.client.connect("127.0.0.1", port)
            send(connection)
            connection.close()
            with server.accept()[0] as peer, peer.makefile("rb") as stream:
                return stream.read()

    def by_paho(connection):
        for message in messages:
            connection.client.publish(*message, qos=1)

    def by_publisher(connection):
        with publishing(connection) as publisher:
            for message in messages:
                publisher.queue(*message)
            publisher.exchange()

    assert bytes_of(by_publisher) == bytes_of(by_paho)


def test_a_full_outbox_drops_the_oldest_and_says_so(site, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_ENTRIES", 2)
    site.publish()
    with pytest.raises(GisfarmError, match="the oldest 2 "):
        site.publish(ended=[finished(running("1")), finished(running("2", NOON + 40), NOON + 50)])
    assert site.heard() == whole("2")


def test_listening_to_its_own_events_changes_no_record(site):
    told, gone = running("1", hosts=("n2", "n1"), cpus=4, wall_seconds=30), running("2")
    site.publish()
    site.publish(told, gone)
    site.publish(ended=[finished(told)])
    before = stored()
    assert [job.local_id for job in site.listen_to_itself()] == ["1", "2"]
    assert stored() == before
    has(before[1], source="vanished")


def test_events_with_a_submit_time_to_the_minute_meet_the_log(site):
    site.publish(lrms_type="lsf")
    site.publish(ended=[finished(running("1", submit_time=NOON - 60))], lrms_type="lsf")
    site.listen_to_itself()
    store(JobRecord("lab", "1", "accounting", NOON - 43, NOON, NOON + 30))
    assert [job.submit_time for job in stored()] == [NOON - 43]
