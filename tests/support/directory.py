"""Real directories: the private one, and a site's own server. Both work outside pytest too."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from gisfarm.directory.installation import environment_for, find_program, find_slapd
from gisfarm.directory.instance import Instance
from gisfarm.ldif import format_entry, parse_ldif
from gisfarm.slapd.server import terminate
from tests.support.certificates import Authority
from tests.support.command import free_port, gisfarm, wait_for

AS_LOCAL_USER = ("-Q", "-Y", "EXTERNAL")


def ldap_tool(name, *arguments, input="", expect=0):
    """Run one of OpenLDAP's own clients, and check its exit code (None: any)."""
    program = find_program(name)
    assert program, f"{name} is not installed"
    done = subprocess.run(
        [program, *map(str, arguments)],
        env=environment_for(program),
        input=input,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert expect in (None, done.returncode), f"{name}: exit {done.returncode}: {done.stderr}"
    return done


class _Server:
    """Has `url`, and `admin`: the arguments that make a tool connect with every right."""

    def search(self, filter="(objectClass=*)", *attributes, base="o=grid", anonymous=False, by=()):
        """Entries (gisfarm.ldif.Entry) by the stock ldapsearch; none if the base is missing.

        `by` gives the arguments of another way in.
        """
        way_in = by or (("-x", "-H", self.url) if anonymous else self.admin)
        done = ldap_tool(
            "ldapsearch", *way_in, "-LLL", "-b", base, filter, *attributes, expect=None
        )
        assert done.returncode in (0, 32), done.stderr
        return list(parse_ldif(done.stdout))

    def one(self, filter, *attributes, **options):
        """The attributes of the one entry that matches."""
        (entry,) = self.search(filter, *attributes, **options)
        return entry.attributes

    def modify(self, ldif):
        """Apply LDIF as the admin. A record with no changetype is added."""
        ldap_tool("ldapmodify", *self.admin, "-a", input=ldif)

    def add(self, entries):
        self.modify("".join(map(format_entry, entries)))

    def delete_tree(self, dn):
        ldap_tool("ldapdelete", *self.admin, "-r", dn)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class PrivateDirectory(_Server):
    """What `gisfarm directory start` runs. `config` is YAML text; by default $GISFARM_CONFIG holds.

    Commands reach it with `directory.gisfarm(...)`, or with `env=directory.env`.
    """

    def __init__(self, state_dir, config=None):
        self.state_dir = Path(state_dir)
        self.port = free_port()
        self.url = f"ldap://127.0.0.1:{self.port}"
        self.env = {"GISFARM_STATE_DIR": str(self.state_dir)}
        self._instance = Instance(self.state_dir)
        if config is not None:
            self.configure(config)

    def configure(self, text):
        file = self.state_dir.with_name(f"{self.state_dir.name}.yaml")
        file.write_text(text, encoding="utf-8")
        self.env["GISFARM_CONFIG"] = str(file)

    def gisfarm(self, *arguments, env=None, **options):
        return gisfarm(*arguments, env={**self.env, **(env or {})}, **options)

    @property
    def pid(self):
        return self._instance.pid()

    @property
    def admin(self):
        return (*AS_LOCAL_USER, "-H", self._instance.socket_url(self.pid))

    @property
    def follower(self):
        """The process that fills an index, or None."""
        children = psutil.Process(self.pid).children(recursive=True)
        with contextlib.suppress(psutil.Error):
            return next((one for one in children if one.cmdline()[1:2] == ["-m"]), None)

    def own_bytes(self):
        """The memory of slapd and its follower, less the files that they map."""
        processes = filter(None, (psutil.Process(self.pid), self.follower))
        return sum((used := one.memory_info()).rss - used.shared for one in processes)

    def start(self, *options, env=None):
        self.gisfarm("directory", "start", "--port", self.port, *options, env=env)
        return self

    def stop(self):
        if pid := self.pid:
            terminate(self._instance, pid)

    def wipe(self):
        """Stop it and remove all that it stored. The rest of the state folder stays."""
        self.stop()
        shutil.rmtree(self._instance.folder)


class SiteServer(_Server):
    """A site's own slapd, set up with what `gisfarm directory config` prints.

    It listens at `url` (with StartTLS), `ldaps_url` and `ldapi_url`. `ldap_settings(way)` gives
    the YAML that publishes to it. `config` is more YAML for `directory config`, and `edit` may
    change what that prints. `certificate` holds arguments for `Authority.issue`, and `modules`
    are those that the server has loaded before.
    """

    BIND_DN = "cn=publisher,o=grid"
    PASSWORD = "a sécret with $paces "
    WAYS = ("ldap", "ldaps", "start_tls", "ldapi", "certificate")

    def __init__(
        self,
        folder,
        *,
        max_size="1GB",
        form="slapd.conf",
        config="",
        edit=None,
        certificate=None,
        modules=(),
    ):
        self.folder = Path(folder)
        self.authority = Authority(self.folder / "ca")
        self.ca_file = self.authority.ca_file
        self.certificate = self.authority.issue(**(certificate or {}))
        self.password_file = self.folder / "publisher.password"
        self.password_file.write_text(f"{self.PASSWORD}\n", encoding="utf-8")
        self.url = f"ldap://127.0.0.1:{free_port()}"
        self.ldaps_url = f"ldaps://127.0.0.1:{free_port()}"
        # A test's own folder may be too deep for a socket.
        self._socket = Path(tempfile.gettempdir(), f"gisfarm-{uuid.uuid4().hex[:12]}.ldapi")
        self.ldapi_url = f"ldapi://{quote(str(self._socket), safe='')}"
        self.admin = ("-x", "-H", self.url, "-D", self.BIND_DN, "-w", self.PASSWORD)
        self.form, self._modules = form, modules
        self.printed = (edit or str)(self._print_config(max_size, config))
        self._process = None

    def ldap_settings(self, way="ldap"):
        """The `ldap:` section for one of WAYS."""
        urls = {"ldaps": self.ldaps_url, "certificate": self.ldaps_url, "ldapi": self.ldapi_url}
        section = {"url": urls.get(way, self.url), "ca_file": self.ca_file}
        if way == "certificate":
            section.update(self.authority.issue("/O=grid/CN=publisher")._asdict())
        elif way != "ldapi":
            section.update(bind_dn=self.BIND_DN, password_file=self.password_file)
        return f"ldap: {json.dumps({**section, 'start_tls': way == 'start_tls'}, default=str)}\n"

    def start(self):
        for name in ("grid", "glue", "accounts", "slapd.d"):
            (self.folder / name).mkdir(exist_ok=True)
        is_new = not any((self.folder / "slapd.d").iterdir())
        (self.folder / "slapd.conf").write_text(self._slapd_conf(), encoding="utf-8")
        slapd = find_slapd()
        # A copy is free of AppArmor's profile.
        program = shutil.copy(slapd.program, self.folder / "slapd")
        files = ["-f", "slapd.conf"] if self.form == "slapd.conf" or is_new else []
        files += ["-F", "slapd.d"] if self.form == "cn=config" else []
        urls = f"{self.url} {self.ldaps_url} {self.ldapi_url}"
        with (self.folder / "slapd.log").open("w") as log:
            self._process = subprocess.Popen(
                [program, "-d", "none", *files, "-h", urls],
                cwd=self.folder,
                env=environment_for(slapd.program),
                stderr=log,
            )
        try:
            wait_for(self._listens)
            if self.form == "cn=config" and is_new:
                command = ("ldapadd", "-c", *AS_LOCAL_USER, "-H", self.ldapi_url)
                ldap_tool(*command, input=self.printed, expect=None if self._modules else 0)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()
        self._socket.unlink(missing_ok=True)

    def wipe(self):
        """Stop it and remove its entries."""
        self.stop()
        for name in ("grid", "glue"):
            shutil.rmtree(self.folder / name)

    def _print_config(self, max_size, config):
        file = self.folder / "for-config.yaml"
        sized = "" if "directory:" in config else f"directory: {{max_size: {max_size}}}\n"
        file.write_text(self.ldap_settings() + sized + config, encoding="utf-8")
        options = ["--format", self.form, "--data-dir", self.folder]
        return gisfarm("-c", file, "directory", "config", *options).stdout

    def _slapd_conf(self):
        """What the site had before: TLS, and its local user taken for the publisher."""
        own = (
            f'TLSCACertificateFile "{self.ca_file}"\nTLSVerifyClient try\n'
            f'TLSCertificateFile "{self.certificate.cert_file}"\n'
            f'TLSCertificateKeyFile "{self.certificate.key_file}"\n'
            f'authz-regexp ".*,cn=peercred,cn=external,cn=auth" "{self.BIND_DN}"\nloglevel 0\n'
        )
        own += "".join(f"moduleload {name}\n" for name in self._modules)
        if self.form == "slapd.conf":
            return own + self.printed
        core = f'include "{find_slapd().core_schema}"\n'
        return f'{core}{own}database config\nrootdn "{self.BIND_DN}"\n'

    def _listens(self):
        assert self._process.poll() is None, (self.folder / "slapd.log").read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0


@pytest.fixture
def directory(state_dir):
    """A running private directory in the test's own state folder, where commands find it."""
    with PrivateDirectory(state_dir) as running:
        yield running


@pytest.fixture
def directories(tmp_path):
    """`directories(name, config, *options)` starts one more private directory."""
    with contextlib.ExitStack() as stack:

        def start(name, config="", *options):
            another = PrivateDirectory(tmp_path / name, config)
            stack.callback(another.stop)
            return another.start(*options)

        yield start


@pytest.fixture
def site_server(tmp_path):
    """`site_server(**options)` starts a SiteServer."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            SiteServer(tempfile.mkdtemp(dir=tmp_path), **options)
        )
