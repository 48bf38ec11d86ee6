target_sources(rollcall PRIVATE follower.cpp join.cpp losses.cpp records.cpp rounds.cpp verdicts.cpp)
