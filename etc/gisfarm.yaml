# Settings of gisfarm. All are optional: remove the # before one to set it.
# The value shown is the default, or an example where the description tells the default.
# Check this file with `gisfarm doctor`.

## The version of this file's format.
version: 1

## The site's name in the directory. By default the host's name.
#site: INFN-PADOVA

## The front end's name. By default this machine's.
#host: ce.example.org

## Where the last good data, the history and the private directory are kept. $GISFARM_STATE_DIR
## overrides it. By default ~/.local/state/gisfarm.
#state_dir: /var/lib/gisfarm

## How long collected data may be trusted. Allow for a few cron periods.
#validity: 600

## The trees to publish.
#schemas: [farm]

## A folder of templates that replace the bundled ones.
#templates: /etc/gisfarm/templates

## False leaves owners, subjects, job names and descriptions out of all LDIF and events.
#personal_data: true

## The batch systems to publish. By default the one whose commands answer.
#jobmanagers:
  #-
    ## slurm, gridengine, pbs, lsf, htcondor or a plugin's name. By default the one whose commands
    ## answer.
    #provider: slurm
    ## By default jobmanager-<provider>.
    #name: jobmanager-slurm
    ## Where grid jobs are submitted. By default it follows from glue.endpoint_url.
    #contact: ce.example.org:2119/jobmanager-slurm
    ## The gateway's GRAM version.
    #gram_version: 1.10
    ## The cluster's name in the history. By default the batch system's own name for it.
    #cluster: redfin
    ## Folders to search for the batch commands, before PATH.
    #path: /opt/slurm/bin
    ## Variables that the batch commands need and cron does not set. With a prefix they travel as
    ## arguments, which ps shows.
    #environment: {SLURM_CONF: /etc/slurm/slurm.conf}
    ## A command to put before every batch command.
    #prefix: ssh -oBatchMode=yes head
    ## Whether the prefix hands the command to a shell, so that it needs quoting. By default true
    ## for ssh, gsissh and rsh.
    #prefix_uses_shell: true
    ## How long to wait for one batch command.
    #timeout: 45
    ## The most that one batch command may print.
    #max_output: 1024
    ## The batch system's time zone. By default this machine's.
    #timezone: Europe/Rome
    ## Overrides by queue name. A name may hold `*`; later matches win.
    #queues:
      #NAME:
        ## Publish neither the queue nor its jobs.
        #hide: true
        ## Publish this status, whatever the batch system says.
        #status: closed
        ## The queue's contact string. By default the jobmanager's and, for GRAM, a hyphen and the
        ## queue's name.
        #contact: ce.example.org:2119/jobmanager-slurm-short
        ## When the queue dispatches. Outside these windows it is published as not dispatching.
        #run_windows: ['20:00-06:00', 'Fri 19:00-Mon 08:30 Europe/Rome']
        ## Replaces what the nodes say.
        #architecture: x86_64
        ## Replaces what the nodes say.
        #operating_system: AlmaLinux 9
        ## Replaces the queue's priority.
        #priority: 10
        ## Replaces the wall-clock limit.
        #max_wall_time: 12:00:00
        ## Replaces the CPU-time limit.
        #max_cpu_time: 2d
        ## Replaces the limit on running jobs.
        #max_running_jobs: 500
        ## Replaces the limit on running and waiting jobs together.
        #max_total_jobs: 2000
        ## Replaces the memory limit.
        #max_memory: 64GB
        ## False watches the queue without offering it to the grid. By default all are offered but
        ## those that the batch system hides.
        #offer: false
        ## Replaces glue.benchmark.
        #benchmark:
          ## HEPscore23 of one CPU.
          #hepscore23: 15.2
          ## HEP-SPEC06 of one CPU.
          #hs06: 14.8
          ## SpecInt2000 of one CPU. By default 250 times one of those.
          #si00: 3700
        ## The nodes' processor.
        #cpu_model: AMD EPYC 9654
        ## The CPUs of one processor. By default what the nodes say.
        #cpus_per_socket: 96
        ## The swap space that jobs may use on a node. By default none.
        #swap: 8GB
    ## For the gridengine provider.
    #gridengine:
      ## The accounting file, from which the history learns how jobs ended. By default
      ## $SGE_ROOT/$SGE_CELL/common/accounting.
      #accounting_file: /opt/sge/default/common/accounting
      ## The consumable resource that counts GPUs. By default the first that exists of gpu, gpus,
      ## ngpus, num_gpu, num_gpus, gpu_card, nvidia_gpu, cuda.
      #gpu_resource: tesla
    ## For the pbs provider.
    #pbs:
      ## The folder that holds sched_priv, where the run windows are read. By default PBS_HOME of
      ## /etc/pbs.conf, else /var/spool/pbs or /var/spool/torque.
      #home: /var/spool/pbs
      ## For Torque, the node properties that each queue needs. It replaces the queue's
      ## resources_default.neednodes, which only managers can see.
      #neednodes: {atlas: grid, himem: 'grid:himem'}
      ## Whether to list the job history of OpenPBS and PBS Professional, to learn how jobs ended.
      ## False spares a server that keeps a very long history.
      #job_history: true
    ## For the htcondor provider.
    #htcondor:
      ## The schedds to read, by their names in `condor_status -schedd`. By default all.
      #schedds: [ap1.example.org, ap2.example.org]
      ## The queues to publish. By default `default`, and those that ARC's jobs name.
      #queues:
        #NAME:
          ## A ClassAd constraint on jobs. A job is in the first queue whose constraint it meets,
          ## else in the one that its NordugridQueue names, else in `default`.
          #jobs: RequestGPUs > 0
          ## A ClassAd constraint on slots. By default all.
          #slots: TotalGPUs > 0
    ## For a plugin's provider.
    #options: {pool: main}
    ## doctor warns where more of the CPUs are on nodes that are down, draining or offline.
    #max_lost_percent: 10

## The server to publish to and to read.
ldap:
  ## An ldap://, ldaps:// or ldapi:// URL. By default the private directory.
  #url: ldaps://ldap.example.org
  ## Who to bind as, with password_file.
  #bind_dn: cn=publisher,o=grid
  ## A file whose first line is the password.
  #password_file: /etc/gisfarm/ldap.password
  ## Use StartTLS on an ldap:// URL.
  #start_tls: false
  ## The authorities to verify the server with. By default the system's.
  #ca_file: /etc/gisfarm/ca.pem
  ## A client certificate to bind with.
  #cert_file: /etc/gisfarm/client.pem
  ## The client certificate's key, if cert_file does not hold it.
  #key_file: /etc/gisfarm/client.key
  ## How long to wait for one answer of the server.
  #timeout: 30
  ## How often publish reads everything back and repairs it, as --verify does.
  #verify_every: 3600

## The private directory.
directory:
  ## The port for ldap://.
  #port: 2170
  ## The addresses to listen on. 0.0.0.0 and :: open it to the network.
  #listen: [127.0.0.1]
  ## The most that one database may grow to. It takes only the room that it needs.
  #max_size: 16384
  ## The certificate to offer TLS with.
  tls:
    ## The server's certificate, in PEM.
    #cert_file: /etc/gisfarm/hostcert.pem
    ## Its key, with no pass phrase.
    #key_file: /etc/gisfarm/hostkey.pem
    ## The authorities that vouch for readers' certificates.
    #ca_file: /etc/gisfarm/ca.pem
    ## A port for ldaps://. StartTLS works on the plain port anyway.
    #port: 2171
  ## Who may read personal attributes.
  #readers:
    #-
      ## With a password, the reader binds as cn=NAME,o=gisfarm.
      #name: broker
      ## A file whose first line is the reader's password.
      #password_file: /etc/gisfarm/broker.password
      ## The subject of the reader's client certificate, with slashes or as in RFC 4514.
      #subject: /DC=org/DC=example/CN=broker.example.org
  ## Sites to follow, as an index.
  #replicate:
    #-
      ## The name that the site publishes under.
      #site: INFN-BARI
      ## The site's directory.
      #url: ldaps://ce.example.org:2171
      ## Who to bind as, with password_file.
      #bind_dn: cn=publisher,o=grid
      ## A file whose first line is the password.
      #password_file: /etc/gisfarm/ldap.password
      ## Use StartTLS on an ldap:// URL.
      #start_tls: false
      ## The authorities to verify the server with. By default the system's.
      #ca_file: /etc/gisfarm/ca.pem
      ## A client certificate to bind with.
      #cert_file: /etc/gisfarm/client.pem
      ## The client certificate's key, if cert_file does not hold it.
      #key_file: /etc/gisfarm/client.key
      ## Follow the site's jobs too.
      #jobs: false
      ## The site's GLUE trees to follow too.
      #glue: [glue2]

## Who may run, and whose job it is.
grid:
  ## The grid-mapfile. None is read unless it is named here.
  #mapfile: /etc/grid-security/grid-mapfile
  ## The supported VOs, by name. One with no users, groups or accounts is the group and the account
  ## of that name.
  #vos:
    #NAME:
      ## The VO's local users. A name may hold `*`; `.atlas` is a pool.
      #users: [.atlas, atlasprd]
      ## The VO's Unix groups.
      #groups: atlas
      ## The batch system's accounts that the VO's jobs are charged to.
      #accounts: atlas
      ## The issuers of the VO's tokens.
      #issuers: https://atlas-auth.cern.ch/
      ## Only tokens in one of these groups, or in one below it.
      #token_groups: /atlas
  ## The jobs' scratch area.
  #scratch: /scratch
  ## Publish the scratch area's free space. False where only the nodes mount it.
  #measure_scratch: true
  ## The close storage elements, the default one first.
  #storage_elements: se.example.org
  ## Application environments.
  #applications: [ROOT-6.30, GEANT4-11]
  ## Files of application tags, or folders to search for `*.list` files of them.
  #tag_files: /opt/edg/var/info
  ## Folders of modulefiles, as in MODULEPATH.
  #module_trees: /usr/share/modulefiles
  ## Overrides by queue name. A name may hold `*`; later matches win.
  #queues:
    #NAME:
      ## Replaces the scratch area.
      #scratch: /scratch/gpu
      ## Replaces measure_scratch.
      #measure_scratch: false
      ## Replaces the close storage elements.
      #storage_elements: se2.example.org
      ## Replaces the list of applications.
      #applications: CUDA-12
      ## Replaces the tag files.
      #tag_files: /etc/gisfarm/gpu-tags.list
      ## Replaces the module trees.
      #module_trees: /opt/gpu/modulefiles
  ## Where gateways record the grid identity of their jobs.
  #gateways:
    #-
      ## The kind of records.
      #type: arc
      ## The folder of the records; for blah, the accounting log's name without its date.
      #path: /var/spool/arc/jobstatus
      ## Who must own the files, if not root. By default the folder's owner.
      #owner: arc
      ## The jobmanager that this gateway submits to, where there are several.
      #jobmanager: jobmanager-slurm
  ## A longer job description is cut to this size. 0 leaves descriptions out.
  #max_description_bytes: 16384
  ## Publish descriptions with their environment's values and their URLs' credentials.
  #keep_secrets: false
  ## Where `gisfarm-gateways` puts what it has read as root.
  #handover_dir: /var/lib/gisfarm-gateways

## The GLUE 2.0 and GLUE 1.3 trees.
glue:
  ## The gateway that takes grid jobs. By default the one that endpoint_url or grid.gateways shows,
  ## or else gram.
  #endpoint_type: arc
  ## Where jobs are submitted. Contact strings and ids follow from it. This and the ids may hold
  ## {site}, {host}, {jobmanager} and {lrms}.
  #endpoint_url: 'https://{host}:443/arex'
  ## The endpoint's GLUE 2.0 interface name.
  #interface_name: org.nordugrid.arcrest
  ## The GLUE 2.0 service's id.
  #service_id: 'urn:ogf:ComputingService:{host}:arex'
  ## The GLUE 2.0 endpoint's id.
  #endpoint_id: '{host}_HTCondorCE'
  ## A queue's GLUE 2.0 id. A VO's share adds a colon and the VO's name.
  #share_id: 'urn:ogf:ComputingShare:{host}:{queue}'
  ## A queue's GLUE 1.3 id.
  #ce_id: '{host}:2811/nordugrid-{lrms}-{queue}'
  ## Place the trees as a top-level, a site or a resource BDII does.
  #level: top
  ## The service's maturity.
  #quality_level: production
  ## Whether jobs can connect to the internet.
  #outbound_network: true
  ## Whether the internet can connect to jobs.
  #inbound_network: false
  ## Give each job a GLUE 2.0 entry, without its owner or name.
  #activities: false
  ## Name authorized subjects in access rules, beside VOs. Anyone can then list them.
  #subjects: false
  ## The release of the gateway's software.
  #endpoint_version: 6.17.0
  ## The grids that the site is part of. With EGI, doctor warns of settings that it lacks.
  #grids: [EGI, WLCG]
  ## What the site is.
  #description: Tier-2 centre of Fjord University
  ## The site's home page.
  #web: https://www.example.org
  ## Where the site is.
  location:
    ## The street address.
    #address: Bryggen 1
    ## The postal code.
    #postcode: 5003
    ## The town.
    #place: Bergen
    ## The country, in English.
    #country: Norway
    ## South is negative.
    #latitude: 60.39
    ## West is negative.
    #longitude: 5.32
  ## Whom to write to.
  contacts:
    ## For anything.
    #general: grid@example.org
    ## The admins.
    #sysadmin: admins@example.org
    ## For incidents.
    #security: csirt@example.org
    ## For users.
    #usersupport: help@example.org
  ## The nodes' speed, also for APEL.
  benchmark:
    ## HEPscore23 of one CPU.
    #hepscore23: 15.2
    ## HEP-SPEC06 of one CPU.
    #hs06: 14.8
    ## SpecInt2000 of one CPU. By default 250 times one of those.
    #si00: 3700

## Finished jobs.
history:
  ## How long after its end a job is kept. By default for ever.
  #retention: 2y
  ## The site's names in CCJL.
  ccjl:
    ## The allocation (RAPI) of each project or, failing that, of each group or user.
    #rapi: {def-smith: abc-123-aa}
    ## The role (CCRI) of each user.
    #ccri: {alice: haz-605-01}
    ## The resource_id of each cluster. By default the cluster's name.
    #resource_id: {redfin: sharcnet.redfin}

## Job lifecycle events over MQTT.
events:
  ## The MQTT broker, as mqtt:// or, with TLS, mqtts://. There is none by default.
  #broker: mqtts://broker.example.org
  ## Who to be at the broker.
  #username: gisfarm
  ## A file whose first line is that user's password.
  #password_file: /etc/gisfarm/mqtt.password
  ## The authorities to verify an mqtts:// broker with. By default the system's.
  #ca_file: /etc/gisfarm/ca.pem
  ## Whether publish sends events to the broker. Set false where hooks send them.
  #emit: true
  ## The organisation in the topics that are sent. By default the site.
  #org: cineca
  ## What to listen to. By default the three job events of every organisation and cluster.
  #topics: org/cineca/cluster/galileo/+
  ## The history's name for each cluster that topics call otherwise.
  #clusters: {galileo: io01}
  ## The zone of the times in events. By default the jobmanagers', else this machine's.
  #timezone: Europe/Rome
  ## How long after its start a job without a time limit is given up.
  #timeout: 2592000
  ## Store each job's environment in the history. It may hold secrets.
  #keep_environment: false
  ## Send the password and jobs' owners to an mqtt:// broker on another machine.
  #trust_network: false

## Reports from inside jobs.
monitor:
  ## Where run and report send. $GISFARM_MONITOR_TO overrides it. With none, nothing is sent.
  #to: ce.example.org:8884
  ## A file whose first line is the password that jobs send, in clear, and that the receiver then
  ## requires. For a sender, $GISFARM_MONITOR_PASSWORD overrides it.
  #password_file: /etc/gisfarm/monitor.password
  ## Send the key names of the CMS proposal, or those of CMS's own clients.
  #key_names: proposal
  ## How often run reports on its command.
  #interval: 60
  ## The cluster's name in the history, for run to report. By default the batch system's own.
  #cluster: redfin
  ## Whether serve receives reports.
  #receive: true
  ## The address to receive on. Worker nodes need another, such as 0.0.0.0.
  #listen: 127.0.0.1
  ## The UDP port to receive on.
  #port: 8884
  ## A running job is lost after this much silence, or three of its intervals if longer.
  #lost_after: 600
  ## How long a job is kept after its last report.
  #keep: 2592000
  ## The most jobs to keep. The longest silent go first, from a task that crowds out others.
  #max_jobs: 200000
  ## The most that reports may fill. Jobs go as for max_jobs.
  #max_size: 4096
  ## The most keys of the users' own, over all jobs. Who has the most gives one up to another.
  #max_keys: 2000
  ## The most keys of its own that one job may have.
  #max_job_keys: 200
  ## The most points in a job's plots. More are thinned evenly.
  #max_samples: 240
  ## The most datagrams to take in a second.
  #max_rate: 8000
  ## The most datagrams a second from one address.
  #max_sender_rate: 4000

## The dashboard and the metrics.
web:
  ## The address to serve on. There is no login: whoever connects may read.
  #listen: 127.0.0.1
  ## The TCP port to serve on.
  #port: 8080
  ## The names under which browsers reach the dashboard, besides localhost and addresses. With
  ## none, other names are refused on loopback and accepted elsewhere.
  #hosts: [farm.example.org]
  ## The path under which a proxy passes requests on, unless it strips it.
  #path_prefix: /farm
  ## Whether pages and JSON show owners, subjects, job names, descriptions, task ids, the users'
  ## own keys and the nodes' reasons. The top-level personal_data must be true as well.
  #personal_data: false
  ## How often an open page renews itself. 0 is never.
  #refresh: 30
  ## A file to which publish writes metrics for node_exporter's textfile collector.
  #textfile: /var/lib/prometheus/node-exporter/gisfarm.prom

## Maintenance that the batch system does not know of.
#downtimes:
  #-
    ## When it starts. With no zone after it, in the batch system's time zone.
    #start: 2027-03-10 08:00
    ## When it ends; a date alone includes that day. With no end and no duration, it lasts until it
    ## is removed.
    #end: 2027-03-10 18:00
    ## How long it lasts, if there is no end.
    #duration: 10h
    ## By default downtime-<date of its start>.
    #name: power-work
    ## Anyone may read this.
    #reason: Work on the power
    ## The queues that it stops; a name may hold `*`. By default all.
    #queues: gpu
    ## The jobmanagers that it is for. By default all.
    #jobmanagers: jobmanager-slurm
    ## When it was announced, for GLUE 2.
    #announced: 2027-02-24
