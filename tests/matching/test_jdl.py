import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.matching.formulas import FUNCTIONS
from gisfarm.matching.jdl import JdlError
from gisfarm.matching.request import DEFAULT_REQUIREMENT, Needs, read_request
from gisfarm.matching.vocabulary import FARM, TERMS

OFFER = {
    "farmQueueStatus": ["production"],
    "farmQueueName": ["short"],
    "farmContactString": ["ce.example.org:2119/jobmanager-slurm-short"],
    "farmJobManagerName": ["jobmanager-slurm"],
    "farmMaxWallClockTime": ["7259"],
    "farmFreeCPUs": ["4"],
    "farmIdleJobs": ["3"],
    "farmHeldJobs": ["2"],
    "farmArchitecture": ["x86_64"],
    "farmOperatingSystem": ["AlmaLinux 9.4", "Debian 12"],
    "farmApplicationEnvironment": ["ROOT-6.30"],
    "farmAuthorizedVO": ["atlas", "cms"],
    "farmValidUntil": ["20010909014640Z"],
}
PLAIN = 'CpuNumber = 4; Requirements = other.GlueCEName == "a#b//c/*d*/"; Rank = 7;'


def read(text, **needs):
    return read_request(text, Needs(**needs))


def clauses(text, **needs):
    return [clause.text for clause in read(text, **needs).clauses]


def failures(expression):
    request = read(f"Requirements = {expression};")
    return [found for clause in request.clauses if (found := clause.failure(OFFER))]


@pytest.mark.parametrize(
    "text",
    [
        f"[{PLAIN}]",
        f"[ {PLAIN[:-1]} ];",
        PLAIN[:-1],
        PLAIN.replace(";", ";;"),
        f"\x1b[1;32m{PLAIN}\x1b[0m",
        PLAIN.replace("; ", "; # it's a \"comment\n"),
        PLAIN.replace("; ", "; // Rank = 1;\n"),
        PLAIN.replace(" = ", " /* two\nlines */ = "),
        PLAIN.replace(" ", "\u00a0"),
        PLAIN.replace("Requirements", "REQUIREMENTS").replace("CpuNumber", "cpunumber"),
        PLAIN.replace("CpuNumber = 4", 'NodeNumber = "4"'),
        PLAIN.replace("CpuNumber = 4", "n = 2; CpuNumber = 2 * my.n"),
        f'InputSandbox = {{"a", "b",}}; Data = {{[x = root.y[0]; z = f(1)]}}; {PLAIN}',
        f'Arguments = "\\"hi\\" \\\\\\& more"; {PLAIN}',
    ],
)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_jdl_reads_the_same_however_it_is_written(tmp_path, text, encoding, line_end):
    (tmp_path / "job.jdl").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert clauses(tmp_path / "job.jdl") == [
        'other.GlueCEName == "a#b//c/*d*/"',
        DEFAULT_REQUIREMENT,
        "other.farmTotalCPUs >= 4",
    ]
    assert read(tmp_path / "job.jdl").rank.number({}) == 7


@pytest.mark.parametrize(
    "expression",
    [
        "other.GlueCEPolicyMaxWallClockTime == 120 && other.farmMaxWallClockTime == 7259",
        "other.GlueCEPolicyMaxCPUTime * 3000 > 1e12 && other.farmMaxMemoryMB > 1e9",
        "other.GlueCEStateWaitingJobs == 5",
        'OTHER.gluecestatestatus =?= "Production"',
        'target.farmQueueName == "SHORT" && farmFreeCPUs == 4.',
        'other.GlueCEInfoJobManager == "slurm"',
        'RegExp("slurm-short$", other.GlueCEUniqueID)',
        'regexpMember(strcat("^root", "-6"), other.farmApplicationEnvironment, "i")',
        'isError(regexp("^(a+)+$", "aaaaaaaaaaaaaaaaaaaa!"))',
        'Member("ROOT-6.30", other.GlueHostApplicationSoftwareRunTimeEnvironment)',
        'member(strcat("ROOT", "-6.30"), other.farmApplicationEnvironment)',
        '!Member("se", other.GlueCESEBindGroupSEUniqueID)',
        'Member("VO:cms", other.GlueCEAccessControlBaseRule)',
        'Member(other.GlueCEName, {"long", "short"})',
        'other.farmArchitecture == "x86_64" && Member("x86_64", other.farmArchitecture)',
        'other.GlueHostOperatingSystemName == "Debian"',
        'other.GlueHostOperatingSystemRelease == "9.4"',
        'size(other.farmAuthorizedVO) == 2 && other.farmAuthorizedVO[1] == "cms"',
        "other.farmValidUntil == 1000000000 && !other.farmRestricted",
        "other.farmTotalGPUs is undefined",
        "other.GlueHostBenchmarkSI00 > 1 || TRUE",
        "false && false || true",
        "false && true ? false : true",
        "(true || false) && (false || true)",
        "!" * 300 + "true",
        " || ".join(['other.GlueCEName == "x"'] * 150 + ["true"]),
    ],
    ids=lambda text: text[:60],
)
def test_true_of_the_queue(expression):
    assert failures(expression) == []


@pytest.mark.parametrize(
    ("expression", "found"),
    [
        ("other.GlueCEPolicyMaxWallClockTime >= 121", "GlueCEPolicyMaxWallClockTime is 120"),
        ("other.farmMaxCPUTime < 60", "farmMaxCPUTime is unlimited"),
        ("other.farmFreeGPUs > 0", "farmFreeGPUs is undefined"),
        ('Member("x", other.farmAuthorizedVO)', 'farmAuthorizedVO is {"atlas", "cms"}'),
        ("true && (true && other.farmFreeCPUs > 4)", "farmFreeCPUs is 4"),
        ("false", "it is never true"),
        ('"true"', "the result is neither true nor false: check the types"),
        ('substr("é", 1)', "the result is neither true nor false: check the types"),
        (
            'other.farmFreeCPUs > "2"',
            "farmFreeCPUs is 4, the result is neither true nor false: check the types",
        ),
    ],
)
def test_a_failure_tells_the_value(expression, found):
    assert failures(expression) == [found]


def test_a_jobs_own_attributes_are_put_in_and_split():
    text = "Requirements = big && n * 2 < 9; big = other.farmFreeCPUs > self.n && true; n = 1 + 1"
    assert clauses(text)[:3] == ["other.farmFreeCPUs > (1 + 1)", "true", "(1 + 1) * 2 < 9"]


def test_only_a_job_that_speaks_of_the_status_may_have_another():
    own = 'other.farmQueueStatus != "closed"'
    assert clauses(f"Requirements = {own}") == [
        own,
        'Member(other.GlueCEStateStatus, {"Production", "Queueing"})',
    ]
    assert clauses("Requirements = true") == ["true", DEFAULT_REQUIREMENT]


def test_what_is_given_beside_the_jdl_wins():
    text = 'CpuNumber = 4; GPUNumber = 1; VirtualOrganisation = "cms"'
    assert clauses(text, cpus=8, gpus=0)[1:] == ["other.farmTotalCPUs >= 8"]
    assert (read(text).vo, read(text, vo="/atlas/Role=pilot").vo) == ("cms", "atlas")


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("WholeNodes = true; HostNumber = 4; SMPGranularity = 8", 32),
        ("SMPGranularity = 64", 64),
        ("HostNumber = 2", 2),
        ("CpuNumber = 16; SMPGranularity = 8", 16),
    ],
)
def test_hosts_and_their_size_count_as_cpus(text, cpus):
    assert clauses(text)[1:] == [f"other.farmTotalCPUs >= {cpus}"]


@pytest.mark.parametrize("term", TERMS.values(), ids=list(TERMS))
def test_a_name_needs_only_the_attributes_that_are_read_for_it(term):
    offer = {**{name: ["1"] for name in FARM if name != "farmAuthorizedUser"}, **OFFER}
    assert term.values({name: offer[name] for name in term.sources}) == term.values(offer)


def test_a_random_rank_differs_between_like_queues():
    rank = read("Rank = random()").rank
    assert len({rank.number(OFFER) for _ in range(20)}) > 1


def test_what_is_passed_over_is_noted():
    text = "Rank = 1;\nRank = other.GlueHostBenchmarkSI00; Nodes = {[Rank = 2]}; RunNumber = 1"
    replaced, nodes, unpublished = read(text).notes
    assert replaced == "Rank on line 1 is replaced by the one on line 2"
    assert "collection" in nodes
    assert "GlueHostBenchmarkSI00" in unpublished


DOUBLING = "".join(f"a{n} = a{n + 1} + a{n + 1};" for n in range(40)) + "a40 = 1;"
CHAIN = "".join(f"a{n} = a{n + 1};" for n in range(2000))


@pytest.mark.parametrize(
    ("text", "complaint", "remedy"),
    [
        ("a = 1\n\nb = 2;", "line 1: expected ';' after the value of a, found 'b'", None),
        ("/* x\n*/ a = 1;\nRank = 1 +;", "line 3: expected a value, found ';'", None),
        ('a = 1;\nb = "x;\nc = "y";', "line 2: a string is not closed", None),
        ('a = 1;\nb = "x;', "line 2: a string is never closed", None),
        ("a = 1;\n/* x", "line 2: a comment is never closed", None),
        ("[\na = 1;\n\n", "line 2: expected an attribute's name or ']', found the end", None),
        ("[a = 1]\n[b = 1]", "line 2: expected nothing after", None),
        ("\nRank = (1 + 2;", "line 2: expected ')'", None),
        ("a = “x”;", "plain double quotes", None),
        ("a = \0", "unexpected character '\\x00'", None),
        ('Rank = "\\0"', "line 1: not a valid expression", None),
        ("Rank = 1e999", "too large", None),
        ("Requirements = other.farmFreeCPUs = 1", "found '='", "=="),
        ("Requirements = true &&\nother.GlueCEStateFreeCPU", "line 2", "GlueCEStateFreeCPUs?"),
        ("Rank = other.farmfreecups", "a queue has no attribute farmfreecups", "farmFreeCPUs?"),
        ("Rank = farmFreeCPU", "neither the job nor a queue", "other.farmFreeCPUs?"),
        ("Rank = othr.farmFreeCPUs", "start with 'other.'", None),
        ("Rank = other.farmFreeCPUs.x", "a record", None),
        ("Rank = [a = 1].a", "a record", None),
        ("\nRequirments = false", "line 2: Requirments is not", "Requirements?"),
        ('\nRank = !RegExp("*.org", other.CEId)', 'line 2: "*.org" is not a regular', ".*"),
        ('Rank = regexpMember("(", {})', "is not a regular expression", None),
        ("Rank = anyMatch(other.storage.CloseSEs, true)", "against storage (anyMatch)", None),
        ("Requirements = true AND false", "found 'AND'", "&&"),
        ("Rnak = 1", "Rnak is not", "Rank?"),
        ('Rank = Membr("a", {})', "the function Membr", "member?"),
        ('Rank = eval("1")', "the function eval is not available", None),
        ('Rank = userHome("nobody")', "the function userHome is not available", None),
        ("CpuNumber = -1", "must be a whole number", None),
        ("CpuNumber = 1.5", "must be a whole number", None),
        ("VirtualOrganisation = 5", "must be a string", None),
        ("VirtualOrganisation = atlas", "has an attribute atlas", "double quotes"),
        ("Rank = a; a = Rank", "defined by itself", None),
        (DOUBLING + "Rank = a0", "more than 10,000 tokens", None),
        ("Rank = " + "1 + " * 301 + "1", "more than 300 operators", "Member"),
        (CHAIN + "Rank = a0", "nested more than 50", None),
        ("a = " + "(" * 10**5, "nested more than 50", None),
        ("a = " + "[b=" * 10**4, "nested more than 50", None),
        ("a = " + "1?1:" * 10**4, "nested more than 50", None),
        (" " * 10**6, "larger than the limit", None),
        ("# nothing", "holds no attribute", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_line(text, complaint, remedy):
    with pytest.raises(JdlError) as caught:
        read(text)
    assert complaint in str(caught.value)
    assert remedy is None or remedy in caught.value.remedy


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_that_is_offered_exists(function):
    attempts = ["1", '"a"', "{1}", "1, 1", '"a", "a"', '"a", 0', '"a", {"a"}', "true, 1, 1"]
    attempts += [""] * (function == "time")
    results = [
        read(f"Rank = {function}({arguments})").rank.results({})[0]
        for arguments in [*attempts, '"<", {1}, 2']
    ]
    assert any(result is not classad2.Value.Error for result in results)


# classad2 takes only a plain value after `?:`.
OPERATORS = ["&&", "&&", "||", "==", "<", "+", "=?=", "?: true &&", "? true :", "|"]


@st.composite
def expressions(draw, depth=4):
    if depth == 0 or draw(st.integers(0, 3)) == 0:
        return draw(st.sampled_from(["true", "false", "undefined", "error", "0", "2", '"a"']))
    left, right = draw(expressions(depth - 1)), draw(expressions(depth - 1))
    form = draw(st.sampled_from(["{}", "({})", "!{}", "!({})"]))
    return form.format(f"{left} {draw(st.sampled_from(OPERATORS))} {right}")


@given(expressions())
def test_the_clauses_hold_just_when_classad2_finds_the_whole_true(expression):
    is_true = classad2.ExprTree(f"({expression}) && true").eval() is True
    assert (failures(expression) == []) == is_true


WORDS = """Rank Requirements CpuNumber a other my . = ; , ( ) [ ] { } ? : && - 1 "x" " is
    farmFreeCPUs member size # /* */""".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join) | st.text(max_size=20))
def test_any_text_is_read_or_refused(text):
    try:
        rank = read(f"Rank = {text}").rank.number(OFFER)
    except JdlError as error:
        assert ", line " in str(error)
    else:
        assert rank is None or isinstance(rank, (int, float))


@pytest.mark.parametrize(
    "expression",
    [
        '(ShortDeadlineJob =?= true) ? false : RegExp("short$", other.GlueCEUniqueID)',
        "isUndefined(Budget) && Colour is undefined && (Size ?: 4) == other.farmFreeCPUs",
        "Big =!= true || other.farmFreeCPUs >= SMPGranularity",
        "other.farmFreeCPUs == 4 || WholeNodes",
        "self.Big =!= true",
        "isUndefined(other.GLUE2ComputingShareMaxWallTime)",
        "other.GlueCEInfoGatekeeperPort == 2119",
        "isUndefined(other.GlueHostNetworkAdapterOutboundIP)",
    ],
)
def test_a_name_that_may_be_absent_is_undefined(expression):
    assert failures(expression) == []
    assert read(f"Requirements = {expression}").notes == []


def test_an_absent_name_that_is_not_itself_tested_gets_a_note():
    jdl = "Requirements = Big =?= true || other.GlueCEStateFreeCPU > 1"
    assert read(jdl).notes == [
        "other.GlueCEStateFreeCPU on line 1 is set nowhere, so it is undefined"
    ]
