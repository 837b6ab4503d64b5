# Writes the file `ptx` as the string `name`, in a header beside it.
file(READ "${ptx}" digits HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," letters "${digits}")
file(WRITE "${ptx}.h" "#pragma once\nstatic const char ${name}[] = {${letters}0};\n")
