import os
import shutil
import threading

import pytest

from gisfarm.config import load_settings
from gisfarm.grid import files
from gisfarm.grid.checkup import check_grid


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def test_queues_override_the_site(completed, tmp_path):
    short, long = completed("""
        grid:
          scratch: .
          storage_elements: [se2, se1]
          applications: [ROOT, GEANT4]
          queues:
            'l*': {scratch: /on/nodes, measure_scratch: false, applications: []}
            'lo*': {storage_elements: se9}
            long: {storage_elements: se3}
    """).queues
    assert abs(short.scratch_free_mb - shutil.disk_usage(tmp_path).free / 2**20) < 2048
    assert (short.scratch_path, short.restricted) == (str(tmp_path), False)
    assert short.close_storage_elements == ("se2", "se1")
    assert short.application_environments == ("GEANT4", "ROOT")
    assert (long.scratch_path, long.scratch_free_mb) == ("/on/nodes", None)
    assert (long.close_storage_elements, long.application_environments) == (("se3",), ())


def test_missing_paths_cost_only_themselves(completed):
    farm = completed("grid: {scratch: a, tag_files: b, module_trees: c, applications: ROOT}")
    assert [problem.public for problem in farm.problems] == [
        f"{what} cannot be read" for what in ("the scratch area", "a tag file", "a module tree")
    ]
    assert (farm.queues[0].scratch_free_mb, farm.queues[0].application_environments) == (
        None,
        ("ROOT",),
    )


def test_hung_file_system_does_not_hang_the_run(completed, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr("psutil.disk_usage", lambda path: release.wait())
    (problem,) = completed("grid: {scratch: .}").problems
    release.set()
    assert "no answer in 0.01 s" in problem.detail


def test_tag_in_another_encoding_spares_the_others(completed, tmp_path):
    (tmp_path / "tags").write_bytes("blå\n".encode() + "grøn\n".encode("cp1252"))
    assert completed("grid: {tag_files: tags}").queues[0].application_environments == (
        "blå",
        "grøn",
    )


def test_tag_files(completed, tmp_path):
    tags = "\ufeff# tags\r\nVO-atlas-1 VO-atlas-2\r\n\r\nbad\x07\r\nVO-atlas-3 # new"
    write(tmp_path, {"info/atlas/atlas.list": tags, "info/lock": "no", "one": "X", "secret": "S"})
    (tmp_path / "info/link.list").symlink_to(tmp_path / "secret")
    os.mkfifo(tmp_path / "info/pipe.list")
    farm = completed("grid: {tag_files: [info, one]}")
    assert farm.queues[0].application_environments == (
        "VO-atlas-1",
        "VO-atlas-2",
        "VO-atlas-3",
        "X",
    )
    details = sorted(problem.detail.removeprefix(f"{tmp_path}/info/") for problem in farm.problems)
    assert details == [
        "atlas/atlas.list:4: a tag is at most 256 printable characters",
        "link.list: is a link",
        "pipe.list: is not a regular file",
    ]


def test_configured_tag_file_may_be_a_link_of_the_admin_alone(completed, tmp_path, monkeypatch):
    write(tmp_path, {"secret": "TAG"})
    (tmp_path / "link").symlink_to("secret")
    (tmp_path / "loop").symlink_to("loop")
    farm = completed("grid: {tag_files: [link, loop]}")
    assert farm.queues[0].application_environments == ("TAG",)
    assert [problem.detail for problem in farm.problems] == [f"{tmp_path}/loop: is a loop of links"]
    os.lchown(tmp_path / "link", os.getuid() or 65534, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    farm = completed("grid: {tag_files: link}")
    assert farm.queues[0].application_environments == ()
    assert farm.problems[0].detail == f"{tmp_path}/link: is a link of another user"


def test_module_trees(completed, tmp_path):
    tree = tmp_path / "modules"
    modules = {"gcc/13.2.lua": "", "mpi/openmpi/4.1": "#%Module1.0\n", "null": "#%Module"}
    others = {"gcc/.version": "#%Module", "gcc/.9.lua": "", "null~": "#%Module", "README": "text"}
    write(tree, {**modules, **others})
    (tree / "gcc/default").symlink_to("13.2.lua")
    (tree / "gcc/loop").symlink_to(tree)
    (tree / "broken.lua").symlink_to("broken.lua")
    farm = completed("grid: {module_trees: modules}")
    assert farm.queues[0].application_environments == ("gcc/13.2", "mpi/openmpi/4.1", "null")
    assert not farm.problems


def test_doctor_names_each_fault(configure, tmp_path, state_dir):
    write(tmp_path, {"map": '"/CN=A" a\nbad\n', "spool/1.json": "{"})
    config = """
        jobmanagers: [{provider: slurm}, {provider: pbs}]
        grid:
          mapfile: map
          vos: {no-such-group: }
          queues: {gpu: {scratch: missing}}
          gateways:
            - {type: spool, path: spool}
            - {type: blah, path: log, jobmanager: jobmanager-pbs}
            - {type: arc, path: ., jobmanager: jobmanager-pbs}
    """
    findings = list(check_grid(load_settings(configure(config))))
    warnings = [finding.message for finding in findings if finding.level == "warning"]
    expected = ["map:2", "VO no-such-group", "/missing", "not tied", "1.json", "no log"]
    assert len(warnings) == len(expected)
    assert all(part in warning for part, warning in zip(expected, warnings))
    assert findings[-1].level == "ok"
    assert not state_dir.exists()


@pytest.mark.parametrize(
    ("config", "line", "warns"),
    [
        ("", "", False),
        ("schemas: glue2", "", True),
        ("schemas: glue1\ngrid: {mapfile: map}", "/CN=A a", True),
        ("schemas: glue2\ngrid: {mapfile: map}", "/atlas .atlas", False),
        ("schemas: glue2\ngrid: {vos: {atlas: {users: a}}}", "", False),
    ],
)
def test_doctor_warns_where_glue_clients_find_nothing(configure, tmp_path, config, line, warns):
    write(tmp_path, {"map": line})
    findings = check_grid(load_settings(configure(config)))
    assert any("name no VO" in finding.message for finding in findings) == warns


def test_modules_that_are_hidden_from_users_are_not_published(completed, tmp_path):
    tree = tmp_path / "modules"
    for name in ("gcc/12", "gcc/13", "gcc/14", "vasp/6", "matlab/1", "old/1"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / f"{name}.lua").touch()
    (tree / "vasp").chmod(0o750)
    (tree / "matlab/1.lua").chmod(0o640)
    (tree / "gcc/.modulerc.lua").write_text('hide_version("gcc/12")\n-- hide_version("gcc/13")\n')
    (tree / ".modulerc").write_text("#%Module\nmodule-hide --hard old\nhide-version gcc/14\n")
    (queue, *_) = completed("grid: {module_trees: modules}").queues
    assert queue.application_environments == ("gcc/13",)


def test_a_mount_point_with_nothing_on_it_has_no_free_space(completed, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("gisfarm.grid.offers._OWN_DISK", tmp_path)
    assert completed("grid: {scratch: scratch}").queues[0].scratch_free_mb is None
    (tmp_path / "scratch/ann").mkdir()
    assert completed("grid: {scratch: scratch}").queues[0].scratch_free_mb > 0
