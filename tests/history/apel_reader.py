"""Takes messages as ssmsend does, and reads them by the rules of APEL's loader."""

from dirq.QueueSimple import QueueSimple

MANDATORY = {"Site", "LocalJobId", "WallDuration", "CpuDuration", "StartTime", "EndTime"}


def taken_from(folder):
    queue, messages = QueueSimple(str(folder)), []
    for name in queue:
        assert queue.lock(name)
        messages.append(queue.get(name).decode("ascii"))
        queue.remove(name)
    # As if every leftover were old.
    queue.purge(maxtemp=-60, maxlock=-60)
    return messages


def records_in(*messages):
    records = []
    for message in messages:
        header, *lines = message.strip().splitlines()
        assert header == "APEL-individual-job-message: v0.3"
        for text in filter(str.strip, "\n".join(lines).split("%%")):
            pairs = [line.split(":", 1) for line in text.strip().splitlines()]
            records.append({key.strip(): value.strip() for key, value in pairs})
            assert len(records[-1]) == len(pairs)
            assert records[-1].keys() >= MANDATORY
    return records
