#!/usr/bin/env bash
# Runs any `elf` training command under SLURM, and puts the job back in the queue when its time is nearly up:
#   sbatch scripts/slurm.sh fit --config owt/elf_b --config hardware/ddp
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# elf ends with 128 + the signal once it has saved. srun would take that for a failure and kill the ranks that are still
# on their way out, so each task leaves this file instead, and ends well. The folder is one that all nodes see.
export ELF_STOPPED="$PWD/.elf-stopped-$SLURM_JOB_ID" ELF_SAVED=$((128 + $(kill -l USR1)))
rm -f "$ELF_STOPPED"
task='trap : USR1; elf "$@"; status=$?; [ "$status" -eq "$ELF_SAVED" ] || exit "$status"; touch "$ELF_STOPPED"'

# srun does not inherit --cpus-per-task in SLURM 22.05.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c "$task" elf "$@" \
    --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
status=$?

# The same command line continues the run.
if [ -e "$ELF_STOPPED" ]; then
    rm -f "$ELF_STOPPED"
    scontrol requeue "$SLURM_JOB_ID"
    exit "$ELF_SAVED"
fi
exit "$status"
