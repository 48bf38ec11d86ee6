target_sources(rollcall PRIVATE address_file.cpp announce.cpp discovery.cpp interfaces.cpp launcher.cpp meeting.cpp
               parallel.cpp patience.cpp pmi.cpp pmix.cpp report.cpp schemes.cpp seat.cpp url.cpp)
target_link_libraries(rollcall PRIVATE ${CMAKE_DL_LIBS})
