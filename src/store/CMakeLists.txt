target_sources(rollcall_store PRIVATE
  alarm.cpp barrier.cpp c10d_connection.cpp c10d_protocol.cpp c10d_service.cpp c10d_store.cpp channel.cpp dial.cpp
  hosting.cpp key_table.cpp memory_store.cpp merging_service.cpp output_queue.cpp protocol.cpp proxy.cpp rules.cpp
  server.cpp session.cpp store.cpp table_service.cpp tcp_store.cpp)

option(ROLLCALL_WITH_ETCD "Build EtcdStore, which needs libcurl and nlohmann-json" ON)
set(ROLLCALL_HAS_ETCD OFF CACHE INTERNAL "Whether EtcdStore is built")
if(ROLLCALL_WITH_ETCD)
  # Only their headers are needed: libcurl is loaded when the first EtcdStore is made.
  find_path(ROLLCALL_CURL_INCLUDE_DIR curl/curl.h)
  find_path(ROLLCALL_JSON_INCLUDE_DIR nlohmann/json.hpp)
  if(ROLLCALL_CURL_INCLUDE_DIR AND ROLLCALL_JSON_INCLUDE_DIR)
    set(ROLLCALL_HAS_ETCD ON CACHE INTERNAL "Whether EtcdStore is built")
    target_sources(rollcall_store PRIVATE etcd/cluster.cpp etcd/etcd_store.cpp etcd/http.cpp etcd/lease.cpp
                   etcd/messages.cpp etcd/writer.cpp)
    target_include_directories(rollcall_store SYSTEM PRIVATE ${ROLLCALL_CURL_INCLUDE_DIR} ${ROLLCALL_JSON_INCLUDE_DIR})
    target_compile_definitions(rollcall_store PUBLIC ROLLCALL_HAS_ETCD)
    target_link_libraries(rollcall_store PRIVATE ${CMAKE_DL_LIBS})
  else()
    message(WARNING "EtcdStore is left out: install libcurl4-openssl-dev and nlohmann-json3-dev, "
                    "or set ROLLCALL_WITH_ETCD=OFF")
  endif()
endif()
