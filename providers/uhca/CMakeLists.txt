add_library(uhca_provider SHARED
  address_handle.cpp completion_queue.cpp context.cpp device.cpp device_link.cpp direct_verbs.cpp
  domain.cpp poll.cpp post_receive.cpp post_send.cpp qp_table.cpp queue_pair.cpp records.cpp
  regions.cpp shared_receive_queue.cpp verbs_abi.cpp)
target_include_directories(uhca_provider PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(uhca_provider PUBLIC ibverbs PRIVATE uhca_hw)
target_link_options(uhca_provider PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(uhca_provider PROPERTIES
  OUTPUT_NAME uhca-rdmav34
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
uhca_self_contained(uhca_provider)

# Later releases of libibverbs look for the same file under other names.
foreach(suffix 57 59 64 65)
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  file(CREATE_LINK libuhca-rdmav34.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libuhca-rdmav${suffix}.so
       SYMBOLIC)
endforeach()
