import os
import shlex

from tests.monitor.test_run import BURN
from tests.support.command import GISFARM, gisfarm, wait_for
from tests.web.support import figures


def test_known_cpu_and_memory_appear_on_the_page_of_the_job(own_slurm, directory, serve, open_page):
    served = serve("web: {personal_data: true}")
    monitored = [*GISFARM, "-c", os.environ["GISFARM_CONFIG"], "run", "--", *BURN, "200", "1", "3"]
    local_id = own_slurm.submit("--hold", "--cpus-per-task=2", command=shlex.join(monitored))
    gisfarm("publish")
    page = open_page(f"{served.url}jobs")
    page.get_by_role("link", name=local_id, exact=True).click()
    page.get_by_text("No report from this job").wait_for()

    own_slurm.run("scontrol", "release", local_id)
    own_slurm.wait_for_state(local_id, "COMPLETED")
    wait_for(lambda: served.json("reports")["states"]["succeeded"])
    gisfarm("publish")
    page.reload()
    shown = {label: text.split() for label, text in figures(page).items()}
    (cpu, cpu_unit), (memory, memory_unit) = shown["CPU time"], shown["Peak memory"]
    setup = served.json("job?report=1")["reports"][0]["values"]["Setup"]["value"]
    assert 1.9 <= float(cpu) - setup <= 2.8 and cpu_unit == "s"
    assert 200 <= float(memory) <= 230 and memory_unit == "MB"
    assert page.get_by_role("img", name="Memory: least").is_visible()
    steps = page.locator(".timeline bdi").all_inner_texts()
    assert {"Submitted", "Started", "Running", "Succeeded", "Ended: completed"} <= set(steps)
