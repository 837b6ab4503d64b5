# find_package(warpmail) gives the targets warpmail::warpmail and warpmail::static, and this function:
#
#   warpmail_add_handlers(TARGET SOURCE.cu [NVCC-OPTION...])
#
# It compiles the handlers to PTX, and gives TARGET the header SOURCE.ptx.h with the string SOURCE_ptx.
# nvcc is WARPMAIL_NVCC, or else is looked for in NVCC, CUDA_HOME, CUDA_PATH, PATH and /usr/local/cuda.
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "warpmail needs CMake 3.20 or newer, and this is ${CMAKE_VERSION}")
endif()
get_filename_component(_warpmail_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET warpmail::warpmail)
  add_library(warpmail::warpmail SHARED IMPORTED)
  set_target_properties(warpmail::warpmail PROPERTIES
    IMPORTED_LOCATION "${_warpmail_prefix}/lib/libwarpmail.so.1"
    IMPORTED_SONAME libwarpmail.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_warpmail_prefix}/include")
  add_library(warpmail::static STATIC IMPORTED)
  set_target_properties(warpmail::static PROPERTIES
    IMPORTED_LOCATION "${_warpmail_prefix}/lib/libwarpmail.a"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m"
    INTERFACE_INCLUDE_DIRECTORIES "${_warpmail_prefix}/include")
endif()

function(warpmail_add_handlers target source)
  if(NOT WARPMAIL_NVCC AND DEFINED ENV{NVCC})
    set(WARPMAIL_NVCC "$ENV{NVCC}" CACHE FILEPATH "The compiler of warpmail's handlers")
  endif()
  find_program(WARPMAIL_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT WARPMAIL_NVCC)
    message(FATAL_ERROR "${source} needs nvcc: install the CUDA toolkit, or set WARPMAIL_NVCC to its path")
  endif()
  get_filename_component(source "${source}" ABSOLUTE)
  get_filename_component(stem "${source}" NAME_WLE)
  string(MAKE_C_IDENTIFIER "${stem}_ptx" name)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/warpmail/${target}")
  set(ptx "${folder}/${stem}.ptx")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${ptx}.h" BYPRODUCTS "${ptx}"
    COMMAND "${WARPMAIL_NVCC}" -ptx -rdc=true -arch=compute_75 -std=c++17 ${ARGN}
            "-I${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../include" -MD -MF "${ptx}.d" -MT "${ptx}.h" "${source}" -o "${ptx}"
    COMMAND "${CMAKE_COMMAND}" "-Dptx=${ptx}" "-Dname=${name}" -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.cmake"
    DEPENDS "${source}" DEPFILE "${ptx}.d"
    COMMENT "Compiling the handlers in ${stem}.cu" VERBATIM)
  target_sources(${target} PRIVATE "${ptx}.h")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
