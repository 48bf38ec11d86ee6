// A plugin that calls one of its own functions in the job that plugin_host.cpp has joined.
#include <rollcall/rollcall.h>

int triple(int value) { return 3 * value; }
ROLLCALL_REGISTER(triple);

extern "C" int run_plugin() { return rollcall::rpc_sync(0, triple, 14); }
