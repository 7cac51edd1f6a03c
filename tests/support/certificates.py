"""A throwaway certificate authority, made with the openssl command."""

import subprocess
from pathlib import Path
from typing import NamedTuple

_CONFIG = """\
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = any
preserve = yes
unique_subject = no
copy_extensions = copy
[any]
domainComponent = optional
organizationName = optional
commonName = optional
"""
_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


class Certificate(NamedTuple):
    cert_file: Path
    key_file: Path


class Authority:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = self.folder / "ca.pem"
        (self.folder / "ca.conf").write_text(_CONFIG)
        (self.folder / "index.txt").touch()
        self._issued = 0
        files = ["-keyout", "ca.key", "-out", "ca.pem"]
        self._openssl("req", "-x509", *_NEW_KEY, *files, "-subj", "/CN=Test CA", "-days", "30")

    def issue(self, subject="/CN=server", names="IP:127.0.0.1", expired=False):
        self._issued += 1
        issued = Certificate(*(self.folder / f"{self._issued}.{end}" for end in ("pem", "key")))
        request = ["-subj", subject, "-addext", f"subjectAltName={names}", "-out", "request"]
        self._openssl("req", "-new", *_NEW_KEY, "-keyout", issued.key_file, *request)
        dates = ["-startdate", "20010101000000Z"]
        dates += ["-enddate", "20020101000000Z"] if expired else ["-days", "30"]
        signer = ["-config", "ca.conf", "-cert", "ca.pem", "-keyfile", "ca.key"]
        files = ["-in", "request", "-out", issued.cert_file]
        self._openssl("ca", "-batch", "-notext", *signer, *dates, *files)
        return issued

    def bind_as(self, subject, url, issuer=None):
        """The arguments that make an OpenLDAP client bind with a new certificate."""
        pair = (issuer or self).issue(subject)
        files = {"cacert": self.ca_file, "cert": pair.cert_file, "key": pair.key_file}
        options = [word for key, file in files.items() for word in ("-o", f"tls_{key}={file}")]
        return ("-H", url, "-ZZ", "-Q", "-Y", "EXTERNAL", *options)

    def _openssl(self, *arguments):
        done = subprocess.run(["openssl", *arguments], cwd=self.folder, capture_output=True)
        assert done.returncode == 0, done.stderr
