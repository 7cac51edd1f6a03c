"""What commands and routes answer about the stored sample. Only documented ways in are used."""

import csv
import json
import re

JSON_COMMANDS = (
    "queues --json",
    "jobs --json",
    "match --cpus 1 --json",
    "history export --format json",
    "history summary --json",
)
CSV_COMMANDS = (
    "queues --csv",
    "jobs --csv",
    "history export --format csv",
    "history summary --csv",
)
ROUTES = (
    "queues?site=SAMPLE",
    "queue?queue=short&site=SAMPLE&jobmanager=ce.example.org/jobmanager-slurm&span=month",
    "jobs?state=held&limit=3&offset=1",
    "jobs?q=run-short&queue=short&user=root",
    "history?cluster=lab&queue=short&outcome=failed&user=root",
    "reports?task=scan&state=succeeded&q=first",
    "job?id=1&cluster=lab",
    "job?id=2",
    "job?report=1",
    "explorer?key=Events&by=Activity&bins=5",
)


def answers(gisfarm, served):
    """`gisfarm` runs a command, and `served` is a running `gisfarm serve`."""
    found = {line: json.loads(gisfarm(*line.split()).stdout) for line in JSON_COMMANDS}
    for line in CSV_COMMANDS:
        found[line] = next(csv.reader(gisfarm(*line.split()).stdout.splitlines()))
    for route in ROUTES:
        assert served.get(route)[0] == 200, route
        found[route] = json.loads(served.get(f"api/{route}")[1])
    samples = re.findall(r"^(gisfarm_\w+(?:\{.*\})?) ", served.get("metrics")[1], re.MULTILINE)
    found["metrics"] = sorted(
        {" ".join([one.partition("{")[0], *sorted(re.findall(r'(\w+)="', one))]) for one in samples}
    )
    return found
