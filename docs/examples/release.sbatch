#!/bin/sh
# One task of a Slurm job array that makes a release in N parts. The arguments after N are `ggufkit release`'s.
#
#     sbatch --array=1-5 release.sbatch 5 hf://OWNER/NAME NAME-GGUF --eval held-out.txt --chunks 32
#
# The first task to start converts and calibrates while the others wait. Each then makes and measures its share of the
# models, and the last writes the card. Submit a failed task again with --array=K, and it goes on where it stopped.
#
#SBATCH --job-name=ggufkit-release
#SBATCH --cpus-per-task=16
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
parts=${1:?give the number of parts, then the arguments of ggufkit release}
shift
exec "${GGUFKIT:-ggufkit}" release --part "${SLURM_ARRAY_TASK_ID:?submit this with --array}/$parts" \
    --threads "${SLURM_CPUS_PER_TASK:-1}" "$@"
