"""`gisfarm match` on 2,000 queues: `python -m benchmarks.matching`.

A private directory holds 100 sites of 20 restricted queues, each with every usual attribute. The
whole command is timed, imports included, as an anonymous reader on loopback. It is shown beside a
plain ldapsearch of the same entries. Each figure is the median of five runs.
"""

import statistics
import tempfile
import time
from pathlib import Path

from tests.directory.farms import ALICE, queue_entry, site_entries
from tests.support.directory import PrivateDirectory, ldap_tool

JDL = f"""
VirtualOrganisation = "atlas";
CertificateSubject = "{ALICE}";
CpuNumber = 8;
Requirements = other.GlueCEPolicyMaxWallClockTime >= 240
    && RegExp("example", other.GlueCEUniqueID)
    && Member("APP-7", other.GlueHostApplicationSoftwareRunTimeEnvironment);
"""
COUNTS = ("TotalJobs", "RunningJobs", "IdleJobs", "HeldJobs", "SuspendedJobs", "Priority")


def entries_of(site):
    top, jobmanager = site_entries(f"site{site}")
    yield from (top, jobmanager)
    for number in range(20):
        yield queue_entry(
            jobmanager,
            f"queue{number}",
            farmContactString=f"ce{site}.example.org:2119/jobmanager-slurm-queue{number}",
            farmArchitecture="x86_64",
            farmOperatingSystem="AlmaLinux 9",
            farmMaxWallClockTime=3600 * (1 + number),
            farmEstimatedWait=site * number,
            farmWorstWait=9 * site * number,
            farmRestricted="TRUE",
            farmAuthorizedVO=["atlas", "cms", "lhcb"],
            farmAuthorizedUser=[ALICE],
            farmAuthorizedUserCount=1,
            farmApplicationEnvironment=[f"APP-{n}" for n in range(10)],
            **{f"farm{name}": site + number for name in COUNTS},
        )


def seconds_of(call):
    samples = []
    for _ in range(5):
        began = time.perf_counter()
        call()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def main():
    with tempfile.TemporaryDirectory() as folder, PrivateDirectory(Path(folder, "s"), "") as server:
        server.add(entry for site in range(100) for entry in entries_of(site))
        plain = seconds_of(lambda: ldap_tool("ldapsearch", "-x", "-H", server.url, "-b", "o=grid"))
        command = ("match", "-", "--ldap", server.url, "--explain")
        rejected = server.gisfarm(*command, input=JDL).stdout.count("Rejected: ")
        taken = seconds_of(lambda: server.gisfarm(*command, input=JDL))
    print(f"match, 2,000 queues of which {rejected} are rejected: {taken:.2f} s", end="")
    print(f", {taken / plain:.1f} x ldapsearch's {plain:.2f} s")


if __name__ == "__main__":
    main()
