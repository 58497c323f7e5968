# Builds the wheel, and tries it as a user would: in a clean environment outside the checkout.

manylinux=$tools_dir/manylinux
manylinux_sysroot=$manylinux/x86_64-conda-linux-gnu/sysroot

# Builds against glibc 2.28, with libstdc++ compiled in. The host target would tie it to one LLVM.
use_manylinux_toolchain() {
  [[ $(uname -m) == x86_64 ]] || die "the manylinux wheel is for x86-64"
  [[ -x $manylinux/bin/patchelf ]] ||
    conda_install manylinux gxx_linux-64=13 sysroot_linux-64=2.28 python=3.10 patchelf
  export KILN_LLVM_PREFIX=none KILN_PYTHON_INCLUDE=$manylinux/include/python3.10
  build_options=(--config=manylinux "--repo_env=CC=$manylinux/bin/x86_64-conda-linux-gnu-gcc")
}

# For pip, which may have made this checkout and will then delete it, but not Bazel's output.
stage_for_pip() {
  local was_built=
  [[ ! -e bazel-bin ]] || was_built=1
  [[ -z ${KILN_MANYLINUX:-} ]] || use_manylinux_toolchain
  stage_package "$1"
  # The linker's rpaths name folders of this machine.
  # shellcheck disable=SC2016
  [[ -z ${KILN_MANYLINUX:-} ]] ||
    "$manylinux/bin/patchelf" --set-rpath '$ORIGIN' "$1"/kiln/{bin/kiln,lib/$soname,_native.abi3.so}
  [[ -n $was_built ]] || bazel clean --expunge
}

# auditwheel tags a wheel only if it needs nothing that manylinux_2_28 lacks.
tag_as_manylinux() {
  "$wheel_dir/env/bin/pip" install --quiet auditwheel patchelf
  PATH=$wheel_dir/env/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir "$wheel_dir" "$wheel_dir"/built/*.whl
}

# Runs a program on glibc 2.28 and none of this machine's libraries.
on_oldest_libraries() {
  "$manylinux_sysroot/lib64/ld-linux-x86-64.so.2" --inhibit-cache \
    --library-path "$manylinux_sysroot/lib64:$manylinux_sysroot/usr/lib64:$manylinux/lib" "$@"
}

try_wheel() {
  local site tool
  for tool in cmake make; do have $tool || apt_install $tool; done
  cd "$wheel_dir" || return
  env/bin/pip install --quiet "$1[cu12]" numpy
  env -i "HOME=$PWD" "PATH=$PATH" "KILN_LLVM_PREFIX=$KILN_LLVM_PREFIX" \
    env/bin/python "$root/tests/python/installed.py" "$root/examples"
  [[ -n ${KILN_MANYLINUX:-} ]] || return 0
  site=$(echo "$PWD"/env/lib/python*/site-packages)
  on_oldest_libraries "$site/kiln/bin/kiln" --version
  PYTHONPATH=$site KILN_CACHE_DIR=$PWD/oldest on_oldest_libraries "$manylinux/bin/python3.10" -c \
    'import kiln; kiln.get_runtime().prewarm({"op": "scale"}, archs="sm_90a")'
}

wheel() {
  local out=$root/dist built
  if [[ ${1:-} == --manylinux ]]; then
    export KILN_MANYLINUX=1
    use_manylinux_toolchain
    shift
  fi
  (($# <= 1)) || die "wheel takes at most one folder"
  (($# == 0)) || out=$(from_caller "$1")
  wheel_dir=$(mktemp -d)
  trap 'rm -rf "$wheel_dir"' EXIT
  build
  new_venv "$wheel_dir/env"
  "$wheel_dir/env/bin/pip" wheel --quiet --no-deps --wheel-dir "$wheel_dir/built" .
  if [[ -n ${KILN_MANYLINUX:-} ]]; then tag_as_manylinux; else mv "$wheel_dir"/built/*.whl "$wheel_dir"; fi
  built=$(echo "$wheel_dir"/*.whl)
  (try_wheel "$built")
  install -D -m 644 -t "$out" "$built"
  say "$out/${built##*/} installs and runs"
}
