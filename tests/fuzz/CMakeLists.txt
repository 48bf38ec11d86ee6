# One libFuzzer program for each <name>_fuzz.cpp; scripts/fuzz runs them, with <name>.dict if there is one.
# They link the few sources that they need, not the libraries, so that they are quick to build.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "The fuzzers need Clang: use the fuzz preset, or scripts/fuzz")
endif()
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
add_custom_target(fuzzers)

# A library of instrumented sources, named from src/, and of the schemas that they use.
function(rollcall_add_fuzzed_library target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;SCHEMAS")
  list(TRANSFORM ARG_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
  list(TRANSFORM ARG_SCHEMAS REPLACE ".+" "${ROLLCALL_GENERATED_DIR}/schema/\\0.capnp.c++")
  set_source_files_properties(${ARG_SCHEMAS} PROPERTIES GENERATED ON)
  add_library(${target} STATIC ${ARG_SOURCES} ${ARG_SCHEMAS})
  add_dependencies(${target} rollcall_generated)
  rollcall_set_options(${target})
  rollcall_use_internals(${target})
endfunction()

rollcall_add_fuzzed_library(rollcall_fuzz_common SCHEMAS handshake SOURCES base/background.cpp base/error.cpp
                            base/exit.cpp base/fork.cpp base/log.cpp base/settings.cpp base/system.cpp base/text.cpp
                            net/connection.cpp net/credentials.cpp net/endpoint.cpp net/framing.cpp net/openssl.cpp
                            net/socket.cpp net/tcp_watchdog.cpp net/tls.cpp)
target_include_directories(rollcall_fuzz_common PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rollcall_fuzz_common PUBLIC CapnProto::capnp OpenSSL::SSL OpenSSL::Crypto spdlog::spdlog Threads::Threads)

# rollcall_add_fuzzer(<name> [SOURCES ...] [SCHEMAS ...] [LIBRARIES ...]): what it needs beyond the above.
function(rollcall_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;SCHEMAS;LIBRARIES")
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  add_dependencies(fuzzers ${name}_fuzz)
  rollcall_set_options(${name}_fuzz)
  rollcall_use_internals(${name}_fuzz)
  if(ARG_SOURCES OR ARG_SCHEMAS)
    rollcall_add_fuzzed_library(rollcall_fuzz_${name} SOURCES ${ARG_SOURCES} SCHEMAS ${ARG_SCHEMAS})
    target_link_libraries(rollcall_fuzz_${name} PRIVATE rollcall_fuzz_common ${ARG_LIBRARIES})
    target_link_libraries(${name}_fuzz PRIVATE rollcall_fuzz_${name})
  endif()
  target_link_libraries(${name}_fuzz PRIVATE rollcall_fuzz_common ${ARG_LIBRARIES})
endfunction()

rollcall_add_fuzzer(endpoint)
rollcall_add_fuzzer(framing)
rollcall_add_fuzzer(handshake SOURCES net/handshake.cpp)
rollcall_add_fuzzer(settings)
rollcall_add_fuzzer(rendezvous SOURCES rendezvous/address_file.cpp rendezvous/launcher.cpp
                    rendezvous/pmi.cpp rendezvous/url.cpp)
rollcall_add_fuzzer(store_reply SCHEMAS store SOURCES store/core/output_queue.cpp store/tcp/protocol.cpp store/core/rules.cpp)
rollcall_add_fuzzer(store_request SOURCES store/c10d/protocol.cpp store/c10d/service.cpp store/core/key_table.cpp
                    store/proxy/merging_service.cpp store/tcp/request_session.cpp store/tcp/table_service.cpp
                    LIBRARIES rollcall_fuzz_store_reply)
rollcall_add_fuzzer(values SOURCES rpc/values/blocks.cpp rpc/values/codec.cpp rpc/values/payload.cpp
                    rpc/values/tensor.cpp rpc/values/shared_blocks.cpp base/memory_file.cpp)
rollcall_add_fuzzer(dynamic SOURCES rpc/dynamic/any.cpp rpc/dynamic/read_value.cpp rpc/dynamic/type.cpp
                    rpc/dynamic/write_value.cpp LIBRARIES rollcall_fuzz_values)
rollcall_add_fuzzer(records SCHEMAS job stats worker_info
                    SOURCES cli/run/elastic_records.cpp cli/run/node_records.cpp membership/records.cpp
                    membership/roster.cpp membership/wire.cpp rpc/control/stats_wire.cpp)
rollcall_add_fuzzer(lane SCHEMAS lane SOURCES rpc/calls/call.cpp base/spin_lock.cpp rpc/transports/lane_reader.cpp
                    rpc/transports/lane_writer.cpp rpc/values/mapped_segment.cpp rpc/values/shared_transfer.cpp
                    LIBRARIES rollcall_fuzz_values)
if(ROLLCALL_HAS_ETCD)
  rollcall_add_fuzzer(etcd SOURCES store/etcd/messages.cpp)
endif()
