# Lays Kiln out under a prefix, and checks the result as a user would meet it.

soname=libkiln.so.0

# What an installation, a bundle and a wheel share. The products must have been built.
copy_products() {
  local version file
  install -D --strip bazel-bin/tools/kiln "$1/bin/kiln"
  install -D --strip -t "$1/lib" bazel-bin/runtime/$soname
  ln -sf $soname "$1/lib/libkiln.so"
  [[ $KILN_LLVM_PREFIX == none ]] || install --strip -t "$1/lib" bazel-bin/runtime/host/libkiln_host.so
  install -D -m 644 -t "$1/include" runtime/include/kiln.{h,hpp}
  install -D -m 644 -t "$1/include/kiln" runtime/include/kiln/*
  install -D -m 644 -t "$1/share/doc/kiln" THIRD_PARTY_NOTICES
  # kiln.h includes it.
  [[ -e $1/include/dlpack/dlpack.h ]] || install -D -m 644 -t "$1/include/dlpack" \
    "$(bazel info output_base)/external/dlpack/include/dlpack/dlpack.h"
  version=$(bazel-bin/tools/kiln --version)
  for file in pkgconfig/kiln.pc cmake/kiln/kiln-config{,-version}.cmake; do
    sed "s/@VERSION@/$version/; s/@SONAME@/$soname/" "tools/package/${file##*/}.in" |
      install -D -m 644 /dev/stdin "$1/lib/$file"
  done
}

install_kiln() {
  (($# == 1)) || die "install takes one folder, such as /usr/local"
  local prefix
  prefix=$(from_caller "$1")
  build
  copy_products "$prefix"
  say "Kiln $("$prefix/bin/kiln" --version) is installed under $prefix"
}

# Sets as_server to a command that runs a program with no environment, as another user if it can.
choose_server_user() {
  local nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
  ((EUID == 0)) || nobody=(sudo --non-interactive "${nobody[@]}")
  if ! "${nobody[@]}" test -r "$KILN_LLVM_PREFIX/lib" 2>/dev/null; then
    say "skipped: serving as another user, which needs root and an LLVM that all can read"
    nobody=()
  fi
  as_server=("${nobody[@]}" env -i)
}

run_examples() {
  local output
  # Even a builder with the strictest umask must leave kernels that the server can read.
  (umask 077 && KILN_CACHE_DIR=$1/built "$1/moved/bin/kiln" prewarm examples/manifest.jsonl --arch host)
  mv "$1/built" "$1/kernels"
  install -m 644 examples/manifest.jsonl "$1/"
  choose_server_user
  # Only root's kernels serve another user unasked.
  ((EUID == 0)) || as_server+=("KILN_CACHE_TRUST=$EUID")
  output=$("${as_server[@]}" "KILN_CACHE_PATH=$1/kernels" "$1/cmake/serve" "$1/manifest.jsonl" host)
  [[ $output == *$'\nkiln_compiled_total 0\n'* && $output == *$'\nkiln_misses_total 0\n'* ]] ||
    die "the C++ example printed: $output"
  output=$(env -i "LD_LIBRARY_PATH=$1/moved/lib" "$1/loss")
  [[ $output == $'not ready\nlosses: 5.5452 0.0000' ]] || die "the C example printed: $output"
}

examples() {
  local flags tool
  for tool in cmake make pkg-config; do have $tool || apt_install $tool; done
  examples_dir=$(mktemp -d)
  trap 'rm -rf "$examples_dir"' EXIT
  umask 022
  chmod 755 "$examples_dir"

  # An installation must work wherever it is put.
  install_kiln "$examples_dir/prefix"
  mv "$examples_dir/prefix" "$examples_dir/moved"
  read -ra flags < <(PKG_CONFIG_PATH=$examples_dir/moved/lib/pkgconfig pkg-config --cflags --libs kiln)
  cc -std=c99 -Wall -Wextra -Werror examples/loss.c "${flags[@]}" -o "$examples_dir/loss"
  cmake -S examples -B "$examples_dir/cmake" --log-level=WARNING \
    "-DCMAKE_PREFIX_PATH=$examples_dir/moved" '-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror'
  cmake --build "$examples_dir/cmake"

  if [[ $KILN_LLVM_PREFIX == none ]]; then
    say "the examples build; skipped: running them, which needs the host target"
  else
    run_examples "$examples_dir"
    say "the examples build and run"
  fi
}
