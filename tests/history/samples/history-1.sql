-- A history of format 1. Every later release must open it, so never edit this file.
PRAGMA application_id = 1734964040;
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE clusters (name TEXT PRIMARY KEY, lrms_type TEXT NOT NULL, nodes TEXT);
INSERT INTO "clusters" VALUES('tq','pbs','{"t1": [4, 8192, null, null]}');
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
INSERT INTO "counters" VALUES('imports',1);
CREATE TABLE jobs (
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
            stated_type TEXT, environment TEXT, ccjl TEXT, clustercockpit TEXT);
INSERT INTO "jobs" VALUES(1,1367383362,4691.0,'serial',NULL,'sharcnet.redfin','79065646','ccjl',1367378670,1367378671,1367383362,'completed',NULL,'haz-605-01',NULL,'abc-123-aa',NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'serial',NULL,'job_id:79065646|rapi:abc-123-aa|start_time:1367378671|submit_time:1367378670|state:done|ccri:haz-605-01|resource_id:sharcnet.redfin|memory_requested:<NULL>|end_time:1367383362|job_type:serial|scheduling_class:\N|suspension_history:<NULL>|ncores:1',NULL);
INSERT INTO "jobs" VALUES(2,1367378513,1.0,'serial',NULL,'sharcnet.redfin','79065645','ccjl',1367378512,1367378512,1367378513,'completed',NULL,'haz-605-01',NULL,'abc-123-aa',NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'serial',NULL,'job_id:79065645|rapi:abc-123-aa|start_time:1367378512|submit_time:1367378512|state:done|ccri:haz-605-01|resource_id:sharcnet.redfin|memory_requested:<NULL>|end_time:1367378513|job_type:serial|scheduling_class:\N|suspension_history:<NULL>|ncores:1',NULL);
INSERT INTO "jobs" VALUES(3,1367426896,1.0,'serial',NULL,'sharcnet.redfin','79069076','ccjl',1367426894,1367426895,1367426896,'completed',NULL,'haz-605-01',NULL,'abc-123-aa',NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'serial',NULL,'job_id:79069076|rapi:abc-123-aa|start_time:1367426895|submit_time:1367426894|state:done|ccri:haz-605-01|resource_id:sharcnet.redfin|memory_requested:<NULL>|end_time:1367426896|job_type:serial|scheduling_class:\N|suspension_history:<NULL>|ncores:1',NULL);
INSERT INTO "jobs" VALUES(4,1367430932,264.0,'mpi',NULL,'sharcnet.redfin','79069223','ccjl',1367430921,1367430921,1367430932,'completed',NULL,'shr-354-01',NULL,'bcd-234-aa',NULL,24,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'mpi',NULL,'job_id:79069223|rapi:bcd-234-aa|start_time:1367430921|submit_time:1367430921|state:done|ccri:shr-354-01|resource_id:sharcnet.redfin|memory_requested:<NULL>|end_time:1367430932|job_type:mpi|scheduling_class:\N|suspension_history:<NULL>|ncores:24',NULL);
INSERT INTO "jobs" VALUES(5,1608926676,14400.0,'mpi',NULL,'lab','1403244','clustercockpit',NULL,1608923076,1608926676,'cancelled','work','ann',NULL,'physics','fit',4,NULL,NULL,3600,7200,NULL,NULL,NULL,NULL,NULL,'e1
e2','[["e1", [0, 1]], ["e2", [2, 3]]]',NULL,NULL,NULL,NULL,NULL,NULL,'{"cluster":"lab","duration":3600,"exclusive":1,"jobId":1403244,"jobState":"stopped","metaData":{"jobName":"fit","jobScript":"srun ./fit"},"numAcc":0,"numNodes":2,"partition":"work","project":"physics","resources":[{"hostname":"e1","hwthreads":[0,1]},{"hostname":"e2","hwthreads":[2,3]}],"startTime":1608923076,"statistics":{"cpu_load":{"avg":1.5,"max":2,"min":0,"unit":{"base":"load"}},"mem_bw":{"avg":6.5,"max":7.5,"min":0,"unit":"GB/s"}},"stopTime":1608926676,"subCluster":"haswell","tags":[{"name":"slow","type":"debug"}],"user":"ann","walltime":7200}');
INSERT INTO "jobs" VALUES(6,1798190427,0.0,'serial','[["tq", "0.tq.example.org", "accounting", 1798190425, 1798190427, 1798190427, "failed", "anyq", "alice", "physics", null, "finished", 1, null, null, 0, null, 0, null, 0, 3, 1798190425, "t1", null, null, null, null, null, null, null, null], ["tq", "0.tq.example.org", "events", 1798190425, 1798190427, 1798190427, "unknown", null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, "t1", "[[\"t1\", [0]]]", null, null, null, null, null, null, null]]','tq','0.tq.example.org','accounting',1798190425,1798190427,1798190427,'failed','anyq','alice','physics',NULL,'finished',1,NULL,NULL,0,NULL,0,NULL,0,3,1798190425,'t1','[["t1", [0]]]',NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX jobs_by_id ON jobs (local_id, cluster);
CREATE INDEX jobs_by_time ON jobs (latest_time, cluster, outcome);
CREATE INDEX jobs_by_user ON jobs (user, latest_time, cluster, outcome, queue)
            WHERE user IS NOT NULL;
CREATE INDEX jobs_by_queue
            ON jobs (queue, latest_time, cluster, outcome, submit_time, start_time, core_seconds)
            WHERE queue IS NOT NULL;
COMMIT;
