# No other folder refers to this one, so only programs that use streams link it.
target_sources(rollcall PRIVATE batch.cpp channel.cpp generator.cpp item_queue.cpp remote_source.cpp served_stream.cpp
               stream_reader.cpp)
