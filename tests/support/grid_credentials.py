"""A grid's certificates, proxies and tokens, from a throwaway authority."""

import base64
import http.server
import json
import os
import ssl
import subprocess
import threading
import time
import uuid

BASE = "/DC=org/DC=example"
HOST_SUBJECT = f"{BASE}/CN=localhost"
SUBJECTS = {
    "ann": f"{BASE}/CN=Ann Lee",
    "jose": f"{BASE}/O=Grid, Inc./CN=José Ruiz",
    "bob": f"{BASE}/CN=Bob Plain",
}
_CA_SUBJECT = f"{BASE}/CN=Lab CA"


class GridAuthority:
    """NAME.pem and NAME.key in `folder`, for `host` and each of SUBJECTS."""

    def __init__(self, folder):
        self.folder, self.certs, self.vomsdir = folder, folder / "certs", folder / "vomsdir"
        self.certs.mkdir(parents=True)
        self.vomsdir.mkdir()
        new = ("req", "-utf8", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 30)
        usage = ("-addext", "keyUsage=critical,keyCertSign,cRLSign")
        self.openssl(*new, "-subj", _CA_SUBJECT, *usage, "-keyout", "ca.key", "-out", "ca.pem")
        name = self.openssl("x509", "-noout", "-hash", "-in", "ca.pem").decode().strip()
        (self.certs / f"{name}.0").write_bytes((folder / "ca.pem").read_bytes())
        (self.certs / f"{name}.signing_policy").write_text(
            f"access_id_CA X509 '{_CA_SUBJECT}'\npos_rights globus CA:sign\n"
            f"cond_subjects globus '\"{BASE}/*\"'\n"
        )
        for name, subject in {"host": HOST_SUBJECT, **SUBJECTS}.items():
            self.openssl(
                *(*new, "-subj", subject, "-CA", "ca.pem", "-CAkey", "ca.key"),
                *("-addext", "basicConstraints=critical,CA:FALSE"),
                *("-addext", "keyUsage=critical,digitalSignature,keyEncipherment"),
                *(("-addext", "subjectAltName=DNS:localhost") if name == "host" else ()),
                *("-keyout", f"{name}.key", "-out", f"{name}.pem"),
            )

    def proxy(self, user, *fqans):
        """An RFC proxy. voms-proxy-fake signs the attributes itself, so no VOMS server runs."""
        voms = []
        if fqans:
            vo = fqans[0].split("/")[1]
            (self.vomsdir / vo).mkdir(exist_ok=True)
            (self.vomsdir / vo / "localhost.lsc").write_text(f"{HOST_SUBJECT}\n{_CA_SUBJECT}\n")
            voms = ["-voms", vo, "-uri", "localhost:15000"]
            voms += ["-hostcert", "host.pem", "-hostkey", "host.key"]
            voms += [word for fqan in fqans for word in ("-fqan", fqan)]
        self._run(
            *("voms-proxy-fake", "-q", "-rfc", "-bits", 2048, "-hours", 24, "-certdir", self.certs),
            *("-cert", f"{user}.pem", "-key", f"{user}.key", "-out", f"{user}.proxy", *voms),
        )
        return self.folder / f"{user}.proxy"

    def openssl(self, *arguments, input=b""):
        return self._run("openssl", *arguments, input=input)

    def _run(self, *argv, input=b""):
        own = {"RANDFILE": str(self.folder / "seed"), "X509_VOMS_DIR": str(self.vomsdir)}
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.folder,
            env={**os.environ, **own},
            input=input,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


class TokenIssuer:
    """Signs WLCG tokens, and serves its key on loopback as OpenID Connect prescribes."""

    def __init__(self, authority):
        self._authority = authority
        documents = {}

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.dumps(documents[self.path.rpartition("/")[2]]).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(authority.folder / "host.pem", authority.folder / "host.key")
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://localhost:{self._server.server_port}/"
        modulus = authority.openssl("rsa", "-in", "host.key", "-noout", "-modulus").split(b"=")[1]
        key = {"kty": "RSA", "kid": "1", "e": "AQAB", "n": _base64(bytes.fromhex(modulus.decode()))}
        documents["jwks"] = {"keys": [key]}
        documents["openid-configuration"] = {"issuer": self.url, "jwks_uri": f"{self.url}jwks"}
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def token(self, subject, groups):
        now = int(time.time())
        claims = {
            "iss": self.url,
            "sub": subject,
            "aud": "https://wlcg.cern.ch/jwt/v1/any",
            "iat": now,
            "nbf": now - 60,
            "exp": now + 3600,
            "jti": str(uuid.uuid4()),
            "scope": "compute.create compute.read compute.modify compute.cancel",
            "wlcg.ver": "1.0",
            "wlcg.groups": groups,
        }
        parts = ({"alg": "RS256", "kid": "1"}, claims)
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        sign = ("dgst", "-sha256", "-sign", "host.key")
        return f"{signed}.{_base64(self._authority.openssl(*sign, input=signed.encode()))}"

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
