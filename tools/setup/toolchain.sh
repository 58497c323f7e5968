# Finds or installs what the build needs. What is installed is recognised by its files, so a
# machine that is set up pays for a few stat calls and keeps no other state.

set_up_toolchain() {
  set_up_libraries
  set_up_bazel
  set_up_cuda
  set_up_llvm
  set_up_python_headers
}

describe_toolchain() {
  echo "Bazel  ${bazel_command[*]}"
  echo "CUDA   $CUDA_HOME"
  echo "LLVM   $KILN_LLVM_PREFIX"
  echo "Python $KILN_PYTHON_INCLUDE"
}

bazel() { "${bazel_command[@]}" "$@"; }

# The prefixes are those that tools/bazel/dependencies.bzl searches.
have_header() {
  [[ -e ${KILN_DEPS_PREFIX:-/usr}/include/$1 || -e /usr/local/include/$1 || -e /usr/include/$1 ]]
}

set_up_libraries() {
  local missing=() header package
  have "${CC:-g++}" || missing+=(g++)
  while read -r header package; do
    have_header "$header" || missing+=("$package")
  done <<'END'
CLI/CLI.hpp        libcli11-dev
dlpack/dlpack.h    libdlpack-dev
fmt/format.h       libfmt-dev
gmock/gmock.h      libgmock-dev
gtest/gtest.h      libgtest-dev
nlohmann/json.hpp  nlohmann-json3-dev
spdlog/spdlog.h    libspdlog-dev
xxhash.h           libxxhash-dev
END
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# conda-forge's wrapper splits arguments at spaces, and its Bazel works from no other root.
use_conda_bazel() {
  bazel_command=(env "JAVA_HOME=$1/lib/jvm" "$1/bin/bazel-real" "--output_user_root=$1/share/bazel")
}

set_up_bazel() {
  local prefix=$tools_dir/bazel on_path
  if on_path=$(type -P bazel) && [[ $("$on_path" --version 2>/dev/null) == "bazel 7."* ]]; then
    bazel_command=("$on_path")
    prefix=${on_path%/bin/bazel}
    [[ ! -d $prefix/conda-meta ]] || use_conda_bazel "$prefix"
  elif [[ -x $prefix/bin/bazel-real ]]; then
    use_conda_bazel "$prefix"
  else
    conda_install bazel bazel=7.7.1
    use_conda_bazel "$prefix"
    # Links left by another Bazel would be searched for packages.
    find . -maxdepth 1 -type l -name 'bazel-*' -delete
  fi
}

# The latest major version of CUDA that the driver runs. Asking does not initialise it.
latest_cuda_major() {
  need_python
  python3 -c 'import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(12 if version.value // 1000 == 12 else 13)' 2>/dev/null || echo 13
}

# Succeeds if FOLDER has a toolkit from 12.1 on, with an NVRTC no later than MAJOR.
is_cuda_root() {
  [[ -e $1/include/cuda.h && -e $1/include/nvrtc.h ]] &&
    ! grep -q '^#define CUDA_VERSION 12000' "$1/include/cuda.h" &&
    compgen -G "$1/lib*/libnvrtc.so.1[2-${2#1}]" >/dev/null
}

find_cuda() {
  local nvcc candidate
  nvcc=$(type -P nvcc) && nvcc=$(realpath "$nvcc")
  for candidate in "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda "/usr/local/cuda-$1"* \
    "$tools_dir"/cuda/targets/* "$tools_dir"/cuda-wheels/nvidia/{cu13,cuda_nvrtc}; do
    if [[ -n $candidate ]] && is_cuda_root "$candidate" "$1"; then
      export CUDA_HOME=$candidate
      return
    fi
  done
  return 1
}

install_cuda() {
  local version=13.0 wheels=$tools_dir/cuda-wheels/nvidia
  (($1 == 13)) || version=12.8
  if have_conda; then
    conda_install cuda "cuda-version=$version" cuda-nvrtc-dev cuda-cudart-dev
  elif (($1 == 13)); then
    wheel_install cuda-wheels "nvidia-cuda-"{nvrtc,runtime}"==$version.*"
  else
    wheel_install cuda-wheels "nvidia-cuda-"{nvrtc,runtime}"-cu12==$version.*"
    # These wheels have a folder each.
    cp "$wheels"/cuda_runtime/include/cuda{,Typedefs}.h "$wheels/cuda_nvrtc/include/"
  fi
}

set_up_cuda() {
  local major asked=${CUDA_HOME:-}
  major=$(latest_cuda_major)
  find_cuda "$major" || { install_cuda "$major" && find_cuda "$major"; } ||
    die "cuda.h and NVRTC are not where they were expected under $tools_dir"
  [[ -z $asked || $asked == "$CUDA_HOME" ]] ||
    say "using $CUDA_HOME, as CUDA_HOME=$asked lacks cuda.h, or an NVRTC from 12.1 to $major.x"
}

is_llvm_prefix() {
  [[ -e $1/include/clang/Frontend/CompilerInstance.h && -e $1/include/llvm/IR/Module.h &&
    -e $1/lib/libclang-cpp.so.19.1 ]]
}

set_up_llvm() {
  local system=/usr/lib/llvm-19 conda=$tools_dir/llvm
  if [[ -n ${KILN_LLVM_PREFIX:-} ]]; then
    [[ $KILN_LLVM_PREFIX == none ]] || is_llvm_prefix "$KILN_LLVM_PREFIX" ||
      die "KILN_LLVM_PREFIX=$KILN_LLVM_PREFIX does not hold the LLVM and Clang 19 headers and libraries"
  elif is_llvm_prefix $system; then
    KILN_LLVM_PREFIX=$system
  elif is_llvm_prefix "$conda"; then
    KILN_LLVM_PREFIX=$conda
  elif apt_offers llvm-19-dev && apt_try_install llvm-19-dev libclang-19-dev libclang-cpp19-dev; then
    KILN_LLVM_PREFIX=$system
  else
    conda_install llvm llvmdev=19.1.7 clangdev=19.1.7
    KILN_LLVM_PREFIX=$conda
  fi
  export KILN_LLVM_PREFIX
}

# Sets `clang` to Clang 19 with its sanitizer libraries.
set_up_clang() {
  local conda=$tools_dir/clang
  clang=/usr/lib/llvm-19/bin/clang
  if [[ -x $clang ]] &&
    compgen -G '/usr/lib/llvm-19/lib/clang/19/lib/*/libclang_rt.fuzzer*.a' >/dev/null; then
    return
  fi
  if [[ ! -x $conda/bin/clang ]]; then
    apt_offers libclang-rt-19-dev && apt_try_install clang-19 libclang-rt-19-dev && return
    conda_install clang clang=19.1.7 compiler-rt=19.1.7
  fi
  clang=$conda/bin/clang
}

# Those of any version from 3.10 on give the same module.
set_up_python_headers() {
  local query='import sys, sysconfig
print(sysconfig.get_path("include") if sys.version_info >= (3, 10) else "")'
  need_python
  : "${KILN_PYTHON_INCLUDE:=$(python3 -c "$query")}"
  [[ -n $KILN_PYTHON_INCLUDE ]] || die "python3 is older than 3.10"
  [[ -e $KILN_PYTHON_INCLUDE/Python.h ]] || apt_install python3-dev
  export KILN_PYTHON_INCLUDE
}
