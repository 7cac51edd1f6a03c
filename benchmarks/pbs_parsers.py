"""Time and memory of the PBS provider on 10,000 and 100,000 jobs, in each form of job listing.

The unfinished jobs of a recording are repeated under new ids, each with its own submit time and
with an environment of 2 kB, into a file that a stand-in `qstat` prints. A fresh process then
collects the whole farm through the live runner. Time is that process's CPU time for the
collection, the median of three runs for the small listing; memory is its peak resident size.
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

SIZES = (10_000, 100_000)
PRO_JOBS, TORQUE_JOBS = "qstat -f -t -w", "qstat -f -t -x"
FORMS = {
    "OpenPBS, wide": ("openpbs", "qstat_ft_as_root_w.txt", PRO_JOBS),
    "OpenPBS, wrapped": ("openpbs", "qstat_ft.txt", PRO_JOBS),
    "Torque, XML": ("torque", "qstat_ftx_as_root.xml", TORQUE_JOBS),
    "Torque, text": ("torque", "qstat_ft.txt", TORQUE_JOBS),
}
VARIABLES = [f"SOFTWARE_{n}=/opt/software/package{n}/lib:/opt/other/lib64," for n in range(37)]
SUBMITTED = 1_700_000_000


def templates(text):
    """Each ordinary unfinished job, with `@ID@` and `@TIME@` to fill in."""
    environment = ("\n\t" if "\n\t" in text else "").join(VARIABLES)
    for job in re.findall(r"(?s)<Job>.*?</Job>|Job Id: .*?(?=Job Id: |\Z)", text):
        if re.search(r"\d\[\d*\]|job_state\W+C|_vars", job):
            continue
        job = re.sub(r"(Job Id: |<Job_Id>)\d+", r"\1@ID@", job)
        job = re.sub(r"(ctime = |<ctime>)[^<\n]*", r"\1@TIME@", job)
        if "Variable_List" not in job:
            job = job.replace("    euser", "    Variable_List = PBS_O_HOST=tq\n    euser")
            job = job.replace("<euser>", "<Variable_List>PBS_O_HOST=tq</Variable_List><euser>")
        yield re.sub("Variable_List = |<Variable_List>", rf"\g<0>{environment}", job)


def grow(source, target, count):
    is_xml = source.suffix == ".xml"
    jobs = cycle(templates(source.read_text("utf-8")))
    with target.open("w", encoding="utf-8") as file:
        file.write("<Data>" * is_xml)
        for number, job in zip(range(count), jobs):
            moment = SUBMITTED + number
            date = str(moment) if is_xml else time.asctime(time.gmtime(moment))
            file.write(job.replace("@ID@", str(number)).replace("@TIME@", date))
        file.write("</Data>" * is_xml)


def collect(folder):
    from gisfarm.config.jobmanagers import JobManagerSettings
    from gisfarm.providers.pbs.provider import PbsProvider
    from gisfarm.runner.live import LiveRunner

    settings = JobManagerSettings(path=(Path(folder),))
    began = time.process_time()
    farm = PbsProvider(LiveRunner(settings), settings).collect()
    seconds = time.process_time() - began
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([seconds, megabytes, len(farm.jobs), len(farm.problems)]))


def measure(recording, file, command, count):
    from gisfarm.runner.replay import Answer
    from tests.support.standins import RECORDINGS, answers_of, write_standins

    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "listing")
        grow(RECORDINGS / recording / file, listing, count)
        answers = answers_of(RECORDINGS / recording, {command: Answer(listing, None, 0)})
        answers = {argv: one for argv, one in answers.items() if argv[0] in ("qstat", "pbsnodes")}
        folder = write_standins(Path(scratch, "bin"), answers)
        child = [sys.executable, "-m", __spec__.name, str(folder)]
        runs = 3 if count == SIZES[0] else 1
        results = sorted(json.loads(subprocess.check_output(child)) for _ in range(runs))
        seconds, megabytes, *found = results[runs // 2]
        if found != [count, 0]:
            raise SystemExit(f"{file}: read {found[0]} of {count} jobs, with {found[1]} problems")
        return seconds, megabytes, listing.stat().st_size / 1024**2


def main():
    for name, form in FORMS.items():
        (small, _, _), (large, megabytes, printed) = (measure(*form, count) for count in SIZES)
        print(
            f"{name:17} {SIZES[0]:,} jobs {small:.2f} s, {SIZES[1]:,} jobs ({printed:.0f} MB) "
            f"{large:.2f} s: x{large / small:.1f} (linear is 10); "
            f"peak {megabytes:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    sys.exit(collect(sys.argv[1]) if sys.argv[1:] else main())
