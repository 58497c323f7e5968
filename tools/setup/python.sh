# Builds and tests the Python package.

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

# Makes FOLDER/kiln the whole package: the source, the extension, and an installation for C and C++.
stage_package() {
  local package=$1/kiln extension=runtime/python/native/_native.abi3.so
  build //runtime/python/native:_native.abi3.so
  rm -rf "$package"
  mkdir -p "$1"
  cp -r runtime/python/kiln "$package"
  find "$package" -name __pycache__ -prune -exec rm -rf {} +
  install --strip -t "$package" bazel-bin/$extension
  copy_products "$package"
}

run_python() {
  set_up_python_env
  stage_package dist/python >&2
  (cd "$caller_dir" && PYTHONPATH=$root/dist/python "$python_env/bin/python" "$@")
}

run_pytest() {
  caller_dir=$root run_python -m pytest --numprocesses=auto "$@"
}
