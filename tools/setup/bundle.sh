# Makes a folder that runs on a GPU machine with nothing but a driver and NVRTC.

bundle_limit_mib=40

bundle() {
  local out=$root/dist/kiln labels tests label path size
  (($# <= 1)) || die "bundle takes at most one folder"
  (($# == 0)) || out=$(from_caller "$1")
  # The folder is replaced whole, so it must not be one that holds anything else.
  [[ ! -e $out || -e $out/run-tests && -e $out/lib || -z $(ls -A "$out") ]] ||
    die "$out exists and is not a bundle"

  labels=$(bazel query --noshow_progress 'attr(tags, "[\[ ]gpu[,\]]", kind(cc_test, //...))')
  [[ -n $labels ]] || die "no cc_test is tagged gpu"
  mapfile -t tests <<<"$labels"
  bazel build //tools:kiln //runtime:libkiln.so "${tests[@]}"

  rm -rf "$out"
  mkdir -p "$out"/{bin,lib,include/dlpack,tests}
  cp tools/setup/run-tests "$out/"
  strip -o "$out/bin/kiln" bazel-bin/tools/kiln
  strip --strip-unneeded -o "$out/lib/libkiln.so" bazel-bin/runtime/libkiln.so
  cp runtime/include/kiln.{h,hpp} "$out/include/"
  bundle_dlpack "$out/include/dlpack"
  for label in "${tests[@]}"; do
    path=${label#//}
    [[ ! -e $out/tests/${label#*:} ]] || die "two GPU tests are named ${label#*:}"
    strip -o "$out/tests/${label#*:}" "bazel-bin/${path/://}"
  done
  if compgen -G 'tests/pytorch/*.py' >/dev/null; then
    install -D -t "$out/tests/pytorch" tests/pytorch/*.py
  fi

  size=$(du -sm "$out" | cut -f1)
  ((size < bundle_limit_mib)) || die "$out is $size MiB; the limit is $bundle_limit_mib"
  say "$out is ready ($size MiB); its run-tests script runs the GPU tests"
}

# kiln.h includes dlpack.h, so it travels too, with the licence that redistribution calls for.
bundle_dlpack() {
  local licence=/usr/share/common-licenses/Apache-2.0
  cp "$(bazel info output_base)/external/dlpack/include/dlpack/dlpack.h" "$1/"
  cat >"$1/NOTICE" <<'END'
dlpack.h is an unmodified part of DLPack, copyright by its contributors, and is distributed under
the Apache License, Version 2.0 (https://www.apache.org/licenses/LICENSE-2.0).
END
  [[ ! -e $licence ]] || cp $licence "$1/LICENSE"
}
