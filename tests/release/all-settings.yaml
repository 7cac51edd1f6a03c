# Every setting that release 1.0 has, with its default or its example.
version: 1
site: INFN-PADOVA
host: ce.example.org
state_dir: /var/lib/gisfarm
validity: 600
schemas: [farm]
templates: /etc/gisfarm/templates
personal_data: true
jobmanagers:
  -
    provider: slurm
    name: jobmanager-slurm
    contact: ce.example.org:2119/jobmanager-slurm
    gram_version: 1.10
    cluster: redfin
    path: /opt/slurm/bin
    environment: {SLURM_CONF: /etc/slurm/slurm.conf}
    prefix: ssh -oBatchMode=yes head
    prefix_uses_shell: true
    timeout: 45
    max_output: 1024
    timezone: Europe/Rome
    queues:
      NAME:
        hide: true
        status: closed
        contact: ce.example.org:2119/jobmanager-slurm-short
        run_windows: ['20:00-06:00', 'Fri 19:00-Mon 08:30 Europe/Rome']
        architecture: x86_64
        operating_system: AlmaLinux 9
        priority: 10
        max_wall_time: 12:00:00
        max_cpu_time: 2d
        max_running_jobs: 500
        max_total_jobs: 2000
        max_memory: 64GB
    pbs:
      home: /var/spool/pbs
      neednodes: {atlas: grid, himem: 'grid:himem'}
      job_history: true
    options: {pool: main}
ldap:
  url: ldaps://ldap.example.org
  bind_dn: cn=publisher,o=grid
  password_file: /etc/gisfarm/ldap.password
  start_tls: false
  ca_file: /etc/gisfarm/ca.pem
  cert_file: /etc/gisfarm/client.pem
  key_file: /etc/gisfarm/client.key
  timeout: 30
  verify_every: 3600
directory:
  port: 2170
  listen: [127.0.0.1]
  max_size: 16384
  tls:
    cert_file: /etc/gisfarm/hostcert.pem
    key_file: /etc/gisfarm/hostkey.pem
    ca_file: /etc/gisfarm/ca.pem
    port: 2171
  readers:
    -
      name: broker
      password_file: /etc/gisfarm/broker.password
      subject: /DC=org/DC=example/CN=broker.example.org
  replicate:
    -
      site: INFN-BARI
      url: ldaps://ce.example.org:2171
      bind_dn: cn=publisher,o=grid
      password_file: /etc/gisfarm/ldap.password
      start_tls: false
      ca_file: /etc/gisfarm/ca.pem
      cert_file: /etc/gisfarm/client.pem
      key_file: /etc/gisfarm/client.key
      jobs: false
      glue: [glue2]
grid:
  mapfile: /etc/grid-security/grid-mapfile
  vos:
    NAME:
      users: [.atlas, atlasprd]
      groups: atlas
      accounts: atlas
  scratch: /scratch
  measure_scratch: true
  storage_elements: se.example.org
  applications: [ROOT-6.30, GEANT4-11]
  tag_files: /opt/edg/var/info
  module_trees: /usr/share/modulefiles
  queues:
    NAME:
      scratch: /scratch/gpu
      measure_scratch: false
      storage_elements: se2.example.org
      applications: CUDA-12
      tag_files: /etc/gisfarm/gpu-tags.list
      module_trees: /opt/gpu/modulefiles
  gateways:
    -
      type: arc
      path: /var/spool/arc/jobstatus
      owner: arc
      jobmanager: jobmanager-slurm
  max_description_bytes: 16384
glue:
  endpoint_type: gram
  endpoint_url: 'https://{host}:443/arex'
  interface_name: org.nordugrid.arcrest
  service_id: 'urn:ogf:ComputingService:{host}:arex'
  endpoint_id: '{host}_HTCondorCE'
  share_id: 'urn:ogf:ComputingShare:{host}:{queue}'
  ce_id: '{host}:2811/nordugrid-{lrms}-{queue}'
  level: top
  quality_level: production
  outbound_network: true
  inbound_network: false
  activities: false
  subjects: false
history:
  retention: 2y
  ccjl:
    rapi: {def-smith: abc-123-aa}
    ccri: {alice: haz-605-01}
    resource_id: {redfin: sharcnet.redfin}
events:
  broker: mqtts://broker.example.org
  username: gisfarm
  password_file: /etc/gisfarm/mqtt.password
  ca_file: /etc/gisfarm/ca.pem
  emit: true
  org: cineca
  topics: org/cineca/cluster/galileo/+
  clusters: {galileo: io01}
  timezone: Europe/Rome
  timeout: 2592000
  keep_environment: false
monitor:
  to: ce.example.org:8884
  password_file: /etc/gisfarm/monitor.password
  key_names: proposal
  interval: 60
  cluster: redfin
  receive: true
  listen: 127.0.0.1
  port: 8884
  lost_after: 600
  keep: 2592000
  max_jobs: 200000
  max_size: 4096
  max_keys: 2000
  max_job_keys: 200
  max_samples: 240
  max_rate: 8000
  max_sender_rate: 4000
web:
  listen: 127.0.0.1
  port: 8080
  hosts: [farm.example.org]
  path_prefix: /farm
  personal_data: false
  refresh: 30
  textfile: /var/lib/prometheus/node-exporter/gisfarm.prom
