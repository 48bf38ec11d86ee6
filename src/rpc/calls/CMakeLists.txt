target_sources(rollcall PRIVATE call.cpp dispatcher.cpp figures.cpp handlers.cpp incoming_call.cpp library_copies.cpp
               link.cpp link_flow.cpp links.cpp list_function.cpp outgoing_call.cpp registry.cpp session.cpp)
