add_library(uhca_preload MODULE descriptors.cpp mappings.cpp paths.cpp processes.cpp runtime.cpp
                                signals.cpp symbols.cpp waits.cpp)
# Its tail call must be one in every build type.
set_source_files_properties(symbols.cpp PROPERTIES COMPILE_OPTIONS "-O2;-foptimize-sibling-calls")
set_target_properties(uhca_preload PROPERTIES OUTPUT_NAME uhca-preload UHCA_UNSANITIZED ON
                                              LINKER_LANGUAGE C)
target_include_directories(uhca_preload PRIVATE ${PROJECT_SOURCE_DIR}/lib)
# It needs nothing but libc. Cancelled threads unwind through its wrappers, which therefore have
# unwind tables but no exception handling; and it defines the functions that fortifying renames.
target_compile_options(uhca_preload PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics
                       -fasynchronous-unwind-tables -fno-delete-null-pointer-checks -U_FORTIFY_SOURCE)
target_link_options(uhca_preload PRIVATE LINKER:-z,defs LINKER:--as-needed)
