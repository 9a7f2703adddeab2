# Only the daemon has this part of the engine.
add_library(uhca_packet_engine STATIC
  engine.cpp requester.cpp requester_answers.cpp requester_sending.cpp responder.cpp
  responder_effects.cpp station.cpp)
target_link_libraries(uhca_packet_engine PUBLIC uhca_event_loop uhca_hca uhca_packet)
