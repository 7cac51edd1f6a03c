"""Sphinx's settings. Pages link to `each other <page.rst#section>`_, which works on a forge too."""

import re
import sys
from pathlib import Path

from docutils import nodes
from sphinx.util.logging import getLogger

sys.path.insert(0, str(Path(__file__).parents[1]))

from docs.reference import PAGES
from gisfarm import __version__

project = "gisfarm"
release = __version__
nitpicky = True
highlight_language = "none"
# Its colours leave the output of commands readable.
pygments_style = "xcode"
smartquotes = False
add_module_names = False
toc_object_entries = False
maximum_signature_line_length = 88
html_title = f"gisfarm {release}"
html_show_copyright = False
html_theme_options = {"page_width": "1150px", "body_max_width": "none", "font_size": "16px"}

_PLACEHOLDER = "Sphinx adds the rest of this page"


def add_reference(app, page, source):
    if page in PAGES:
        source[0] = source[0].partition(_PLACEHOLDER)[0] + "".join(PAGES[page]())


def resolve_links(app, tree, page):
    for link in tree.findall(nodes.reference):
        found = re.fullmatch(r"(?:docs/|\.\./)?([\w-]+)\.rst(#.+)?", link.get("refuri", ""))
        if not found:
            continue
        target, section = found[1].lower(), found[2] or ""
        if target not in app.env.found_docs or (
            section and section[1:] not in app.env.get_doctree(target).ids
        ):
            getLogger(__name__).warning("broken link: %s", link["refuri"], location=link)
        link["refuri"] = app.builder.get_relative_uri(page, target) + section


def leave_type_unlinked(app, env, node, text):
    """A signature also names types that are not in the API, such as Python's own."""
    parent = node.parent
    while parent is not None and parent.tagname != "desc_signature":
        parent = parent.parent
    return None if parent is None else text


def setup(app):
    app.connect("source-read", add_reference)
    app.connect("env-get-outdated", lambda *_: list(PAGES))
    app.connect("doctree-resolved", resolve_links)
    app.connect("missing-reference", leave_type_unlinked)
