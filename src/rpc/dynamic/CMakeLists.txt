# No other folder refers to this one, so only programs that use it link it.
target_sources(rollcall PRIVATE any.cpp calls.cpp function_type.cpp handlers.cpp read_value.cpp type.cpp
               write_value.cpp)
