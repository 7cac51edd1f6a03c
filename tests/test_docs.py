"""The manual and the files made from the code are sound and current."""

import argparse
import re
import subprocess
import textwrap

import pytest
from docutils import nodes
from docutils.core import publish_doctree

import gisfarm as api
from docs.generate import exact_files
from docs.transcripts import fresh_pages, timeless
from gisfarm.cli import build_parser
from gisfarm.config import load_settings
from gisfarm.model import Farm
from tests.support.command import CHECKOUT, gisfarm

# These hold only directives for Sphinx, whose build checks them.
FRAMES = {"index", "changelog", "contributing"}
MANUAL = [page for page in sorted(CHECKOUT.glob("docs/*.rst")) if page.stem not in FRAMES]
PAGES = [*sorted(CHECKOUT.glob("*.rst")), *MANUAL]


def examples(page, language):
    text = (CHECKOUT / page).read_text(encoding="utf-8")
    blocks = re.findall(
        rf"^\.\. code(?:-block)?:: {language}\n((?:\n|  .*\n)+)", text, re.MULTILINE
    )
    return list(map(textwrap.dedent, blocks))


def words_of(parser):
    for action in parser._actions:
        yield from set(action.option_strings) - {"-h", "--help"}
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield name
                yield from words_of(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_valid_and_its_links_and_settings_hold(page, configure):
    settings = {"halt_level": 2, "syntax_highlight": "none"}
    tree = publish_doctree(page.read_text(encoding="utf-8"), str(page), settings_overrides=settings)
    for link in (*tree.findall(nodes.reference), *tree.findall(nodes.image)):
        target = (link.get("refuri") or link.get("uri", "")).partition("#")[0]
        assert ":" in target or (page.parent / target).exists(), target
    for example in examples(page, "yaml"):
        load_settings(configure(example))


def test_the_transcripts_are_what_the_commands_print():
    pages = fresh_pages()
    assert CHECKOUT / "docs/tutorial.rst" in pages
    for page, text in pages.items():
        shown = timeless(page.read_text(encoding="utf-8"))
        assert shown == timeless(text), f"{page.name}: run python -m docs.transcripts"


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.rst").read_text(encoding="utf-8")
    assert [page.name for page in MANUAL if f"<docs/{page.name}>" not in readme] == []


@pytest.mark.parametrize("name", exact_files())
def test_a_generated_file_is_current(name):
    current = (CHECKOUT / name).read_text(encoding="utf-8") == exact_files()[name]
    assert current, "run python -m docs.generate"


@pytest.mark.parametrize(
    "name", ["docs/gisfarm.1", "etc/completion/gisfarm", "etc/completion/_gisfarm"]
)
def test_man_page_and_completion_know_every_command_and_flag(name):
    text = (CHECKOUT / name).read_text(encoding="utf-8").replace("\\-", "-")
    assert {word for word in words_of(build_parser()) if word not in text} == set()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("publish --dr", "--dry-run"),
        ("-c jo", "job.jdl jobs"),
        ("match job.", "job.jdl"),
        ("history import job.", "job.jdl"),
        ("ldif --replay jo", "jobs"),
    ],
)
def test_bash_completes_flags_and_paths(line, expected, tmp_path):
    (tmp_path / "job.jdl").touch()
    (tmp_path / "jobs").mkdir()
    script = (
        f"source {CHECKOUT}/etc/completion/gisfarm\n"
        f"COMP_WORDS=(gisfarm {line}); COMP_CWORD={len(line.split())}\n"
        '$(complete -p gisfarm | sed "s/.*-F //; s/ .*//"); echo "${COMPREPLY[@]}"'
    )
    offered = subprocess.check_output(["bash", "-c", script], text=True, cwd=tmp_path)
    assert sorted(offered.split()) == expected.split()


def test_systemd_takes_the_units(tmp_path):
    units = []
    for unit in CHECKOUT.glob("etc/systemd/*"):
        units.append(tmp_path / unit.name)
        units[-1].write_text(re.sub(r"/opt/gisfarm/bin/\S+", "/bin/true", unit.read_text()))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "gisfarm-" not in done.stderr


def test_the_python_example(slurm, directory, capsys):
    gisfarm("publish")
    exec(examples("docs/api.rst", "python")[0], {})
    output = capsys.readouterr().out
    assert "ok gpu 6\n" in output
    assert " maint queueing\n" in output
    assert output.endswith("\n5\n")


def test_the_template_example(slurm, configure, tmp_path):
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/queue.ldif.j2").write_text(examples("docs/configuration.rst", "jinja")[0])
    configure(f"templates: {tmp_path}")
    assert "description: gpu is run by the computing centre\n" in gisfarm("ldif").stdout


def test_every_name_of_the_api_is_there_for_programs_and_type_checkers():
    source = (CHECKOUT / "gisfarm/__init__.py").read_text()
    declared = set(re.findall(r" as (\w+)$", source, re.MULTILINE))
    assert declared == set(dir(api)) - {"__version__"}
    starred = {}
    exec("from gisfarm import *", starred)
    assert starred.keys() - {"__builtins__"} == declared
    assert (starred["collect"].__module__, starred["Farm"]) == ("gisfarm.api", Farm)


def test_the_manual_uses_only_names_of_the_api():
    pages = [CHECKOUT / "README.rst", *CHECKOUT.glob("docs/*.rst")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    used = set(re.findall(r"\bgisfarm\.(\w+)\(", text))
    for names in re.findall(r"from gisfarm import ([\w, ]+)", text):
        used.update(names.replace(",", " ").split())
    assert {"collect", "Provider"} <= used <= set(api.__all__)
