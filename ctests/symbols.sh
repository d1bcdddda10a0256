#!/usr/bin/env bash
# symbols.sh LIBRARY HEADER: the library exports what the headers declare, and nothing else.
set -euo pipefail

exported=$(nm -D --defined-only "$1" | awk '{ print $3 }' | sort)
# TVM's own headers declare what its modules import.
imported='TVM(APISetLastError|FuncCall|Backend((Alloc|Free)Workspace|Parallel(Launch|Barrier)|GetFuncFromEnv))'
[[ $(grep -cxE "$imported" <<<"$exported") == 7 ]]
exported=$(grep -vxE "$imported" <<<"$exported")
declared=$(cat "$2" "${2%/*}/odlax_tvm.h" | grep -v '^ *//' |
  grep -oE '\b(odlax?_|UTVM|MicroTVM)[A-Z][A-Za-z0-9_]*\(' | tr -d '(' | sort -u)
diff -u --label declared --label exported <(echo "$declared") <(echo "$exported")

dynamic=$(readelf --dynamic "$1")
grep 'SONAME.*libodla_rs\.so' <<<"$dynamic"
grep NODELETE <<<"$dynamic"
