# The programs that scripts/bench runs. A peer that is not installed is left out of the table.

add_custom_target(benchmarks)

add_library(bench_harness STATIC processes.cpp workloads.cpp)
target_include_directories(bench_harness PUBLIC .)
target_link_libraries(bench_harness PUBLIC Threads::Threads)
rollcall_set_options(bench_harness)

# rollcall_add_benchmark(<name> <source> [<library>...]) builds the program bench_<name>.
function(rollcall_add_benchmark name source)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE bench_harness ${ARGN})
  rollcall_set_options(bench_${name})
  add_dependencies(benchmarks bench_${name})
endfunction()

rollcall_add_benchmark(rollcall rollcall.cpp rollcall::rollcall)
target_sources(bench_rollcall PRIVATE shapes.cpp)
rollcall_add_benchmark(c10d c10d.cpp rollcall::store)

rollcall_add_benchmark(startup startup.cpp rollcall::rollcall)
add_dependencies(bench_startup rollcall_cli)
rollcall_add_benchmark(recovery recovery.cpp rollcall::rollcall)
add_dependencies(bench_recovery rollcall_cli)
rollcall_add_benchmark(simulated simulated.cpp rollcall::rollcall)
rollcall_use_internals(bench_simulated)

add_subdirectory(peers)
