target_sources(rollcall PRIVATE calling_lane.cpp capnp_callee.cpp capnp_caller.cpp descriptor_keeper.cpp dialer.cpp
               lane.cpp lane_reader.cpp lane_writer.cpp link_opener.cpp local_transport.cpp rpc_connection.cpp
               serving_lane.cpp shm_region.cpp shm_stream.cpp tcp_stream.cpp)
