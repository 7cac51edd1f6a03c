import json
import subprocess
from pathlib import Path

from jsonschema import Draft7Validator, Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from gisfarm.config import load_settings
from gisfarm.history import queries
from gisfarm.history.formats.reader import Origin
from gisfarm.history.importer import Finder
from gisfarm.history.store import open_history
from gisfarm.providers.registry import log_readers
from tests.support.command import gisfarm, public

SAMPLES = Path(__file__).parent / "samples"
RECORDINGS = Path(__file__).parents[1] / "recordings"


def read(path, published=None, **choices):
    """The jobs in a file, and the complaints about it."""
    complaints = []
    origin = Origin(load_settings(None), published or {}, lambda _: "asked", print, **choices)
    jobs = list(
        Finder(origin, log_readers(), complaints.append, lambda *_: None).jobs_in(Path(path))
    )
    return jobs, complaints


def read_clean(path, published=None, **choices):
    jobs, complaints = read(path, published, **choices)
    assert complaints == []
    return jobs


def store(*jobs):
    with open_history(load_settings(None), create=True) as history:
        history.add(jobs)


def stored():
    with open_history(load_settings(None)) as history:
        return list(queries.all_jobs(history))


def export(form, *options):
    return gisfarm("history", "export", "--format", form, *options).stdout


def has(job, **expected):
    assert {name: getattr(job, name) for name in expected} == expected


def miller(ccjl):
    command = ["mlr", "--idkvp", "--ifs", "|", "--ips", ":", "--ojson", "cat"]
    done = subprocess.run(command, input=ccjl, capture_output=True, encoding="utf-8", check=True)
    return json.loads(done.stdout)


def schema_errors(document, name="job-meta"):
    """What today's schema, and for a job that of 2022 too, finds wrong."""
    folder = public("clustercockpit")
    schemas = {file.name: json.loads(file.read_text()) for file in folder.glob("current/*.json")}
    registry = Registry().with_resources(
        (f"embedfs://{file}", DRAFT202012.create_resource(schema))
        for file, schema in schemas.items()
    )
    validators = [Draft202012Validator(schemas[f"{name}.schema.json"], registry=registry)]
    if name == "job-meta":
        old = json.loads((folder / "2022/job-meta.schema.json").read_text())
        validators.append(Draft7Validator(old))
    return [error.message for one in validators for error in one.iter_errors(document)]
