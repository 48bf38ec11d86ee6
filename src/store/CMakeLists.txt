target_sources(rollcall_store PRIVATE
  core/barrier.cpp core/dialer.cpp core/interruptible_poll.cpp core/key_table.cpp core/memory_store.cpp
  core/output_queue.cpp core/rules.cpp core/silence_meter.cpp core/store.cpp
  c10d/c10d_store.cpp c10d/connection.cpp c10d/protocol.cpp c10d/service.cpp
  tcp/channel.cpp tcp/dial.cpp tcp/hosting.cpp tcp/protocol.cpp tcp/request_session.cpp tcp/server.cpp
  tcp/table_service.cpp tcp/tcp_store.cpp
  proxy/merging_service.cpp proxy/proxy.cpp
  redial.cpp)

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
