import time

from gisfarm.config import Settings
from gisfarm.cycle.reservations import with_reservations
from gisfarm.model import Node, Queue
from tests.support.samples import sample_farm
from tests.web.support import fresh_snapshot

HOUR = 3600
NODES = tuple(Node(name, True, 8, 8, 16000, used_cpus=0) for name in ("wn1", "wn2"))
QUEUE = Queue("all", node_names=("wn1", "wn2"), estimated_wait_seconds=0, worst_wait_seconds=0)


def snapshot_with(*reservations, settings=None, earlier=None, **fields):
    usual = {"queues": (QUEUE,), "nodes": NODES, "jobs": (), "knows_reservations": True}
    farm = sample_farm(reservations=reservations, **{**usual, **fields})
    now = int(time.time())
    return fresh_snapshot(with_reservations(farm, settings or Settings(), "", now, "UTC", earlier))
