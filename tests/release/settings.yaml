# The site that wrote stored.tar.xz. Nothing listens at the broker's port, so events stay unsent.
version: 1
site: SAMPLE
host: ce.example.org
validity: 100y
schemas: [farm, glue2, glue1]
jobmanagers:
  - {provider: slurm, timezone: UTC}
events: {broker: "mqtt://127.0.0.1:1", timezone: Europe/Rome}
monitor: {keep: 100y, receive: false}
web: {personal_data: true}
