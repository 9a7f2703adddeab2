# Targets: uhca::command (the program), uhca::uhca (addresses and faults), uhca::dv (direct verbs),
# and uhca::pool if that part is installed.

if(TARGET uhca::command)
  return()
endif()
get_filename_component(_uhca_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_uhca_prefix "${_uhca_prefix}/../../.." ABSOLUTE)

add_executable(uhca::command IMPORTED)
set_target_properties(uhca::command PROPERTIES IMPORTED_LOCATION "${_uhca_prefix}/bin/uhca")

function(_uhca_import target file)
  if(EXISTS "${_uhca_prefix}/lib/uhca/${file}")
    add_library(uhca::${target} SHARED IMPORTED)
    set_target_properties(uhca::${target} PROPERTIES
      IMPORTED_LOCATION "${_uhca_prefix}/lib/uhca/${file}"
      IMPORTED_SONAME ${file}
      INTERFACE_INCLUDE_DIRECTORIES "${_uhca_prefix}/include"
      INTERFACE_LINK_LIBRARIES ibverbs)
  endif()
endfunction()
_uhca_import(uhca libuhca.so)
_uhca_import(dv libuhca-rdmav34.so)
_uhca_import(pool libuhca-pool.so)
