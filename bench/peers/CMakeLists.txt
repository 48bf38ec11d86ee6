rollcall_add_benchmark(socket socket.cpp)

rollcall_add_benchmark(capnp capnp.cpp CapnProto::capnp-rpc)
rollcall_add_schema(bench_capnp peer)
rollcall_use_internals(bench_capnp)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_CXX_FOUND)
  rollcall_add_benchmark(mpi mpi.cpp MPI::MPI_CXX)
endif()

find_package(PkgConfig)
pkg_check_modules(GRPC IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
if(GRPC_FOUND AND PROTOC AND GRPC_CPP_PLUGIN)
  set(folder ${ROLLCALL_GENERATED_DIR}/grpc)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/peer.pb.cc ${folder}/peer.grpc.pb.cc
    COMMAND ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${folder} --grpc_out=${folder}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} peer.proto
    DEPENDS peer.proto
    VERBATIM)
  add_custom_target(bench_grpc_stubs DEPENDS ${folder}/peer.pb.cc)
  add_dependencies(rollcall_generated bench_grpc_stubs)

  rollcall_add_benchmark(grpc grpc.cpp PkgConfig::GRPC)
  add_dependencies(bench_grpc bench_grpc_stubs)
  target_sources(bench_grpc PRIVATE ${folder}/peer.pb.cc ${folder}/peer.grpc.pb.cc)
  target_include_directories(bench_grpc SYSTEM PRIVATE ${folder})
endif()
