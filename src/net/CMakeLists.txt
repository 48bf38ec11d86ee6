target_sources(rollcall_store PRIVATE async_socket.cpp connect_race.cpp connection.cpp credentials.cpp endpoint.cpp framing.cpp
               handshake.cpp loop.cpp openssl.cpp socket.cpp tcp_watchdog.cpp tls.cpp)
