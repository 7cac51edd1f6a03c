from gisfarm.waits.replay import past_job as past_job  # FORWARD
