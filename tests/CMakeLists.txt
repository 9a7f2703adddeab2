# Registers every test in each of its variants. Plain ctest runs the usual ones, and `ctest -C full`
# all of them. See docs/testing.md.

find_package(GTest REQUIRED)

set(uhca_bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/uhca)

# Optimising the cases would take longer than running them.
add_compile_options(-O0)

# The axes of the test matrix, and the values that the default run covers.
set(uhca_axis_chip arbel tavor)
set(uhca_axis_ways all vm mem)
set(uhca_axis_doorbell direct trap)
set(uhca_axis_provider direct trap stock)
set(uhca_axis_path packets) # a test without this axis is on the direct path
set(uhca_usual_values arbel tavor all direct packets)

# uhca_add_test(NAME name COMMAND target-or-program argument...
#               [MATRIX axis...]       a variant for each combination of these axes
#               [ALWAYS value...]      values beyond the usual ones that the default run includes
#               [FULL_ONLY value...]   usual values that the default run leaves out
#               [LABELS own|programs]  `programs` runs Debian's, which sanitized builds leave out
#               [NO_FABRIC]            not under `uhca run --private`
#               [BUSY]                 spins on two cores, so nothing else may run on them
#               [KEEP_ROOT]            stays root if ctest is; every other test gives root up
#               [TIMEOUT seconds] [ENVIRONMENT name=value...])
function(uhca_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "NO_FABRIC;BUSY;KEEP_ROOT" "NAME;TIMEOUT"
                        "COMMAND;MATRIX;ALWAYS;FULL_ONLY;LABELS;ENVIRONMENT")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "uhca_add_test: unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_LABELS)
    set(arg_LABELS own)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  if(UHCA_SANITIZE AND "programs" IN_LIST arg_LABELS)
    return()
  endif()

  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  list(PREPEND arg_COMMAND ${program})

  set(variants /)
  foreach(axis IN LISTS arg_MATRIX)
    if(NOT DEFINED uhca_axis_${axis})
      message(FATAL_ERROR "uhca_add_test: unknown axis ${axis}")
    endif()
    set(shorter ${variants})
    set(variants)
    foreach(value IN LISTS uhca_axis_${axis})
      list(TRANSFORM shorter APPEND /${value} OUTPUT_VARIABLE longer)
      list(APPEND variants ${longer})
    endforeach()
  endforeach()

  foreach(variant IN LISTS variants)
    string(REGEX MATCHALL "[a-z]+" values ${variant})
    uhca_add_variant(${values})
  endforeach()
endfunction()

# One variant of the test that uhca_add_test is adding, whose arg_ variables it reads.
function(uhca_add_variant)
  set(model arbel)
  set(provider uhca)
  set(environment UHCA_BIN=${uhca_bin} ${arg_ENVIRONMENT})
  set(configurations)
  foreach(value IN LISTS ARGN)
    if(value IN_LIST uhca_axis_chip)
      set(model ${value})
    elseif(value IN_LIST uhca_axis_ways AND NOT value STREQUAL "all")
      list(APPEND environment UHCA_WAYS=${value})
    elseif(value STREQUAL "trap")
      list(APPEND environment UHCA_DOORBELL=trap)
    elseif(value STREQUAL "packets")
      list(APPEND environment UHCA_PACKETS=1)
    elseif(value STREQUAL "stock")
      set(provider stock)
    endif()
    if(value IN_LIST arg_FULL_ONLY OR NOT (value IN_LIST uhca_usual_values OR value IN_LIST arg_ALWAYS))
      set(configurations CONFIGURATIONS full)
    endif()
    # The long runs are made once for each chip, not once for each variant.
    if(NOT value IN_LIST uhca_usual_values)
      list(APPEND environment UHCA_TEST_LONG=0)
    endif()
  endforeach()
  list(APPEND environment UHCA_TEST_MODEL=${model} UHCA_TEST_PROVIDER=${provider})

  set(launcher)
  if(NOT arg_KEEP_ROOT)
    list(APPEND launcher ${PROJECT_SOURCE_DIR}/scripts/unprivileged.sh)
  endif()
  if(NOT arg_NO_FABRIC)
    list(APPEND launcher ${uhca_bin} run --private --model ${model} --provider ${provider} --)
  endif()

  string(JOIN . name ${arg_NAME} ${ARGN})
  add_test(NAME ${name} COMMAND ${launcher} ${arg_COMMAND} ${configurations})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" ENVIRONMENT "${environment}"
                                          TIMEOUT ${arg_TIMEOUT})
  if(arg_BUSY)
    set_tests_properties(${name} PROPERTIES PROCESSORS 2)
  endif()
endfunction()

# Every folder here is a suite, apart from support, which they all use.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM lists REPLACE "/.*" "" OUTPUT_VARIABLE folders)
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
