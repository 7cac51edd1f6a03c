"""Holds MEGABYTES, and uses SECONDS of CPU in a child that ends and again in an orphan.

What it costs to start and to fill the memory depends on the machine, so it reports that as Setup.
"""

import os
import sys
import time


def burn(seconds):
    while time.process_time() < seconds:
        sum(range(20_000))
    os._exit(0)


if __name__ == "__main__":
    megabytes, seconds = int(sys.argv[1]), float(sys.argv[2])
    ended, held = os.pipe()
    if not os.fork():
        os.fork()
        burn(seconds)
    os.close(held)
    # Neither burner waits for the other, so the second is left to whoever adopts it.
    os.read(ended, 1)
    os.wait()
    ballast = b"x" * (megabytes << 20)
    with open(os.environ["GISFARM_REPORT_FILE"], "a") as channel:  # noqa: PTH123
        print(f"Setup={time.process_time():.3f}", file=channel)
    time.sleep(float(sys.argv[3]))
