# cmake -DNM=nm -DLIBRARY=libodla_rs.so -DSTEM=exports -P exports.cmake
#
# Writes what a link needs to export the same symbols as LIBRARY: STEM.flags takes them out of an
# archive, and the version script STEM.map hides all others.

execute_process(COMMAND "${NM}" --dynamic --defined-only --portability "${LIBRARY}"
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "([^ \n]+) [^\n]*" "-u \\1" flags "${listing}")
string(REGEX REPLACE "([^ \n]+) [^\n]*" "\\1;" names "${listing}")
file(WRITE "${STEM}.flags" "${flags}")
file(WRITE "${STEM}.map" "{\nglobal:\n${names}local: *;\n};\n")
