import json
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.gateway_helper.descriptions import _CUES, CUT, WITHHELD, Policy
from gisfarm.grid.descriptions import publishable

AWKWARD = [*"\"'()[]{};,=\\^#<>&$ \n/é", "(*", "*)", "/*", "]]>", "</Environment>", "Env="]
AWKWARD += ["(environment=", "\nA = "]
pieces = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join)
secrets = st.tuples(pieces, pieces, pieces).map(lambda around: "s3cret".join(around))


def without_secrets(text):
    return publishable(Policy(), text) or ""


def rsl(text, quote='"'):
    return quote + text.replace(quote, quote * 2) + quote


def ad(text):
    return json.dumps(text, ensure_ascii=False)


def adl(name, value):
    variable = f"<a:Environment><a:Name>VAR</a:Name><a:Value>{value}</a:Value></a:Environment>"
    return f"<a:Job><a:Name>{escape(name)}</a:Name>{variable}<a:Path>/bin/fit</a:Path></a:Job>"


LANGUAGES = {
    "xrsl": lambda n, s: f'&(jobname={rsl(n)})(Environment=("VAR" {rsl(s)})(B 1))(x="/bin/fit")',
    "rsl": lambda n, s: f'&("n" = {rsl(n)} )("environment" = (VAR {rsl(s, chr(39))} ))(x=/bin/fit)',
    "substitution": lambda n, s: f"&(n={rsl(n)})(rsl_substitution=(VAR {rsl(s)}))(x=/bin/fit)",
    "adl": lambda n, s: adl(n, escape(s)),
    "cdata": lambda n, s: adl(n, f"<![CDATA[{s.replace(']]>', ']]]]><![CDATA[>')}]]>"),
    "jsdl": lambda n, s: f'<j><Environment name="VAR">{escape(s)}</Environment>/bin/fit</j>',
    "jdl": lambda n, s: f'[ N = {ad(n)}; environment = {{\n{ad(f"VAR={s}")}}}; X = "/bin/fit"; ]',
    "classad": lambda n, s: f'N = {ad(n)}\nEnv = {ad(f"VAR={s}")}\nCmd = "/bin/fit"\n',
    "expression": lambda n, s: (
        f'[N={ad(n)}; orig_Environment = strcat("A=",\n{ad(s)}); X="/bin/fit"]'
    ),
}
every_language = pytest.mark.parametrize("language", LANGUAGES)


@pytest.mark.parametrize("pattern", _CUES, ids=["secret", "environment"])
@given(data=st.data())
def test_no_search_that_could_find_something_is_skipped(pattern, data):
    text = data.draw(st.from_regex(pattern, alphabet=st.characters(codec="ascii")))
    assert any(word in text.lower() for word in _CUES[pattern])


def test_letter_that_only_folds_to_ascii_hides_no_secret():
    assert "s3c" not in without_secrets("\u017fecret=s3c")


@every_language
@given(name=pieces, secret=secrets, size=st.integers(1, 300))
def test_no_value_is_published_wherever_the_text_is_cut(language, name, secret, size):
    text = LANGUAGES[language](name, secret)
    for published in (Policy().apply(text), without_secrets(text), without_secrets(text[:size])):
        assert "s3c" not in published
    assert "s3c" not in Policy(size).apply(text) + publishable(Policy(size), text)


@every_language
@given(secret=secrets.filter(lambda text: "env" not in text.lower()))
def test_the_rest_stays(language, secret):
    published = without_secrets(LANGUAGES[language]("job", secret))
    assert "/bin/fit" in published
    assert WITHHELD in published
    assert "VAR" in published or language in ("classad", "expression")


@given(secret=secrets)
def test_description_within_a_description(secret):
    inner = LANGUAGES["xrsl"]("job", secret)
    for outer in (f"&(clientxrsl={rsl(inner)})", f"[Rsl = {ad(inner)}]"):
        assert "s3c" not in without_secrets(outer)


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ('"ftp://ann:pa/ss@se.org/f"', '"ftp://[withheld]@se.org/f"'),
        ("https://token@se.org:8443/f x", "https://[withheld]@se.org:8443/f x"),
        ("<U>https://se/f?Signature=x&amp;b=1</U>", "<U>https://se/f?[withheld]</U>"),
        ("root://se;authtoken=x/f", "root://se;authtoken=[withheld]"),
        ("a://h/f,b://u:p@h/f", "a://h/f,b://[withheld]@h/f"),
        ("environment = A=b;C=d\nqueue", "environment = [withheld]\nqueue"),
        ("export A=b\nrun", "export A=[withheld]\nrun"),
        ("--bearer eyJhbGciOiJSUzI1.eyJzdWI.c2ln x", "--bearer [withheld] x"),
        ('(arguments="--token" "x" "in")', '(arguments="--token" "[withheld]" "in")'),
        (
            '(arguments="--use-token")(environment=(TOKEN x))',
            '(arguments="--use-token")(environment=(TOKEN [withheld]))',
        ),
        ("<A>https://se/a b</A><RuntimeEnvironment><Name>X</Name></RuntimeEnvironment>", None),
        ('(runtimeenvironment="APPS/X")(f="gsiftp://se:2811/a@b")', None),
        ('Requirements = Member("X", other.SoftwareRunTimeEnvironment) && Env == 1;', None),
    ],
)
def test_credentials(text, published):
    assert without_secrets(text) == (published or text)


@pytest.mark.parametrize(
    "text",
    [
        '&(environment (* a * b *) = ("A" "s3cret"))',
        '[ Environment // mine\n = {"A=s3cret"}; ]',
        '[ Environment # mine\n = {"A=s3cret"}; ]',
        '[ ExecutionEnvironment = {"A=s3cret"}; ]',
        '[ MyProxyPassword = "s3cret"; ]',
        "environment = A=x \\\r\n B=s3cret\r\nqueue",
        "environment @=end\n A=s3cret\n@end\nqueue",
        "environment:\n  - A=x\n  B=s3cret\n",
        "&lt;Environment&gt;&lt;Value&gt;s3cret&lt;/Value&gt;",
        "#SBATCH --export=PATH,A=s3cret",
        '#SBATCH --export="A=s3cret"',
        "#PBS -v A=s3cret",
        'export A="x\ns3cret"',
        '&(executable="/usr/bin/env")(arguments="API_KEY=s3cret" "run")',
        '&(arguments="--password=a s3cret")',
        "<a:Argument>--token</a:Argument>\n  <a:Argument>s3cret</a:Argument>",
        "<UsernameToken><Password>s3cret</Password></UsernameToken>",
        '&(inputfiles=(a "https://ann:a s3cret@se/f"))',
        '&(inputfiles=(a "https://ann:""s3cret@se/f"))',
        '&(inputfiles=(a "https://se/my file?x=s3cret"))',
        "<URI>root://se//f?authz=Bearer s3cret</URI>",
        '"https://se/f;jsessionid=s3cret"',
        '&(arguments="https%3A%2F%2Fann%3As3cret%40se")',
    ],
)
def test_secrets_as_people_write_them(text):
    assert "s3c" not in Policy().apply(text) + without_secrets(text)


@given(text=st.text(min_size=1).filter(str.strip), size=st.integers(len(CUT), 40))
def test_a_cut_is_marked(text, size):
    published = Policy(size, keeps_secrets=True).apply(text)
    assert len(published.encode()) <= size
    assert published == text or (published.endswith(CUT) and text.startswith(published[:-5]))


def test_half_a_url_shows_no_password():
    for length in range(1380, 1424):
        text = f'Env = "{"x" * length}";\nIn = "ftp://ann:s3cret@se/f"'
        assert "s3c" not in Policy(100).apply(text)


@pytest.mark.parametrize(
    "piece",
    [
        "(env=",
        "env=",
        "<env>",
        "://",
        "<env <",
        "(*env",
        "env={'",
        "a",
        "env(*",
        "--token ",
        '"a://',
    ],
)
def test_a_flood_is_cut(piece):
    assert Policy().apply(piece * 200_000).endswith(CUT)
