# Alert rules for Prometheus: name this file under `rule_files`. They serve /metrics and
# node_exporter's text file alike. The thresholds are a start: change them to suit the site.
groups:
  - name: gisfarm
    rules:
      - alert: GisfarmCapacityLost
        expr: |
          gisfarm_jobmanager_lost_cpus
            / (gisfarm_jobmanager_lost_cpus + gisfarm_jobmanager_usable_cpus) > 0.1
          unless on (site, jobmanager) (
            gisfarm_maintenance_start_timestamp_seconds{scope="farm"} <= time()
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has lost {{ $value | humanizePercentage }} of its CPUs"
          description: "See which nodes of {{ $labels.jobmanager }}, and why: gisfarm nodes --unusable"

      # A queue with no nodes at all may pass its jobs on to another cluster.
      - alert: GisfarmQueueHasNoNode
        expr: |
          gisfarm_queue_jobs{state="idle"} > 0
          and ignoring (state) (gisfarm_queue_usable_cpus == 0 and gisfarm_queue_nodes > 0)
          unless on (site, jobmanager) (
            gisfarm_maintenance_start_timestamp_seconds{scope="farm"} <= time()
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} jobs wait in {{ $labels.queue }} at {{ $labels.site }}, which has no usable node"
          description: "See why: gisfarm nodes --queue {{ $labels.queue }}"

      - alert: GisfarmDowntimeComing
        expr: 0 < gisfarm_maintenance_start_timestamp_seconds - time() < 86400
        labels: {severity: info}
        annotations:
          summary: "Maintenance at {{ $labels.site }} starts in {{ $value | humanizeDuration }}"
          description: "See what it takes of {{ $labels.jobmanager }}: gisfarm reservations"

      # By the clock, since a text file that is no longer written still says that all is well.
      - alert: GisfarmDataStale
        expr: |
          max by (site, jobmanager) (gisfarm_jobmanager_valid_until_timestamp_seconds) < time()
          or max by (site, jobmanager) (gisfarm_jobmanager_health{health="stale"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.jobmanager }} at {{ $labels.site }} has no fresh data"
          description: "The batch system does not answer, or publish does not run: gisfarm doctor"

      - alert: GisfarmDataIncomplete
        expr: gisfarm_jobmanager_health{health="degraded"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.jobmanager }} at {{ $labels.site }} publishes incomplete data"
          description: "See what is missing: gisfarm doctor"

      - alert: GisfarmDirectoryDown
        expr: gisfarm_directory_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The directory does not answer the dashboard at {{ $labels.instance }}"
          description: "See why: gisfarm directory status"

      # Exit code 3 is a stale or degraded jobmanager, which has its own alerts.
      - alert: GisfarmPublishFails
        expr: gisfarm_publish_exit_code != 0 != 3
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "gisfarm publish fails on {{ $labels.instance }}"
          description: "See why: gisfarm doctor"
