"""The tools that gisfarm replaces, set up to be timed beside it."""

import os
import pwd
import subprocess
import time
from types import SimpleNamespace

from gisfarm.directory.installation import find_slapd
from gisfarm.schemas.farm_schema import as_slapd_conf
from tests.glue.test_bdii import Bdii
from tests.support.command import free_port, wait_for
from tests.support.directory import ldap_tool

BARE_SQUEUE = (
    "squeue",
    "-h",
    "-a",
    "-r",
    "-S",
    "i",
    "-o",
    "%i %u %P %T %r %V %S %M %l %C %D %N %j",
)

# BDII's own database options, and a map size: it ships with none, which holds 9,000 jobs.
_BDII_SLAPD = """\
include {core}
include /etc/bdii/BDII.schema
include {folder}/farm.schema
moduleload back_mdb
sizelimit unlimited
loglevel 0
"""
_BDII_DATABASE = """\
database mdb
suffix "{suffix}"
rootdn "{suffix}"
rootpw benchmark
directory {folder}/{suffix}
maxsize 4294967296
checkpoint 1024 0
dbnosync
index objectClass eq,pres
"""
_ARC_CONF = """\
[common]
hostname=localhost
x509_host_key={folder}/none.key
x509_host_cert={folder}/none.pem
x509_cert_dir={folder}/certs
[mapping]
[lrms]
lrms=slurm
[arex]
controldir={folder}/control
sessiondir={folder}/session
[arex/ws]
wsurl=https://127.0.0.1:18443/arex
[arex/ws/jobs]
[infosys]
logfile={folder}/infoprovider.log
[infosys/ldap]
user={user}
infosys_ldap_run_dir={folder}/run
bdii_run_dir={folder}/bdii
bdii_var_dir={folder}/bdii
[infosys/nordugrid]
[infosys/glue2]
admindomain_name=lab
[infosys/glue2/ldap]
[infosys/cluster]
[queue:short]
[queue:long]
[queue:gpu]
[queue:maint]
"""


class BdiiPeer:
    """The real bdii-update and a slapd of its own. It only publishes the LDIF it is handed."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        folder, port, slapd = self._folder, free_port(), find_slapd()
        conf = _BDII_SLAPD.format(core=slapd.core_schema, folder=folder)
        for suffix in ("o=grid", "o=infosys"):
            (folder / suffix).mkdir(parents=True)
            conf += _BDII_DATABASE.format(suffix=suffix, folder=folder)
        (folder / "farm.schema").write_text(as_slapd_conf())
        (folder / "slapd.conf").write_text(conf)
        self._url = f"ldap://127.0.0.1:{port}"
        command = [slapd.program, "-d", "0", "-f", folder / "slapd.conf", "-h", self._url]
        self._slapd = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_for(lambda: not ldap_tool("ldapwhoami", "-xH", self._url, expect=None).returncode)
        server = SimpleNamespace(url=self._url, port=port, conf=folder / "slapd.conf")
        self._daemon = Bdii(folder / "daemon", server)
        self._log, self._cycles = folder / "daemon/log", 0
        return self

    def __exit__(self, *_):
        self._daemon.stop()
        self._slapd.terminate()
        self._slapd.wait()

    def seconds_to_publish(self, ldif):
        draft = self._folder / "daemon/draft"
        draft.write_text(ldif)
        self._cycles += 1
        began = time.perf_counter()
        draft.rename(draft.with_name("next"))
        while not self._log.exists() or self._log.read_text().count("Sleeping") < self._cycles:
            assert time.perf_counter() - began < 900, "bdii-update does not finish"
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        held = ldap_tool(
            "ldapsearch", "-xLLLH", self._url, "-b", "o=grid", "(objectClass=farmJob)", "1.1"
        )
        assert held.stdout.count("dn: ") == ldif.count("objectClass: farmJob\n")
        return seconds


def ceinfo_command(folder):
    """Set up ARC's information provider, and return what runs it. It publishes no job entries."""
    for name in ("accepting", "processing", "finished", "restarting"):
        (folder / "control" / name).mkdir(parents=True)
    for name in ("session", "run", "certs", "bdii"):
        (folder / name).mkdir()
    user = pwd.getpwuid(os.getuid()).pw_name
    (folder / "arc.conf").write_text(_ARC_CONF.format(folder=folder, user=user))
    # It takes the owner of its output from the owner of this file.
    (folder / "bdii/bdii-update.pid").write_text(str(os.getpid()))
    parser = ["/usr/lib/arc/arcconfig-parser", "-c", folder / "arc.conf", "--save"]
    subprocess.run([*parser, "-r", folder / "run.conf"], check=True, capture_output=True)
    return ("/usr/share/arc/CEinfo.pl", "--config", folder / "run.conf")
