#!/usr/bin/env bash
# tools/dev takes or installs a CUDA that the driver accepts. Usage: TOOLCHAIN_SCRIPT FAKE_DRIVER
set -euo pipefail
# shellcheck source=tools/setup/toolchain.sh
source "$1"
export LD_LIBRARY_PATH=$PWD/${2%/*}
tools_dir=$TEST_TMPDIR/tools

say() { :; }
die() { echo "$*" >&2 && exit 1; }
need_python() { :; }
have_conda() { true; }

make_toolkit() {
  mkdir -p "$1/include" "$1/lib"
  echo "#define CUDA_VERSION $2" | tee "$1/include/cuda.h" >"$1/include/nvrtc.h"
  touch "$1/lib/libnvrtc.so.${2:0:2}"
}

conda_install() {
  local version=${2#cuda-version=}
  make_toolkit "$tools_dir/cuda/targets/any" "${version/./0}0"
}

# Runs set_up_cuda under a driver of one version, with CUDA_HOME at a toolkit of another.
choose() {
  export FAKE_DRIVER_VERSION=$1
  given=$TEST_TMPDIR/$2
  make_toolkit "$given" "$2"
  CUDA_HOME=$given
  set_up_cuda
}

choose 13000 12060
[[ $CUDA_HOME == "$given" ]] || die "CUDA_HOME is passed over for $CUDA_HOME"
choose 13000 13000
[[ $CUDA_HOME == "$given" ]] || die "CUDA_HOME is passed over for $CUDA_HOME"
choose 13000 12000
[[ $CUDA_HOME != "$given" ]] || die "CUDA 12.0 is taken"
choose 12040 13000
compgen -G "$CUDA_HOME/lib*/libnvrtc.so.12" || die "$CUDA_HOME is taken for a CUDA 12 driver"
