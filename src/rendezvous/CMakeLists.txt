target_sources(rollcall_cold PRIVATE address_file.cpp announce.cpp discovery.cpp hosting.cpp interfaces.cpp launcher.cpp
               parallel.cpp plan.cpp pmi.cpp pmix.cpp port_probe.cpp report.cpp schemes.cpp url.cpp)
target_link_libraries(rollcall PRIVATE ${CMAKE_DL_LIBS})
