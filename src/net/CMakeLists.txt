target_sources(rollcall_store PRIVATE async_socket.cpp connection.cpp endpoint.cpp framing.cpp handshake.cpp loop.cpp
               socket.cpp tcp_watchdog.cpp)
