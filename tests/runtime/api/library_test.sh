#!/usr/bin/env bash
# libkiln.so exports the functions of kiln.h and no more, and links neither LLVM nor CUDA.
set -euo pipefail
library=$1
headers=("${@:2}")

declared=$(grep -h '^KILN_API' "${headers[@]}" | grep -oE 'kiln_[a-z0-9_]+\(' | tr -d '(' | sort)
exported=$(nm -D --defined-only --extern-only "$library" | awk '{ print $3 }' | sort)
[[ $declared == *kiln_prewarm* ]]
diff <(echo "$declared") <(echo "$exported")

[[ $(readelf -d "$library") == *"soname: [libkiln.so.0]"* ]]

needed=$(readelf -d "$library" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
[[ $needed == *libc.so* ]]
if grep -vE '^(lib(c|m|dl|pthread|stdc\+\+|gcc_s|asan|ubsan|tsan)\.so|ld-linux)' <<<"$needed"; then
  echo "libkiln.so must not link the libraries above"
  exit 1
fi
