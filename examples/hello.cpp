// Two workers meet, and one calls the other: rollcall run -n 2 -- ./hello

#include <rollcall/rollcall.h>

#include <iostream>

int add(int a, int b) { return a + b; }
ROLLCALL_REGISTER(add);

int main() {
  rollcall::init_rpc();
  if (rollcall::is_master()) std::cout << rollcall::rpc_sync("worker1", add, 2, 3) << '\n';
  rollcall::shutdown();
}
