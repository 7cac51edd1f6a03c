"""The routes. Each document is a page at /NAME and JSON at /api/NAME.

The headers and the check of the host keep other sites' pages from reading, framing or scripting it.
"""

from __future__ import annotations

import functools
import ipaddress
import json
import re
from collections.abc import Callable
from datetime import datetime

from flask import Flask, Response, render_template, request
from werkzeug.exceptions import HTTPException

from gisfarm import __version__, metrics
from gisfarm.attributes import LISTED_KINDS
from gisfarm.config.web import WebSettings
from gisfarm.errors import DirectoryError, GisfarmError
from gisfarm.web.documents import job, jobs, nodes, queues, reports, reservations, usage
from gisfarm.web.documents.rows import Document
from gisfarm.web.filters import prepare_templates
from gisfarm.web.query import ForbiddenError, Query, RequestError
from gisfarm.web.scrape import scrape
from gisfarm.web.sources import Sources

DOCUMENTS: dict[str, Callable[[Sources, Query], Document]] = {
    "queues": queues.overview,
    "queue": queues.one_queue,
    "jobs": jobs.unfinished_jobs,
    "job": job.one_job,
    "history": jobs.finished_jobs,
    "reports": reports.reported_jobs,
    "explorer": reports.explorer,
    "nodes": nodes.nodes,
    "usage": usage.usage,
    "changes": usage.changes,
    "reservations": reservations.reservations,
    **{name: functools.partial(queues.listed, kind) for name, kind in LISTED_KINDS.items()},
}
_TITLES = {400: "That request makes no sense", 403: "Not shown here", 404: "Not found"}

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(sources: Sources, *, is_on_loopback: bool = True) -> Flask:
    app = Flask(__name__, template_folder="pages")
    # Its redirects would name the address behind the proxy.
    app.url_map.merge_slashes = False
    prepare_templates(app.jinja_env, sources)

    def page(name: str) -> str | Response:
        if not request.environ["PATH_INFO"]:
            # Links are relative, so a prefix needs its slash.
            location = f"./{request.script_root.rpartition('/')[2]}/"
            return Response(status=308, headers={"Location": location})
        with sources.catalog.serving():
            document = DOCUMENTS[name](sources, Query(request.args))
            return render_template(
                "listed.html" if name in LISTED_KINDS else f"{name}.html",
                page=name,
                coming=reservations.coming_maintenance(sources, request.args.get("site")),
                **document,
            )

    def api(name: str) -> Response:
        with sources.catalog.serving():
            return _json(DOCUMENTS[name](sources, Query(request.args)))

    def prometheus() -> Response:
        with sources.catalog.serving():
            text = metrics.format_metrics(scrape(sources))
        return Response(text, content_type=metrics.CONTENT_TYPE)

    def index() -> Response:
        return _json({"version": __version__, "documents": list(DOCUMENTS)})

    for name in DOCUMENTS:
        app.add_url_rule(f"/{name}", name, functools.partial(page, name))
        app.add_url_rule(f"/api/{name}", f"api_{name}", functools.partial(api, name))
    app.add_url_rule("/", "home", functools.partial(page, "queues"), strict_slashes=False)
    app.add_url_rule("/api/", "api", index, strict_slashes=False)
    app.add_url_rule("/metrics", "metrics", prometheus)
    app.before_request(
        lambda: check_host(sources.settings.web, request.headers.get("Host"), is_on_loopback)
    )
    app.after_request(_with_headers)
    app.register_error_handler(GisfarmError, _failure)
    app.register_error_handler(HTTPException, _http_failure)
    return app


def _json(document: Document, status: int = 200) -> Response:
    def as_text(moment: datetime) -> str:
        return f"{moment:%Y-%m-%dT%H:%M:%SZ}"

    return Response(
        json.dumps(document, default=as_text) + "\n", status, mimetype="application/json"
    )


def _with_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _failure(error: GisfarmError) -> Response:
    if isinstance(error, ForeignHostError):
        # A page would name the site.
        return Response(f"{error}; {error.remedy}\n", error.status, mimetype="text/plain")
    if isinstance(error, RequestError):
        return _refusal(error.status, _TITLES[error.status], str(error), error.remedy)
    title = "The directory is down" if isinstance(error, DirectoryError) else "This cannot be read"
    return _refusal(503, title, str(error), error.remedy)


def _http_failure(error: HTTPException) -> Response:
    response = _refusal(error.code or 500, error.name.capitalize(), error.description or "", None)
    response.headers.extend((name, one) for name, one in error.get_headers() if name == "Allow")
    return response


def _refusal(status: int, title: str, message: str, remedy: str | None) -> Response:
    if request.path.startswith("/api/"):
        return _json({"error": message, "remedy": remedy}, status)
    text = render_template("error.html", status=status, title=title, error=message, remedy=remedy)
    return Response(text, status)


class ForeignHostError(ForbiddenError):
    """The request names a host that is not ours."""


def check_host(settings: WebSettings, header: str | None, is_on_loopback: bool) -> None:
    """Stop DNS rebinding, in which a page that the admin visits points its own name at us."""
    if header is None or not (is_on_loopback or settings.hosts):
        return
    host = re.sub(r":[0-9]*$", "", header.lower()).rstrip(".")
    if host not in ("localhost", *settings.hosts) and not _is_address(host):
        raise ForeignHostError(
            f"this dashboard is not served under the name {host[:255]}",
            remedy="use localhost, or add the name to web.hosts",
        )


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
