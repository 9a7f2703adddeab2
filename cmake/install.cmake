# An installation has the shape of the build tree and names no absolute path, so it can be moved.
# The components are Debian's packages.

set(private lib/uhca)
set(built ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

install(TARGETS uhca_provider DESTINATION ${private} COMPONENT provider)
install(DIRECTORY ${built}/ DESTINATION ${private} COMPONENT provider FILES_MATCHING
        PATTERN libuhca-rdmav*.so PATTERN libuhca-rdmav34.so EXCLUDE PATTERN perftest EXCLUDE)

install(TARGETS uhca DESTINATION bin COMPONENT tools)
install(TARGETS uhca_preload uhca_runtime uhca_api uhca-bench uhca-ipoib uhca-pcap
        DESTINATION ${private} COMPONENT tools)
install(DIRECTORY ${built}/perftest DESTINATION ${private} COMPONENT tools)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME uhca
        COMPONENT tools)
install(DIRECTORY docs/ DESTINATION share/doc/uhca/manual COMPONENT tools)

if(UHCA_POOL)
  set_target_properties(uhca-bench-pool PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS uhca_pool uhca-bench-pool DESTINATION ${private} COMPONENT pool)
endif()

install(DIRECTORY include/uhca DESTINATION include COMPONENT dev)
install(DIRECTORY examples/ DESTINATION share/doc/uhca/examples COMPONENT dev)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(uhcaConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES packaging/uhcaConfig.cmake ${PROJECT_BINARY_DIR}/uhcaConfigVersion.cmake
        DESTINATION lib/cmake/uhca COMPONENT dev)

function(uhca_install_pc name library component description)
  configure_file(packaging/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig COMPONENT ${component})
endfunction()
uhca_install_pc(uhca uhca dev "Addresses and faults of a uhca fabric")
uhca_install_pc(uhcadv uhca-rdmav34 dev "Direct verbs of the uhca provider")
if(UHCA_POOL)
  uhca_install_pc(uhca-pool uhca-pool pool "DPDK pools of registered buffers")
endif()

# The man pages are pages of the manual, so that each fact is written once.
function(uhca_install_man name section page component summary)
  set(made ${PROJECT_BINARY_DIR}/${name}.${section})
  add_custom_command(OUTPUT ${made} DEPENDS docs/${page}.md packaging/man.sh VERBATIM
                     COMMAND packaging/man.sh docs/${page}.md ${made} ${summary}
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_custom_target(man_${name}_${section} ALL DEPENDS ${made})
  install(FILES ${made} DESTINATION share/man/man${section} COMPONENT ${component})
endfunction()
if(UHCA_MAN)
  uhca_install_man(uhca 1 commands tools "run RDMA programs on a software InfiniBand fabric")
  uhca_install_man(uhca-bench 1 benchmarks tools "measure RDMA bandwidth and latency")
  uhca_install_man(uhcadv 7 provider dev "the uhca provider and its direct verbs")
  uhca_install_man(uhca-addresses 7 addresses dev "translate IP addresses to GIDs")
  uhca_install_man(uhca-faults 7 debugging dev "capture and break InfiniBand traffic")
  uhca_install_man(uhca-pool 7 pools dev "DPDK pools of registered buffers")
endif()
