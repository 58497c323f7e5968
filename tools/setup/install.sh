# The three sources of software: the distribution, conda-forge and Python wheels.

tools_dir=${XDG_CACHE_HOME:-$HOME/.cache}/kiln-dev

say() { echo "tools/dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { type -P "$1" >/dev/null; }

# Prints a path that was given on the command line as an absolute one.
from_caller() { (cd "$caller_dir" && realpath -m -- "$1"); }

# Runs apt-get as root, and fails where that cannot be done.
apt_get() {
  have apt-get || return
  local run=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    have sudo || return
    run=(sudo "${run[@]}")
  fi
  "${run[@]}" "$@" >/dev/null
}

# A new machine has no package lists. One unreachable source need not stop an installation.
apt_refresh() {
  [[ -n ${apt_refreshed:-} ]] || apt_get update || true
  apt_refreshed=1
}

# Succeeds if the distribution has PACKAGE.
apt_offers() {
  have apt-cache || return
  apt_refresh
  [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]
}

apt_try_install() {
  say "installing $*"
  apt_refresh
  apt_get install -y --no-install-recommends "$@"
}

apt_install() {
  apt_try_install "$@" ||
    die "cannot install system packages. As root, install these (Debian and Ubuntu names):
    apt-get install $*"
}

need_python() { have python3 || apt_install python3; }

# Unpacks wheels into $tools_dir/NAME. The folder appears only once it is complete.
wheel_install() {
  local folder=$tools_dir/$1
  shift
  python3 -m pip --version &>/dev/null || apt_install python3-pip
  say "installing $* into $folder"
  rm -rf "$folder" "$folder.partial"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-deps \
    --target "$folder.partial" "$@" >&2 || die "pip could not install $*"
  mv "$folder.partial" "$folder"
}

conda_tool() { type -P micromamba || type -P mamba || type -P conda; }

have_conda() { conda_tool >/dev/null; }

# Makes $tools_dir/NAME an environment of conda-forge packages, with or without a conda tool.
conda_install() {
  local prefix=$tools_dir/$1 create
  shift
  if have_conda; then
    create=("$(conda_tool)" create --yes --override-channels -c conda-forge -p)
  else
    [[ -d $tools_dir/rattler ]] || wheel_install rattler 'py-rattler==0.30.*'
    create=(env "PYTHONPATH=$tools_dir/rattler" python3 tools/setup/conda_create.py)
  fi
  say "installing $* from conda-forge into $prefix"
  # An environment cannot be moved into place, so a failed one is removed instead.
  rm -rf "$prefix"
  "${create[@]}" "$prefix" "$@" >&2 || {
    rm -rf "$prefix"
    die "could not install $* from conda-forge"
  }
}
