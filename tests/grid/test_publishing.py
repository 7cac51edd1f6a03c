import json

from tests.support.command import gisfarm

SUBJECT = '/O=Grid, Inc./CN=José "Pepe"'
DESCRIPTION = ' [\n  Executable = "å";\n\ndn: o=forged\0\n] '


def test_grid_files_reach_the_directory(own_slurm, directory, configure, tmp_path):
    grid_job, local_job = own_slurm.submit("-H"), own_slurm.submit("-H")
    (tmp_path / "spool").mkdir()
    record = {"version": 1, "local_id": grid_job, "subject": SUBJECT, "description": DESCRIPTION}
    (tmp_path / "spool/a.json").write_text(json.dumps(record))
    quoted = SUBJECT.replace('"', '\\"')
    (tmp_path / "map").write_text(f'"{quoted}" nobody\n"/CN=Broken\n', encoding="utf-8")
    configure("grid: {mapfile: map, gateways: {type: spool, path: spool}}")

    assert "map:2" in gisfarm("publish", "--provider", "slurm", expect=3).stderr
    job = directory.one(f"(farmLocalJobID={grid_job})")
    assert (job["farmGridUser"], job["farmJDL"]) == ([SUBJECT], [DESCRIPTION])
    assert "farmGridUser" not in directory.one(f"(farmLocalJobID={local_job})")
    admitting = directory.search(f"(farmAuthorizedUser={SUBJECT})", anonymous=True)
    names = {entry.attributes["farmQueueName"][0] for entry in admitting}
    assert names & {"short", "staffonly"} == {"short"}
    public = str(directory.search(anonymous=True))
    assert "line 2 of the grid-mapfile" in public
    assert "CN=" not in public
