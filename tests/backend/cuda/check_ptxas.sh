#!/usr/bin/env bash
# Usage: check_ptxas.sh PTXAS FILE...
# Assembles the PTX in each file (an object, or plain text) for the GPUs it is built for. Fails on
# what ptxas only mentions but a kernel pays for dearly: a spill, a stack frame, or a C75xx note
# (wgmmas serialised, a fence injected, setmaxnreg ignored).
set -euo pipefail

ptxas=$1
shift
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

kernels=0
status=0
for file; do
  # A fat binary holds the PTX for each target as one C string.
  while IFS= read -r -d '' ptx; do
    printf '%s\n' "$ptx" >"$scratch/kernel.ptx"
    architecture=$(grep -om1 'sm_[0-9]*a\?' <(grep '^\.target' "$scratch/kernel.ptx"))
    report=$("$ptxas" -v -arch="$architecture" -o /dev/null "$scratch/kernel.ptx" 2>&1) || {
      echo "$report"
      exit 2
    }
    kernels=$((kernels + $(grep -c 'bytes stack frame' <<<"$report" || true)))
    if grep -qE '[1-9][0-9]* bytes (stack frame|spill)|C75[0-9][0-9]' <<<"$report"; then
      printf 'FAILED: %s for %s\n%s\n' "$file" "$architecture" "$report"
      status=1
    fi
  done < <(grep -az '\.target sm_' "$file")
done

echo "assembled $kernels kernels"
((kernels > 0)) || exit 2
exit "$status"
