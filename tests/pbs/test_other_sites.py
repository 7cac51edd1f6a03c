"""Output of other versions and sites. Most was copied without its closing blank line."""

from gisfarm.model import Node
from gisfarm.providers.pbs.nodes import pro_nodes, torque_nodes
from gisfarm.providers.pbs.output import read_nodes, read_queues, read_server
from gisfarm.providers.pbs.queues import pro_placement, queue_from
from tests.pbs.servers import Printed, listing_of, utc
from tests.support.command import public


def sample(path):
    return public(f"pbs/{path}").read_text("utf-8").rstrip("\n") + "\n\n"


def jobs_in(path):
    listing = listing_of(sample(path), torque=path.startswith("torque"))
    assert listing.unreadable == []
    return list(listing.jobs.values()), listing.finished


def nodes_in(path):
    return torque_nodes(read_nodes(Printed(sample(path))), ())


def queues_in(path):
    records = read_queues(Printed(sample(path)))
    return [
        queue_from(*pair, {"scheduling": "True"}, torque="torque" in path)
        for pair in records.items()
    ]


def test_openpbs_2025():
    (job,), _ = jobs_in("openpbs2025-qq/qstat_fw.txt")
    assert (job.user, job.cpus, job.hosts, job.wall_seconds) == ("user", 8, ("node1",), 7200)
    queues = queues_in("openpbs2025-qq/qstat_Qfw.txt")
    assert [(q.priority, q.max_wall_seconds, q.max_total_jobs) for q in queues] == [
        (20, 14400, None),
        (200, None, None),
        (75, 86400, None),
    ]
    nodes = read_nodes(Printed(sample("openpbs2025-qq/pbsnodes.txt")))
    assert pro_nodes(nodes) == (Node("zero21", True, 32, 0, 128673, 4, 0, None, "debian12", 32),)
    assert [(q.accepts, q.max_job_cpus, q.min_job_gpus) for q in queues] == [
        (False, 1000, None),
        (True, None, None),
        (True, 500, 1),
    ]
    records = read_queues(Printed(sample("openpbs2025-qq/qstat_Qfw.txt")))
    assert pro_placement("gpu", records["gpu"], {}, nodes) == ("zero21",)
    assert pro_placement("test4h", records["test4h"], {}, nodes) == ()


def test_torque_2_3():
    (node,) = nodes_in("torque2.3-arc/pbsnodes_a.txt")
    assert node == Node("node1", True, 2, 2, 1002, None, None, "x86_64", "Linux", 0)
    assert queues_in("torque2.3-arc/qstat_Qf.txt")[0].max_running_jobs == 10


def test_torque_2_5():
    name, server = read_server(Printed(sample("torque2.5-infn/qstat_Bf.txt")))
    assert (name, server["pbs_version"]) == ("cert-34.pd.infn.it", "2.5.7")
    (queue,) = queues_in("torque2.5-infn/qstat_Qf.txt")
    assert (queue.max_cpu_seconds, queue.access[0].admits(["dteam"])) == (86400, True)
    assert nodes_in("torque2.5-infn/pbsnodes_a.txt")[0][1:4] == (True, 2, 2)
    (job,), _ = jobs_in("torque2.5-infn/qstat_f.txt")
    assert (job.group, job.submit_time) == ("dteam", utc("2013-08-21 11:37:25"))


def test_a_large_torque_site_of_2012():
    nodes = nodes_in("torque2012-qtop/pbsnodes_a.txt")
    assert (len(nodes), sum(node.usable for node in nodes)) == (112, 102)
    assert nodes[0][:9] == (
        "lcg0835.gridpp.rl.ac.uk",
        True,
        8,
        0,
        16054,
        None,
        None,
        "x86_64",
        "sl5",
    )


def test_torque_text_with_raw_newlines():
    jobs, finished = jobs_in("torque2015-aiida/qstat_f_raw_newlines.txt")
    assert [job.state for job in jobs] == ["held", "running", "running"] + ["idle"] * 5
    assert (jobs[1].cpus, jobs[1].account, jobs[1].wall_seconds) == (96, "dias01", 150313)
    assert (jobs[3].local_id, jobs[3].cpus) == ("547637", 24)
    assert [(done.job.cpus, done.exit_code) for done in finished] == [(96, 271), (768, 271)]


def test_indented_torque_xml():
    job = jobs_in("torque2015-xenon/qstat_x.xml")[0][0]
    assert (job.user, job.cpus, job.time_limit_seconds) == ("user1", 24, 180000)
    job = jobs_in("torque6.1-parallelcluster/qstat_tx.xml")[0][0]
    assert (job.hosts, job.cpus, job.wall_seconds) == (("ip-10-0-1-168",), 2, 372)
    assert jobs_in("torque6.1-parallelcluster/qstat_tx_empty.xml") == ([], [])
    nodes = nodes_in("torque6.1-parallelcluster/pbsnodes_x.xml")
    assert [node[1:4] for node in nodes] == [(False, 1000, 0), (True, 4, 4), (True, 4, 0)]
    assert nodes[1].architecture == "x86_64"
