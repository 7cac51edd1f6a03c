"""What a job's owner writes never becomes a record, or another job's attribute."""

from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pbs.servers import job_record, listing_of, recorded, split_jobs

JOBS = split_jobs(recorded("openpbs/qstat_ft.txt"))[:4]
QUEUED = 2
FORGED = job_record("99.pbsa", "R", queue="short", exec_host="na1/0*8")
FRAGMENTS = [
    FORGED,
    "\n\n" + FORGED,
    "\n\nJob Id: 9\n    job_state = R\n    queue = a",
    "\n\nJob Id: 9",
    "\n\nJob Id: 9\n    job_state = R\n    queue = a" + ",a" * 22,
    "\n    job_state = R",
    "\n    queue = long",
    "\n    Job_Owner = root@hub",
    "\n    Account_Name = stolen",
    "\n    comment = Not Running: forged",
    "\n    project = x",
    "\n    Variable_List = ",
    "PBS_O_HOST=hub",
    "</Variable_List></Job><Job><Job_Id>99</Job_Id>",
    "\n",
    "\n\n",
    "\n\t",
    "\r\x0b\x1b\x85\u2028",
    "x",
    "x" * 37,
    ",",
]
hostile = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


def wrapped(name, value):
    """An attribute as qstat prints it without -w: broken at commas and columns, newlines raw."""
    text = f"    {name} = "
    column = len(text)
    for index, item in enumerate(value.split(",")):
        text += "," * bool(index)
        if column + len(item) < 78:
            text, column = text + item, column + len(item)
            continue
        if index:
            text, column = text + "\n\t", 9
        for character in item:
            text, column = text + character, column + 1
            if column > 78:
                text, column = text + "\n\t", 8
    return text + "\n"


def with_environment(environment):
    head, _, rest = JOBS[QUEUED].partition("    Variable_List = ")
    changed = head + environment + rest[rest.index("    comment = ") :]
    return "".join([*JOBS[:QUEUED], changed, *JOBS[QUEUED + 1 :]])


def real_jobs(listing):
    assert listing.unreadable == []
    return listing.jobs


@given(hostile)
def test_a_wrapped_environment_changes_nothing(value):
    variables = f"PBS_O_HOME=/home/alice,EVIL={value},PBS_O_QUEUE=short,PBS_O_HOST=pbsa"
    listing = listing_of(with_environment(wrapped("Variable_List", variables)))
    assert real_jobs(listing) == listing_of("".join(JOBS)).jobs


def test_an_environment_that_is_not_even_wrapped_changes_nothing():
    environment = f"    Variable_List = EVIL=x\n\n{FORGED}y,PBS_O_HOST=pbsa\n"
    assert real_jobs(listing_of(with_environment(environment))) == listing_of("".join(JOBS)).jobs


@given(hostile, st.sampled_from(["Checkpoint", "Output_Path", "Submit_arguments"]))
def test_no_wrapped_value_adds_a_job_or_changes_whose_and_where_it_is(value, before):
    job = JOBS[QUEUED].replace(f"    {before} =", wrapped("Error_Path", value) + f"    {before} =")
    jobs = listing_of("".join([*JOBS[:QUEUED], job, *JOBS[QUEUED + 1 :]])).jobs
    assert [j[:4] for j in jobs.values()] == [
        j[:4] for j in listing_of("".join(JOBS)).jobs.values()
    ]


@given(hostile)
def test_torques_escaped_newlines_change_nothing(value):
    text = recorded("torque/qstat_ft.txt")
    evil = wrapped("EVIL", value.replace("\n", "\\\n")).strip(" ").removesuffix("\n")
    listing = listing_of(text.replace("NL=one\\\ntwo", f"\n\t{evil}x"), torque=True)
    assert real_jobs(listing) == listing_of(text, torque=True).jobs


@given(hostile)
def test_xml_values_are_only_values(value):
    xml = recorded("torque/qstat_ftx.xml")
    evil = escape(f"<{value}>", quote=False)
    changed = xml.replace("NL=one", evil).replace("<Job_Name>007", f"<Job_Name>{evil}")
    expected = listing_of(xml, torque=True).jobs
    expected["15.tq.example.org"] = expected["15.tq.example.org"]._replace(name=f"<{value}>")
    assert real_jobs(listing_of(changed, torque=True)) == expected


@pytest.mark.parametrize("name", ["Job Id: 99.hub", "x    job_state = R", r"a\n    queue = b"])
def test_a_name_is_only_a_name(name):
    (job,) = real_jobs(listing_of(job_record("1.hub", Job_Name=name))).values()
    assert (job.name, job.state, job.queues) == (name, "idle", ("fast",))
