"""A farm with nodes in every state. Its reasons and owners hold SECRET."""

import time
from dataclasses import replace

from gisfarm.model import GPUModel, Node, Queue
from gisfarm.model.changes import compare_nodes
from tests.support.samples import sample_farm, sample_job
from tests.web.support import fresh_snapshot

SECRET = "s3cret"
REASON = f"=<b id=made>ask {SECRET}</b>"
DAY_AGO = int(time.time()) - 86400


def troubled_snapshot(workers=20, **fields):
    """wn0003 to wn0005 are down, wn0007 drains, and the queue `big` has nothing else."""

    def worker(number):
        used = 8 * (number % 3 > 0)
        node = Node(f"wn{number:04}", True, 8, 8 - used, 16000, used_cpus=used)
        lost = {"usable": False, "reason": REASON, "since": DAY_AGO}
        if number % 700 in (3, 4, 5):
            return node._replace(told_state="down", used_cpus=0, free_cpus=8, **lost)
        return node._replace(**lost) if number % 1100 == 7 else node

    def gpu(name, model, free, usable=True):
        node = Node(name, usable, 16, 12, 64000, 4, free, used_cpus=4 * usable)
        return node._replace(gpu_models=(GPUModel(model, 4, free),) if model else ())

    nodes = (
        *map(worker, range(1, workers + 1)),
        *(gpu("gpu1", "a100", 1), gpu("gpu2", "a100", 4, False), gpu("gpu3", "l4", 4)),
        gpu("gpu4", None, 2),
        Node("cloud1", True, 8, 8, used_cpus=0, told_state="asleep"),
        Node("cloud2", False, 8, 0, used_cpus=0, told_state="reserved"),
    )
    queues = (
        Queue("all", node_names=tuple(node.name for node in nodes)),
        Queue("big", node_names=("wn0003", "wn0004")),
    )
    jobs = (
        sample_job("1", "running", "all", user=SECRET, hosts=("gpu1",), gpus=3),
        sample_job("2", "idle", "big", user=SECRET),
        sample_job("3", "idle", "all", user=SECRET, gpus=8),
    )
    farm = sample_farm(nodes=nodes, queues=queues, jobs=jobs)
    nodes, _ = compare_nodes((), nodes, queues, DAY_AGO)
    return fresh_snapshot(replace(farm, nodes=nodes), **fields)
