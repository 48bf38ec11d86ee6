target_sources(rollcall_store PRIVATE
  alarm.cpp barrier.cpp channel.cpp dial.cpp hosting.cpp key_table.cpp memory_store.cpp output_queue.cpp
  protocol.cpp rules.cpp server.cpp session.cpp store.cpp table_service.cpp tcp_store.cpp)
