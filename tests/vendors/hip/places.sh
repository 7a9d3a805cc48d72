# Where the rig's parts are. `install`, `run` and `with-rig` read this.
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
project=$(readlink -f "$here/../../..")
LANEWISE_VENDORS=$(readlink -m "${LANEWISE_VENDORS:-$project/.vendors}")
export LANEWISE_VENDORS HIP_RIG_ROCM=${HIP_RIG_ROCM:-6.3.3}
rig=$LANEWISE_VENDORS/hip
rocm=$rig/rocm-$HIP_RIG_ROCM
wheels=$rig/wheels
