find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(uhca-bench
               area.cpp bandwidth.cpp channel.cpp completion_queue.cpp device.cpp endpoint.cpp
               handshake.cpp histogram.cpp json_report.cpp latency.cpp local.cpp main.cpp
               payload.cpp receiver.cpp run.cpp sender.cpp settings.cpp shape.cpp table_report.cpp
               rdma_channel.cpp rdma_links.cpp switchboard.cpp watch.cpp)
set_target_properties(uhca-bench PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_compile_definitions(uhca-bench PRIVATE UHCA_VERSION="${PROJECT_VERSION}")
target_link_libraries(uhca-bench PRIVATE uhca_text ibverbs rdmacm CLI11::CLI11
                                         nlohmann_json::nlohmann_json)

# perftest's names, in a folder that is on nobody's PATH unless they put it there.
set(aliases ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/perftest)
file(MAKE_DIRECTORY ${aliases})
foreach(verb IN ITEMS send write read atomic)
  foreach(measure IN ITEMS bw lat)
    file(CREATE_LINK ../uhca-bench ${aliases}/ib_${verb}_${measure} SYMBOLIC)
  endforeach()
endforeach()

if(UHCA_POOL)
  add_library(uhca-bench-pool MODULE pool_module.cpp)
  target_link_libraries(uhca-bench-pool PRIVATE uhca_pool)
  add_dependencies(uhca-bench uhca-bench-pool)
endif()
