#!/bin/sh
# One task of a Slurm job array that quantizes a model in N parts. The arguments after N are `ggufkit quantize`'s.
#
#     sbatch --array=1-8 quantize.sbatch 8 in.gguf out.gguf Q4_K_M --imatrix imatrix.gguf
#
# Slurm requeues a task that is preempted or loses its node. For one that failed, use `scontrol requeue JOB_K`, or
# submit the same again with --array=K: that is why N is an argument, and not the size of the array.
#
#SBATCH --job-name=ggufkit
#SBATCH --cpus-per-task=16
#SBATCH --mem=2G
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
parts=${1:?give the number of parts, then the arguments of ggufkit quantize}
shift
exec "${GGUFKIT:-ggufkit}" quantize --part "${SLURM_ARRAY_TASK_ID:?submit this with --array}/$parts" \
    --threads "${SLURM_CPUS_PER_TASK:-1}" "$@"
