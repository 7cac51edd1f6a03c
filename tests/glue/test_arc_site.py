"""The manual's page for an ARC site, followed on a live ARC."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.glue.conftest import assert_meets_the_profile, manual_settings
from tests.history.apel_reader import records_in, taken_from
from tests.support.arc import ArcLab, require_root
from tests.support.command import gisfarm, wait_for
from tests.support.slurm import SlurmLab


@pytest.fixture
def accounted_arc(monkeypatch):
    require_root()
    with (
        SlurmLab(accounting=True, conf="JobAcctGatherType=jobacct_gather/linux\n") as slurm,
        ArcLab(slurm) as lab,
    ):
        monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
        yield lab


def test_from_arc_conf_to_a_brokered_job_in_apels_folder(
    accounted_arc, directory, configure, tmp_path
):
    arc, handover = accounted_arc, tmp_path / "handover"
    made = gisfarm("init", "-", "--site", "FJORD-T2", "--arc-conf", arc.conf).stdout
    settings, manual = yaml.safe_load(made), manual_settings()
    settings["glue"].update(manual["glue"])
    settings["grid"].update(vos={"atlas": {"users": "nobody"}}, handover_dir=str(handover))
    settings["jobmanagers"][0]["queues"].update(manual["jobmanagers"][0]["queues"])
    configure(yaml.safe_dump(settings, sort_keys=False))

    def run_cron():
        helper = [sys.executable, "-m", "gisfarm.gateway_helper", "--for", arc.slurm.group]
        subprocess.run([*helper, "--into", handover, f"arc:{arc.control}"], check=True)
        gisfarm("publish")

    run_cron()
    assert "EGI's profile" not in gisfarm("doctor", expect=None).stdout
    entries = [
        one for base in ("o=glue", "o=grid") for one in directory.search(base=base, anonymous=True)
    ]
    assert_meets_the_profile(entries)
    ces = {one.attributes["GlueCEUniqueID"][0] for one in entries if "GlueCEName" in one.attributes}
    assert ces == {f"localhost:{arc.port}/nordugrid-slurm-{name}" for name in ("short", "long")}
    matches = json.loads(gisfarm("match", "--vo", "atlas", "--json").stdout)
    assert sorted((one["queue"], one["contact"]) for one in matches) == [
        ("long", arc.url),
        ("short", arc.url),
    ]

    # Too long for `short`, so the broker has to read the limits.
    needs = '(count="4")(countpernode="4")(walltime="120")'
    broker = ("-C", f"{directory.url}/o=glue", "-Q", "ldap.glue2", "-T", "arcrest")
    job = arc.submit("ann", f'&(executable="/bin/hostname")(stdout="out"){needs}', *broker)
    local_id = arc.local_id(job)
    arc.slurm.wait_for_state(local_id, "COMPLETED")
    wait_for(lambda: "COMPLETED" in arc.slurm.run("sacct", "-Xn", "-j", local_id, "-o", "State"))
    run_cron()

    export = ("history", "export", "--format", "apel", "--since", "30d", "-o", tmp_path / "out")
    assert gisfarm(*export).stderr == ""
    (record,) = records_in(*taken_from(tmp_path / "out"))
    wanted = {
        "Site": "FJORD-T2",
        "SubmitHost": arc.url,
        "Queue": "long",
        "LocalJobId": local_id,
        "GlobalUserName": "/DC=org/DC=example/CN=Ann Lee",
        "VO": "atlas",
        "Processors": "4",
        "ServiceLevelType": "hepscore23",
        "ServiceLevel": "15.2",
    }
    assert {key: record[key] for key in wanted} == wanted
    assert record["FQAN"].startswith("/atlas/Role=production")
    gisfarm(*export)
    assert taken_from(tmp_path / "out") == []
