import http.client
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from gisfarm.config.web import WebSettings
from gisfarm.demo import RECORDING
from gisfarm.history.record import JobRecord
from gisfarm.web.app import ForeignHostError, check_host
from tests.support.command import free_port, gisfarm, wait_for
from tests.support.samples import sample_farm, sample_job
from tests.web.support import Served, entries_of, fresh_snapshot, store_history


def test_the_demo_recording_alone_fills_the_pages(directory, serve):
    gisfarm("publish", "--replay", RECORDING)
    served = serve()
    queues = [served.json(f"queue?queue={one['queue']}") for one in served.json("queues")["queues"]]
    assert any(one["pending_reasons"] for one in queues)
    assert any(
        period["jobs"] for one in queues if one["trend"] for period in one["trend"]["periods"]
    )
    for listing in ("jobs", "history"):
        assert served.get(f"job?id={served.json(listing)['jobs'][0]['id']}")[0] == 200


def test_it_listens_on_loopback_and_leaves_nothing_behind(serve):
    served = serve()
    process = psutil.Process(served.process.pid)
    family = [process, *process.children()]
    connections = getattr(psutil.Process, "net_connections", None) or psutil.Process.connections
    assert [one.laddr.ip for member in family for one in connections(member)] == ["127.0.0.1"] * 2
    assert (served.stop(), served.process.returncode) == ("", 0)
    assert not any(member.is_running() for member in family)


def test_a_directory_that_is_down_is_told_and_the_rest_goes_on(directory, serve):
    directory.add(entries_of(fresh_snapshot()))
    store_history([JobRecord("lab", "3", "batch", 10, 20, 30, "completed", "long")])
    served = serve()
    directory.stop()
    for path in ("", "queue?queue=long", "jobs", "job?id=1"):
        status, text = served.get(path)
        assert status == 503
        assert "The directory is down" in text and "gisfarm directory start" in text
    assert "not running" in served.json("queues")["error"]
    status, text = served.get("job?id=3")
    assert status == 200
    assert "This page is incomplete" in text and "Ended: completed" in text
    assert "\ngisfarm_directory_up 0\n" in served.get("metrics")[1]
    directory.start()
    assert served.json("jobs")["total"] == 2
    # The only job ended long ago.
    assert "Nothing has ended lately" in served.get("queue?queue=long")[1]


def test_a_directory_that_hangs_is_down(serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        served = serve(
            "ldap: {timeout: 1s}", "--ldap", f"ldap://127.0.0.1:{silent.getsockname()[1]}"
        )
        assert "The directory is down" in served.get("")[1]


def test_empty_states_say_what_to_do(directory, serve):
    served = serve()
    for path, advice in {
        "": "gisfarm publish",
        "jobs": "gisfarm publish",
        "history": "gisfarm history import",
        "reports": "gisfarm run --to 127.0.0.1:",
        "explorer": "gisfarm run --to 127.0.0.1:",
    }.items():
        status, text = served.get(path)
        assert status == 200
        assert advice in text
    directory.add(entries_of(fresh_snapshot(sample_farm(jobs=()))))
    assert "No job is queued or running" in served.get("jobs")[1]
    assert "gisfarm history import" in served.get("queue?queue=long")[1]


def test_jobs_that_are_only_counted_do_not_look_like_none(directory, serve):
    directory.add(
        one for one in entries_of(fresh_snapshot()) if "farmJobState" not in one.attributes
    )
    served = serve()
    assert "This directory lists no job" in served.get("jobs")[1]
    assert "lists no pending job" in served.get("queue?queue=long")[1]


def test_a_damaged_history_spoils_only_what_needs_it(directory, serve, state_dir):
    directory.add(entries_of(fresh_snapshot()))
    (state_dir / "history.sqlite3").write_bytes(b"not a database" * 100)
    served = serve()
    for path, expected in {"history": 503, "queue?queue=long": 200, "job?id=1": 200}.items():
        status, text = served.get(path)
        assert status == expected
        assert "history.sqlite3" in text


def test_an_index_keeps_sites_apart(directory, serve):
    directory.add(
        [*entries_of(fresh_snapshot()), *entries_of(fresh_snapshot(site="FAR", age=7200))]
    )
    store_history([JobRecord("lab", "3", "batch", 10, 20, 30, "completed", "long")])
    served = serve("site: SITE\nweb: {personal_data: true}", "--ldap", directory.url)
    assert "add site and jobmanager" in served.json("queue?queue=long")["error"]
    own, far = (served.json(f"queue?queue=long&site={site}") for site in ("SITE", "FAR"))
    assert [one["jobs"] for one in own["pending_reasons"]] == [1]
    assert own["trend"] and not far["trend"]
    assert served.json("job?id=1&site=SITE")["entry"]["site"] == "SITE"
    # This reader is anonymous, so an empty list would be a false answer.
    assert "who owns a job" in served.json("jobs?user=ann")["error"]


def test_a_large_farm_is_followed_in_the_background(directory, serve):
    jobs = tuple(sample_job(str(n), pending_reason=f"Reason {n % 30}") for n in range(3300))
    entries = list(entries_of(fresh_snapshot(sample_farm(jobs=jobs))))
    directory.add(entries)
    served = serve()
    reasons = served.json("queue?queue=short")["pending_reasons"]
    assert [one["jobs"] for one in reasons] == [110] * 20 + [1100]
    directory.modify(
        f"dn: {entries[-1].dn}\nchangetype: delete\n\n"
        f"dn: {entries[1].dn}\nchangetype: modify\nreplace: farmTotalJobs\nfarmTotalJobs: 3299\n"
    )
    wait_for(lambda: served.json("jobs?limit=1")["total"] == 3299, 100)


def test_a_foreign_name_is_refused(discreet):
    for path in ("", "api/queues", "metrics", "static/style.css"):
        status, text = discreet.get(path, Host="rebound.example.org")
        assert status == 403
        assert "web.hosts" in text and "<" not in text


@pytest.mark.parametrize(
    ("header", "hosts", "on_loopback", "is_accepted"),
    [
        ("localhost:8080", (), True, True),
        ("[::1]:8080", (), True, True),
        ("127.0.0.1", (), True, True),
        ("localhost.example.org", (), True, False),
        ("127.0.0.1.example.org", (), True, False),
        ("Farm.Example.org.:443", ("farm.example.org",), True, True),
        ("any.example.org", (), False, True),
        ("any.example.org", ("farm.example.org",), False, False),
    ],
)
def test_host_names(header, hosts, on_loopback, is_accepted):
    try:
        check_host(WebSettings(hosts=hosts), header, on_loopback)
    except ForeignHostError:
        assert not is_accepted
    else:
        assert is_accepted


def test_a_prefix_that_the_proxy_keeps(serve):
    served = serve("web: {path_prefix: hpc/farm/}")
    url = urlsplit(served.url)
    assert url.path == "/hpc/farm/"
    assert [served.get(path)[0] for path in ("history", "static/style.css")] == [200, 200]
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("GET", "/hpc/farm")
    answer = connection.getresponse()
    assert (answer.status, answer.headers["Location"]) == (308, "./farm/")
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    assert "unsafe" not in answer.headers["Content-Security-Policy"]
    connection.close()


def test_reports_that_are_dropped_do_not_look_like_none(configure, tmp_path):
    (password := tmp_path / "password").write_text("right")
    port = free_port(socket.SOCK_DGRAM)
    configure(f"monitor: {{port: {port}, password_file: {password}}}")
    with Served() as served:
        assert "Dropped" not in served.get("reports")[1]
        wrong = {"GISFARM_MONITOR_PASSWORD": "wrong"}
        gisfarm("report", f"--to=127.0.0.1:{port}", "--job=j", "a=1", env=wrong)
        wait_for(lambda: served.json("reports")["receiver"]["dropped"]["wrong_password"] == 1)
        assert "1 datagram without the password" in served.get("reports")[1]


def test_a_taken_web_port_is_an_error(configure):
    configure("monitor: {receive: false}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}" in gisfarm("serve", "--port", port, expect=1).stderr


def test_a_taken_report_port_is_told_everywhere(configure, udp_listener):
    configure(f"monitor: {{port: {udp_listener.getsockname()[1]}}}")
    with Served() as served:
        assert "No report is being received" in served.get("reports")[1]
        assert "\ngisfarm_receiver_up 0\n" in served.get("metrics")[1]
        assert "monitor.port" in served.stop()


@pytest.mark.parametrize(
    "text", ["path_prefix: /a/../b", "hosts: ['https://farm']", "textfile: /tmp/x.txt", "port: 0"]
)
def test_wrong_settings(configure, text):
    configure(f"web:\n  {text}")
    assert text.partition(":")[0] in gisfarm("serve", expect=2).stderr


def test_without_the_extra():
    code = "import sys, gisfarm.cli as c; sys.modules['flask'] = None; sys.exit(c.main(['serve']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install '.[web]'" in done.stderr
