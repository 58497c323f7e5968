# Builds, packages and tests the Python package.

python_env=$tools_dir/python

# A virtual environment with PyTorch and the rest of tests/python/requirements.txt.
set_up_python_env() {
  local requirements=tests/python/requirements.txt
  cmp -s $requirements "$python_env/requirements.txt" && return
  say "installing $requirements into $python_env"
  new_venv "$python_env"
  "$python_env/bin/pip" install --quiet --no-compile -r $requirements >&2 ||
    die "pip could not install $requirements"
  cp $requirements "$python_env/"
}

new_venv() {
  need_python
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  python3 -m venv --clear "$1"
}

# Makes FOLDER/kiln the whole package: the source, the extension, the command and the host target.
stage_package() {
  local package=$1/kiln extension=runtime/python/native/_native.abi3.so
  build //runtime/python/native:_native.abi3.so
  rm -rf "$package"
  mkdir -p "$1"
  cp -r runtime/python/kiln "$package"
  find "$package" -name __pycache__ -prune -exec rm -rf {} +
  install --strip -t "$package" bazel-bin/$extension bazel-bin/tools/kiln
  if [[ $KILN_LLVM_PREFIX != none ]]; then
    install --strip -t "$package" bazel-bin/runtime/host/libkiln_host.so
  fi
}

# For pip, which may have made this checkout and will then delete it, but not Bazel's output.
stage_for_pip() {
  local was_built=
  [[ ! -e bazel-bin ]] || was_built=1
  stage_package "$1"
  [[ -n $was_built ]] || bazel clean --expunge
}

run_python() {
  set_up_python_env
  stage_package dist/python >&2
  (cd "$caller_dir" && PYTHONPATH=$root/dist/python "$python_env/bin/python" "$@")
}

run_pytest() {
  caller_dir=$root run_python -m pytest --numprocesses=auto "$@"
}

# Builds the wheel, and tries it as a user would: in a clean environment outside the checkout.
wheel() {
  local out=$root/dist built
  (($# <= 1)) || die "wheel takes at most one folder"
  (($# == 0)) || out=$(from_caller "$1")
  wheel_dir=$(mktemp -d)
  trap 'rm -rf "$wheel_dir"' EXIT
  build
  new_venv "$wheel_dir/env"
  "$wheel_dir/env/bin/pip" wheel --quiet --no-deps --wheel-dir "$wheel_dir" .
  built=$(echo "$wheel_dir"/*.whl)
  "$wheel_dir/env/bin/pip" install --quiet "${built}[cu12]" numpy
  (cd "$wheel_dir" && env -i "HOME=$wheel_dir" "KILN_LLVM_PREFIX=$KILN_LLVM_PREFIX" \
    env/bin/python "$root/tests/python/installed.py")
  install -D -m 644 -t "$out" "$built"
  say "$out/${built##*/} installs and runs"
}
