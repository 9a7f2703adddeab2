# How every target is compiled, and where its output goes.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Most of a file's time goes to its headers, so each target is compiled as one unit. While editing,
# OFF is quicker; clang-tidy checks that each file also stands alone.
option(CMAKE_UNITY_BUILD "Compile each target as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# The build tree has the shape of an installation, so that bin/uhca finds its libraries in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/uhca)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers -ffunction-sections -fdata-sections
                    $<$<BOOL:${UHCA_WERROR}>:-Werror>)
add_link_options(LINKER:--gc-sections)

# The preload enters programs that have no sanitizer runtime, so it sets UHCA_UNSANITIZED.
if(UHCA_SANITIZE)
  set(sanitized $<NOT:$<BOOL:$<TARGET_PROPERTY:UHCA_UNSANITIZED>>>)
  add_compile_options($<${sanitized}:-fsanitize=${UHCA_SANITIZE}> -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options($<${sanitized}:-fsanitize=${UHCA_SANITIZE}>)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
endif()

# For a library that is loaded into other people's programs: it brings its own C++ runtime and
# exports none of it, so that nothing can clash with the program's.
function(uhca_self_contained target)
  if(NOT UHCA_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL
                        LINKER:-z,defs)
  endif()
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-z,now)
endfunction()
