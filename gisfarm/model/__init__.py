"""The neutral model that providers fill and everything else reads.

Values are immutable. Instants are seconds since the epoch, units are in the names, and `None`
means unknown or, for a limit, that there is none.
"""

from gisfarm.model.farm import Farm, Problem, Snapshot
from gisfarm.model.jobs import JOB_STATES, FinishedJob, GridIdentity, Job, JobState, Outcome
from gisfarm.model.nodes import NODE_STATES, GPUModel, Node, NodeState
from gisfarm.model.queues import AccessList, Queue, QueueStatus
from gisfarm.model.reservations import Reservation, ReservationKind
from gisfarm.model.servers import Server
from gisfarm.model.usage import Capacity, JobCounts, NodeGroup
from gisfarm.model.windows import Window

__all__ = [
    "JOB_STATES",
    "NODE_STATES",
    "AccessList",
    "Capacity",
    "Farm",
    "FinishedJob",
    "GPUModel",
    "GridIdentity",
    "Job",
    "JobCounts",
    "JobState",
    "Node",
    "NodeGroup",
    "NodeState",
    "Outcome",
    "Problem",
    "Queue",
    "QueueStatus",
    "Reservation",
    "ReservationKind",
    "Server",
    "Snapshot",
    "Window",
]
