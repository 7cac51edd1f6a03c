"""Jobs through real gateways, published by a user with no rights. Each gateway starts once."""

import json
import subprocess

from gisfarm.ldif import parse_ldif
from tests.support.arc import TOKEN_SUBJECT
from tests.support.command import gisfarm, wait_for
from tests.support.grid_credentials import SUBJECTS

ESCAPED_JOSE = SUBJECTS["jose"].replace("é", r"\xC3\xA9")


def identities(output):
    return {row["grid_job_id"]: (row["grid_user"], row["vo"]) for row in json.loads(output.stdout)}


def listed(publisher, *filters):
    return identities(publisher.gisfarm("jobs", "--json", *filters))


def recorded(publisher):
    return publisher.gisfarm("history", "export", "--format", "json")


def published_text(publisher):
    """The descriptions, as a program gets them."""
    entries = parse_ldif(publisher.gisfarm("ldif").stdout)
    return "".join(text for one in entries for text in one.attributes.get("farmJDL", ()))


def test_arc(arc, publisher, configure):
    vos = f"vos: {{atlas: , dune: {{issuers: '{arc.issuer.url}'}}}}"
    (mapfile := publisher.folder / "grid-mapfile").write_text(f'"{ESCAPED_JOSE}" games\n')
    grid = f"{vos}, mapfile: {mapfile}, gateways: [{{type: arc, path: {arc.control}}}]"
    publisher.configure(grid)
    publisher.start_directory()
    assert "gisfarm-gateways --for" in publisher.gisfarm("doctor", expect=None).stdout
    publisher.gisfarm("publish")

    usual = '(queue="short")(walltime="30")'
    brief = arc.submit("ann", f'&(executable="/bin/true"){usual}')
    sleep = f'&(executable="/bin/sleep")(arguments="900"){usual}(environment=("PASS" "s3cret"))'
    ids = {user: arc.submit(user, sleep) for user in ("ann", "jose", "bob", "token")}
    local_ids = [arc.local_id(one) for one in ids.values()]
    arc.wait_until_finished(brief)
    expected = {
        ids["ann"]: (SUBJECTS["ann"], "atlas"),
        ids["jose"]: (SUBJECTS["jose"], "vo.example.org"),
        ids["bob"]: (SUBJECTS["bob"], None),
        ids["token"]: (f"{arc.issuer.url}/{TOKEN_SUBJECT}", "dune"),
    }
    assert "gisfarm-gateways --for" in publisher.gisfarm("publish", expect=3).stderr

    subprocess.run(publisher.helper(f"arc:{arc.control}"), check=True)
    publisher.gisfarm("publish")
    assert f"{arc.control} can be read" in publisher.gisfarm("doctor", expect=None).stdout
    assert listed(publisher) == expected
    assert list(listed(publisher, "--id", ids["bob"])) == [ids["bob"]]
    assert list(listed(publisher, "--vo", "dune")) == [ids["token"]]
    assert list(listed(publisher, "--user", ESCAPED_JOSE)) == [ids["jose"]]
    assert "short" in publisher.gisfarm("match", "--subject", ESCAPED_JOSE).stdout
    publisher.gisfarm("match", "--subject", SUBJECTS["bob"], expect=1)
    text = published_text(publisher)
    assert (text.count("PASS"), "s3cret" in text) == (4, False)
    handed_over = b"".join(path.read_bytes() for path in publisher.handover.iterdir())
    assert not [word for word in (b"s3cret", b"PRIVATE KEY") if word in handed_over]
    assert identities(recorded(publisher)) == {brief: (SUBJECTS["ann"], "atlas")}
    assert json.loads(recorded(publisher).stdout)[0]["fqan"] == "/atlas/Role=production"

    # Root needs no helper.
    configure(f"grid: {{{grid}}}")
    assert f"farmGridJobID: {ids['token']}" in gisfarm("ldif").stdout.replace("\n ", "")

    arc.slurm.run("scancel", *local_ids)
    wait_for(lambda: not arc.slurm.job_ids())
    publisher.gisfarm("publish")
    assert identities(recorded(publisher)) == {**expected, brief: (SUBJECTS["ann"], "atlas")}
    summary = json.loads(publisher.gisfarm("history", "summary", "--by", "vo", "--json").stdout)
    counts = {"atlas": 2, "dune": 1, "vo.example.org": 1, None: 1}
    assert {row["vo"]: row["jobs"] for row in summary} == counts


def test_gram(gram, publisher):
    vos = "vos: {atlas: {users: nobody}, cms: {users: games}}"
    publisher.configure(f"{vos}, gateways: [{{type: gram, path: {gram.state}}}]")
    publisher.start_directory()
    helper = subprocess.Popen(publisher.helper(f"gram:{gram.state}", "--watch", 300))
    try:
        wait_for(lambda: list(publisher.handover.glob("*")))
        brief = gram.submit("ann", "&(executable=/bin/true)")
        (state_file,) = gram.state.glob("*/*/slurm/job.*[0-9]")
        sleep = (
            '&(executable=/bin/sleep)(arguments=900)(environment=(PASS "s3cret\nline"))(count=1)'
        )
        ids = {user: gram.submit(user, sleep) for user in ("bob", "jose")}
        wait_for(lambda: not state_file.exists())
    finally:
        helper.terminate()
        helper.wait()
    subprocess.run(publisher.helper(f"gram:{gram.state}"), check=True)

    publisher.gisfarm("publish")
    # Ann and Bob share an account, and all that GRAM writes of their subjects.
    expected = {ids["bob"]: (SUBJECTS["bob"], "atlas"), ids["jose"]: (SUBJECTS["jose"], "cms")}
    assert listed(publisher) == expected
    assert identities(recorded(publisher)) == {brief: (SUBJECTS["ann"], "atlas")}
    assert published_text(publisher).count('("PASS" "[withheld]" ) )("count" = "1" )') == 2
    (file,) = publisher.handover.glob("*.sqlite3")
    key = next(gram.state.glob("*/*/*.cred")).read_text().partition("PRIVATE KEY-----\n")[2][:60]
    assert key.encode() not in file.read_bytes()
