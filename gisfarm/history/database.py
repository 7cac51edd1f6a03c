"""The format of the history's SQLite file."""

from gisfarm.database import Format

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY,
            latest_time INTEGER NOT NULL, core_seconds REAL, job_type TEXT,
            statements TEXT, -- what each source said, as JSON; NULL if the row is all there is
            cluster TEXT NOT NULL, local_id TEXT NOT NULL, source TEXT NOT NULL,
            submit_time INTEGER, start_time INTEGER, end_time INTEGER, outcome TEXT NOT NULL,
            queue TEXT, user TEXT, "group" TEXT, project TEXT, name TEXT,
            cpus INTEGER, gpus INTEGER, nodes INTEGER,
            wall_seconds INTEGER, time_limit_seconds INTEGER, cpu_seconds INTEGER,
            requested_memory_mb INTEGER, used_memory_mb INTEGER,
            exit_code INTEGER, eligible_time INTEGER,
            hosts TEXT, hardware_threads TEXT, grid_job_id TEXT, grid_user TEXT, vo TEXT,
            stated_type TEXT, environment TEXT, ccjl TEXT, clustercockpit TEXT)""",
        "CREATE INDEX jobs_by_id ON jobs (local_id, cluster)",
        # These hold whatever their queries filter or sum, so that those never visit the table.
        "CREATE INDEX jobs_by_time ON jobs (latest_time, cluster, outcome)",
        """CREATE INDEX jobs_by_user ON jobs (user, latest_time, cluster, outcome, queue)
            WHERE user IS NOT NULL""",
        """CREATE INDEX jobs_by_queue
            ON jobs (queue, latest_time, cluster, outcome, submit_time, start_time, core_seconds)
            WHERE queue IS NOT NULL""",
        "CREATE TABLE clusters (name TEXT PRIMARY KEY, lrms_type TEXT NOT NULL, nodes TEXT)",
        "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
        "INSERT INTO counters VALUES ('imports', 0), ('earlier_clock', strftime('%s', 'now'))",
    ),
)

FORMAT = Format(
    "history",
    b"gisH",
    _MIGRATIONS,
    "then restore a backup, or save what is left with the sqlite3 program's .recover command",
)
