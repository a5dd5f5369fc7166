# Worker jobs on SLURM. As it stands, this works on a cluster's default partition.
# `psrvote run ... --config THIS --dry-run` prints the job script and asks SLURM whether it would take it.

cluster: slurm          # or `allocation` (inside the driver's own job), or `local`

# ---- Each worker job ----
# account: astro        # default: the account of the driver's job, or your own default
# partition: compute    # default: the cluster's
walltime: "01:00:00"    # A job that runs out is replaced, and loses only the blocks in hand.
cores: 4                # One worker process on each.
# memory: 8G            # For the whole job; null asks for none. Allow 1G a core, or 4G a core with a GPU.
# memory_per_core: 2G   # In its place. With neither, the first of these three ways that SLURM accepts is used.
gpus: 0                 # For the image nets: a number, or a type and a number such as a100:1.
directives: []          # More options for sbatch, such as ["--qos=long", "--constraint=avx2"].

# The most jobs at once. A run never asks for more than its blocks can keep busy.
max_jobs: 25

# ---- Before each worker starts ----
# Workers run the same Python as the driver, and inherit its environment, so these are seldom needed.
modules: []             # Each becomes a `module load`.
prologue: []            # Lines of bash. The job ends if one fails.

# ---- Network ----
# All traffic is under TLS, with a key that lasts for one command.
# interface: ib0        # The workers'. Default: the one that leads to the driver.
# driver_interface: ib1 # If the driver's node calls it otherwise. Default: `interface`.
dashboard_port: 8787    # On loopback. If it is taken, a free one is used.
dashboard_open: false   # true lets every user of the driver's node watch, without the token.

# ---- Patience, in seconds ----
start_seconds: 300      # For a running job's workers to connect.
stall_seconds: 60       # For one file to be read or scored.
