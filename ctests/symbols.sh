#!/usr/bin/env bash
# symbols.sh LIBRARY HEADER: the library exports what the headers declare, and nothing else,
# and every name of the headers is among those that abi.c holds fixed.
set -euo pipefail

exported=$(nm -D --defined-only "$1" | awk '{ print $3 }' | sort)
# TVM's own headers declare what its modules import.
imported='TVM(APISetLastError|FuncCall|Backend((Alloc|Free)Workspace|Parallel(Launch|Barrier)|GetFuncFromEnv))'
[[ $(grep -cxE "$imported" <<<"$exported") == 7 ]]
exported=$(grep -vxE "$imported" <<<"$exported")
declared=$(cat "$2" "${2%/*}/odlax_tvm.h" | grep -v '^ *//' |
  grep -oE '\b(odlax?_|UTVM|MicroTVM)[A-Z][A-Za-z0-9_]*\(' | tr -d '(' | sort -u)
diff -u --label declared --label exported <(echo "$declared") <(echo "$exported")

names() { cat "$@" | grep -v '^ *//' | grep -oE '\b(odlax?|ODLAX?|OVI|BF16)_\w+' | sort -u; }
promised=$(names "${0%/*}"/{abi.c,functions.inc})
unpromised=$(comm -23 <(names "${2%/*}"/*.h | grep -vE '_H_?$') <(echo "$promised"))
[[ -z $unpromised ]] || { echo "add to abi.c or functions.inc:" $unpromised; exit 1; }

dynamic=$(readelf --dynamic "$1")
grep 'SONAME.*libodla_rs\.so' <<<"$dynamic"
grep NODELETE <<<"$dynamic"
