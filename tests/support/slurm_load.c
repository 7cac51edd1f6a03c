/* Submits COUNT distinct pending jobs through libslurm, many times faster than sbatch can. */
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
  char name[64], comment[128], *environment[] = {"LAB=1"};
  char *partitions[] = {"short", "long", "long", "maint"};
  if (argc != 3) return 2;
  slurm_init(NULL);
  for (int i = 0; i < atoi(argv[1]); i++) {
    job_desc_msg_t job;
    submit_response_msg_t *answer;
    slurm_init_job_desc_msg(&job);
    snprintf(name, sizeof name, "bulk-%d-%d", getpid(), i);
    snprintf(comment, sizeof comment, "https://ce.example.org:8443/%s", name);
    job.name = name;
    job.comment = comment;
    job.partition = partitions[i % 4];
    job.script = "#!/bin/sh\nexec /bin/sleep 3600\n";
    job.environment = environment;
    job.env_size = 1;
    job.work_dir = argv[2];
    job.std_out = "/dev/null";
    job.user_id = getuid();
    job.group_id = getgid();
    job.min_cpus = job.cpus_per_task = job.pn_min_cpus = 16;
    job.min_nodes = 1;
    job.time_limit = 10 + i % 50;
    if (slurm_submit_batch_job(&job, &answer)) {
      slurm_perror("submit");
      return 1;
    }
    printf("%u\n", answer->job_id);
    slurm_free_submit_response_response_msg(answer);
  }
}
