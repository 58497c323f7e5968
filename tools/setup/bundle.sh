# Makes a folder that runs on a GPU machine with nothing but a driver and NVRTC.

bundle_limit_mib=48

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
  build "${tests[@]}"

  rm -rf "$out"
  KILN_LLVM_PREFIX=none stage_package "$out/python"
  ln -s python/kiln/{bin,include,lib,share} "$out/"
  mkdir "$out/tests"
  cp tools/setup/run-tests "$out/"
  for label in "${tests[@]}"; do
    path=${label#//}
    [[ ! -e $out/tests/${label#*:} ]] || die "two GPU tests are named ${label#*:}"
    strip -o "$out/tests/${label#*:}" "bazel-bin/${path/://}"
  done
  install -D -t "$out/tests/pytorch" tests/pytorch/*.py
  install -D -m 644 -t "$out/tests/python" tests/python/*.py
  install -D -m 644 -t "$out/examples" examples/*.py
  cp -r examples/operators "$out/examples/"

  size=$(du -sm "$out" | cut -f1)
  ((size < bundle_limit_mib)) || die "$out is $size MiB; the limit is $bundle_limit_mib"
  say "$out is ready ($size MiB); its run-tests script runs the GPU tests"
}
