// Step 2 of docs/tutorial.md: the server keeps a weight, which the trainers change.

#include <rollcall/rollcall.h>

#include <iostream>
#include <mutex>

std::mutex mutex;  // Guards the weight, since handlers run at the same time.
double weight = 0;

double pull() {
  const std::lock_guard lock(mutex);
  return weight;
}
ROLLCALL_REGISTER(pull);

void push(double gradient) {
  const std::lock_guard lock(mutex);
  weight -= 0.05 * gradient;
}
ROLLCALL_REGISTER(push);

void train() {
  for (int step = 0; step < 100; ++step) {
    const double current = rollcall::rpc_sync(0, pull);
    rollcall::rpc_sync(0, push, 2 * (current - 3));  // The gradient of (weight - 3)^2.
  }
}

int main() {
  rollcall::init_rpc();
  if (rollcall::rank() != 0) train();
  rollcall::barrier();
  if (rollcall::rank() == 0) std::cout << "the weight is " << pull() << '\n';
  rollcall::shutdown();
}
