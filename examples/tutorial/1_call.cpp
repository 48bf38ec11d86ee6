// Step 1 of docs/tutorial.md: trainers call a function of the server.

#include <rollcall/rollcall.h>

#include <iostream>

double pull() { return 0.5; }
ROLLCALL_REGISTER(pull);

int main() {
  rollcall::init_rpc();
  if (rollcall::rank() != 0) {
    const double weight = rollcall::rpc_sync(0, pull);
    std::cout << "the weight is " << weight << '\n';
  }
  rollcall::shutdown();
}
