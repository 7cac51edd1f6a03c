"""Who may submit, and how much: associations, QOS, and a slurmdbd that does not tell."""

import pytest

from gisfarm.runner import Result
from tests.slurm.support import (
    ACCOUNTING,
    UNRECORDED,
    association,
    collect_text,
    node,
    partition,
    qos,
)

USERS = ("ann", "bob", "eve", "sam", "zoe")
DOWN = Result("", "sacctmgr: error: Sending PersistInit msg: Connection refused", 1)
ACCOUNTS = "".join(
    association(name, ParentName=parent)
    for name, parent in {"root": "", "phys": "root", "atlas": "phys", "bio": "root"}.items()
)
# zoe has no association.
ASSOCIATIONS = (
    ACCOUNTS
    + association("root", "root")
    + association("phys", "ann", QOS="gold,normal")
    + association("atlas", "bob")
    + association("bio", "eve")
    + association("bio", "sam", Partition="other")
)


def collect(pairs=None, enforce="associations,limits,qos", version="24.11.5", **answers):
    config = ACCOUNTING.replace("22.05.8", version) + f"AccountingStorageEnforce = {enforce}\n"
    usual = {
        "associations": ASSOCIATIONS,
        "qos": qos() + qos("gold"),
        "nodes": "".join(node(f"n{n}", RealMemory=8000, Gres="gpu:2") for n in range(1, 5)),
        "squeue": "",
    }
    partitions = partition(**{"Nodes": "n[1-4]", **(pairs or {})})
    return collect_text(config=config, partitions=partitions, **{**usual, **answers})


def admitted(farm):
    def passes(user, rules):
        accounts = [account for account, users in farm.account_users if user in users]
        return rules.admits([user] if rules.kind == "user" else accounts)

    return " ".join(u for u in USERS if all(passes(u, one) for one in farm.queues[0].access))


@pytest.mark.parametrize(
    ("pairs", "options", "users"),
    [
        ({}, {}, "ann bob eve"),
        ({"name": "other"}, {}, "ann bob eve sam"),
        ({}, {"enforce": "none"}, "ann bob eve sam zoe"),
        ({}, {"enforce": "safe"}, "ann bob eve"),
        ({"AllowAccounts": "phys"}, {}, "ann bob"),
        ({"AllowAccounts": "root"}, {}, "ann bob eve"),
        ({"DenyAccounts": "phys"}, {}, "eve"),
        ({"DenyAccounts": "phys"}, {"enforce": "none"}, "eve sam zoe"),
        ({"AllowAccounts": "phys"}, {"version": "22.05.8"}, "ann"),
        ({"DenyAccounts": "phys"}, {"version": "22.05.8"}, "bob eve"),
        ({"AllowQos": "Gold"}, {}, "ann"),
        ({"AllowQos": "ALL", "DenyQos": "normal"}, {}, "ann"),
        ({"DenyQos": "gold"}, {}, "ann bob eve"),
        ({"AllowQos": "gold"}, {"enforce": "none"}, "ann"),
    ],
)
def test_who_may_submit(pairs, options, users):
    assert admitted(collect(pairs, **options)) == users


def test_one_association_must_allow_the_account_and_the_qos_together():
    both = association("bio", "bob", QOS="gold")
    pairs = {"AllowAccounts": "phys", "AllowQos": "gold"}
    assert admitted(collect(pairs, associations=ASSOCIATIONS + both)) == "ann"


def test_an_association_for_the_partition_replaces_the_general_one():
    own = association("phys", "ann", Partition="short", QOS="normal")
    assert admitted(collect({"AllowQos": "gold"}, associations=ASSOCIATIONS + own)) == ""


def test_a_limit_of_zero_locks_out():
    rows = ACCOUNTS + association("phys", ParentName="root", GrpSubmit=0)
    rows += association("atlas", "bob") + association("bio", "ann", MaxSubmit=0)
    rows += association("bio", "eve") + association("bio", "sam", QOS="off")
    table = qos() + qos("off", MaxJobsPU=0)
    assert admitted(collect(associations=rows, qos=table)) == "eve"
    assert admitted(collect(associations=rows, qos=table, enforce="qos")) == "ann bob eve sam"


@pytest.mark.parametrize(
    ("pairs", "table", "cpus"),
    [
        ({}, qos(), 32),
        ({"MaxNodes": 2}, qos(), 16),
        ({"MinNodes": 4}, qos(), 32),
        ({"MinNodes": 5}, qos(), 0),
        ({"MaxNodes": 3, "MaxCPUsPerNode": 5}, qos(), 15),
        ({"QoS": "p"}, qos("p", MaxTRES="cpu=20,node=2"), 16),
        ({"QoS": "p"}, qos("p", MaxTRES="cpu=20", MaxTRESPU="cpu=12"), 12),
        ({"QoS": "p"}, qos("p", GrpTRES="cpu=9"), 9),
        ({"QoS": "p"}, qos("p", MaxTRESPerNode="cpu=6"), 6),
        # The most that any admitted user can get.
        ({}, qos(MaxTRES="cpu=4") + qos("gold", MaxTRES="cpu=10"), 10),
        ({"DenyQos": "gold"}, qos(MaxTRES="cpu=4") + qos("gold", MaxTRES="cpu=10"), 4),
        # The partition's QOS goes first, unless the job's says otherwise.
        ({"QoS": "p"}, qos("p", MaxTRES="cpu=7") + qos(MaxTRES="cpu=4"), 7),
        ({"QoS": "p"}, qos("p", MaxTRES="cpu=7") + qos(MaxTRES="cpu=9", Flags="OverPartQOS"), 9),
    ],
)
def test_the_most_cpus_for_one_job(pairs, table, cpus):
    farm = collect(pairs, qos=table)
    assert farm.capacity(farm.queues[0]).max_job_cpus == cpus


def test_limits_of_associations_count_only_where_they_are_enforced():
    rows = ACCOUNTS + association("root", "root") + association("bio", "eve", MaxWall="02:00:00")
    assert collect(associations=rows).queues[0].max_wall_seconds == 7200
    assert collect(associations=rows, enforce="qos").queues[0].max_wall_seconds is None


def test_the_least_that_a_job_must_ask_for():
    table = qos("p", MinTRES="cpu=2,gres/gpu=1,mem=1G")
    (queue,) = collect({"QoS": "p", "MinNodes": 3}, qos=table).queues
    assert (queue.min_job_cpus, queue.min_job_gpus, queue.min_memory_mb) == (3, 1, 1024)


@pytest.mark.parametrize(
    ("pairs", "table", "status", "word"),
    [
        ({"ReqResv": "YES"}, qos(), "draining", "reservation"),
        ({"State": "DOWN"}, qos(), "queueing", "DOWN"),
        ({"Nodes": "(null)"}, qos(), "closed", "no nodes"),
        ({"QoS": "p"}, qos("p", GrpSubmit=0), "draining", "QOS"),
        ({"QoS": "p"}, qos("p", GrpJobs=0), "queueing", "QOS"),
    ],
)
def test_a_queue_says_why_it_is_not_in_production(pairs, table, status, word):
    (queue,) = collect(pairs, qos=table).queues
    assert (queue.status, word in queue.status_info) == (status, True)


@pytest.mark.parametrize("answer", [DOWN, "", "garbage\n"])
def test_without_slurmdbd_the_last_known_rules_stand_in(answer):
    pairs = {"DenyAccounts": "phys", "QoS": "p"}
    before = collect(pairs, qos=qos("p", MaxWall="01:00:00"))
    farm = collect(pairs, associations=answer, qos=answer)
    assert (len(farm.problems), admitted(farm)) == (2, "")
    farm = farm.with_rules_of(before)
    assert (admitted(farm), farm.queues[0].max_wall_seconds) == ("eve", 3600)
    assert admitted(collect({"AllowAccounts": "phys"}).with_rules_of(before)) == "ann bob"


@pytest.mark.parametrize(
    ("user", "private", "is_whole"),
    [("ann", "users,accounts", False), ("ann", "usage", True), ("op", "users", True)],
)
def test_a_private_slurmdbd_degrades(user, private, is_whole):
    farm = collect(
        id=f"{user}\n",
        admin_levels="ann|None\nop|Operator\n",
        slurmdbd_config=f"PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = {private}\n",
    )
    assert (farm.knows_rules, not farm.problems) == (is_whole, is_whole)


def test_a_recording_of_release_1_0_leaves_unknown_what_it_lacks():
    old = {"associations": UNRECORDED, "qos": UNRECORDED}
    farm = collect(
        {"AllowAccounts": "phys", "AllowQos": "gold", "QoS": "p"},
        **old,
        associations_of_1_0="lab|phys|\nlab|phys|ann\nlab|bio|eve\n",
        qos_of_1_0="p|5||||cpu=3|\n",
    )
    assert (admitted(farm), farm.queues[0].max_job_cpus, farm.problems) == ("ann", 3, ())
    farm = collect(**old, associations_of_1_0=UNRECORDED, qos_of_1_0=UNRECORDED)
    assert (farm.queues[0].access, farm.problems) == ((), ())
