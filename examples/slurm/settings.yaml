# Blades as Slurm jobs:  harrow serve --data DIR --listen 0.0.0.0:8080 --settings settings.yaml
#
# Tasks run as the account that calls sbatch. If the nodes see the data folder, or more than one person uses the
# farm, make that another account than the server's: put [sudo, -u, render] before each of the three commands.
elastic:
  url: http://farm.example.com:8080 # this server, as the nodes reach it
  baseQueue:
    blade: [/opt/harrow/bin/harrow, blade] # on the nodes
    logFolder: /shared/harrow/blades # the nodes write here, and the server reads why a blade did not start
    submit:
      - sbatch
      - --parsable
      - --no-requeue # Harrow requeues the tasks, and asks for a new blade if it needs one
      - --chdir=/tmp
      - --job-name=$(JOB_NAME)
      - --output=$(LOG)
      # Each of these is left out for a size that does not state it.
      - --cpus-per-task=$(CPUS)
      - --mem=$(MEMORY_MB)M
      - --gres=gpu:$(GPUS)
    status: [squeue, --me, --all, --noheader, --states=all, "--format=%i %T"]
    cancel: [scancel, $(JOB)]
    states:
      PENDING: queued
      COMPLETED: ended
      CANCELLED: ended
      FAILED: failed
      BOOT_FAIL: failed
      DEADLINE: failed
      TIMEOUT: failed
      NODE_FAIL: evicted
      PREEMPTED: evicted
      OUT_OF_MEMORY: memory

pools:
  default:
    blades:
      max: 50
      sizes:
        - {name: small, resources: {cpu: 4, memory: 8Gi}}
        - {name: large, resources: {cpu: 16, memory: 64Gi}}
