"""Finds forged records and a lost end in the long listing."""

from __future__ import annotations

from collections import Counter

from gisfarm.model import Job
from gisfarm.providers.lsf import states
from gisfarm.providers.lsf.dates import Calendar
from gisfarm.providers.lsf.listing import Listing
from gisfarm.providers.lsf.long_jobs import Header, parse_record
from gisfarm.providers.lsf.roll import Roll, Row

# A job this new may have come after the listing: the roll shows minutes, and clocks differ.
_NEW_SECONDS = 180
# Without a roll only the queues' counters tell, and a busy farm moves between two commands.
_SHARE_OF_SLOTS_EXPECTED = 0.9


def verify(listing: Listing, roll: Roll | None, counted_slots: int, calendar: Calendar) -> bool:
    """Correct the listing by the roll, which was read after it. False if output was lost.

    `counted_slots` is the lesser of what the queues counted before and after the listing. Output
    is lost only if the counters and the roll both say so: counters move, and rows can be forged.
    """
    if roll is None:
        listing.unreadable += listing.ambiguous
        is_empty = not (listing.jobs or listing.finished)
        expected = _SHARE_OF_SLOTS_EXPECTED * counted_slots
        return is_empty or bool(listing.unreadable) or listing.slots >= expected

    _remove_quoted(listing, roll)
    last_id = next(reversed(listing.jobs), None)
    roll_ends_early = last_id is not None and _number(last_id) not in roll.lines
    if roll.has_broken_names or listing.has_doubled_parts or listing.unreadable or listing.repeats:
        _remove_strangers(listing, roll)
    _settle_doubts(listing, roll, calendar)
    missing, lacks_the_last = _missing_jobs(listing, roll, calendar)
    if roll.has_broken_names and not missing:
        # Those were pieces of names.
        listing.unreadable.clear()
    ends_early = roll_ends_early or (lacks_the_last and missing > len(listing.unreadable))
    return not (ends_early and listing.slots < counted_slots)


def _number(local_id: str) -> str:
    return local_id.partition("[")[0]


def _remove_quoted(listing: Listing, roll: Roll) -> None:
    """Remove a job if names account for all the records that have its id."""
    other_records = listing.repeats + Counter(listing.unreadable)
    for local_id, times in roll.quoted.items():
        if local_id in listing and times > other_records[local_id]:
            listing.remove(local_id)
            if _number(local_id) in roll.lines:
                listing.unreadable.append(local_id)


def _remove_strangers(listing: Listing, roll: Roll) -> None:
    """Remove jobs that are not on the roll, and doubt those that it gives another owner."""
    jobs = [*listing.jobs.values(), *(finished.job for finished in listing.finished.values())]
    strangers = [j.local_id for j in jobs if (_number(j.local_id), j.user) not in roll.owners]
    if len(strangers) > len(roll.owners) + len(jobs) // 2:
        return  # Too many to be forged: it is the roll that is incomplete.
    for local_id in strangers:
        listing.remove(local_id)
        if _number(local_id) in roll.lines:
            listing.ambiguous[local_id] = ""


def _settle_doubts(listing: Listing, roll: Roll, calendar: Calendar) -> None:
    """Take the user, state, queue and name of each job in doubt from the roll."""
    doubts, listing.ambiguous = listing.ambiguous, {}
    if roll.has_broken_names:
        for local_id in listing.unreadable:
            row = None if local_id in roll.quoted else roll.row_of(local_id)
            if row and row.submit_time is None:
                doubts[local_id] = ""
        listing.unreadable = [job for job in listing.unreadable if job not in doubts]
    for local_id, record in doubts.items():
        if row := roll.row_of(local_id):
            _add_from_row(listing, local_id, row, record, calendar)
        elif _number(local_id) in roll.lines:
            listing.unreadable.append(local_id)


def _add_from_row(
    listing: Listing, local_id: str, row: Row, record: str, calendar: Calendar
) -> None:
    header = Header(row.status, row.queue, row.user, row.name or None)
    try:
        listing.add(parse_record(local_id, record, header, calendar))
    except ValueError:
        if row.status not in states.FINISHED:
            state = states.STATES.get(row.status, "unknown")
            listing.add(Job(local_id, state, (row.queue,), row.user, name=header.name))


def _missing_jobs(listing: Listing, roll: Roll, calendar: Calendar) -> tuple[int, bool]:
    """How many of the roll's unfinished jobs are not listed, and whether its last one is not.

    A cut always loses the last. Jobs that are new enough to have come since are passed over.
    """
    listed = Counter(map(_number, listing.jobs))
    missing, lacks_the_last = 0, False
    for number, jobs in roll.unfinished.items():
        if jobs <= listed[number] or number in listing.finished:
            lacks_the_last = False
        elif not _is_new(next(roll.rows(number)), calendar):
            missing, lacks_the_last = missing + jobs - listed[number], True
    return missing, lacks_the_last


def _is_new(row: Row, calendar: Calendar) -> bool:
    try:
        return calendar.instant(row.submit_time or "") > calendar.now - _NEW_SECONDS
    except ValueError:
        return False
