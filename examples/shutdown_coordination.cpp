// shutdown() as the only coordination that a job needs: rollcall run -n 4 -- ./shutdown_coordination
//
// Rank 0 makes one call and, like every other worker, goes straight into shutdown(). The call fans out over
// the job, and nobody keeps a future or counts what is left. That is safe because a worker in shutdown()
// keeps serving, and none returns from it while a call is running or on its way anywhere.

#include <rollcall/rollcall.h>

#include <atomic>
#include <iostream>

constexpr int kLimit = 1'000'000;
constexpr int kSmallEnough = 10'000;

// Atomic, because handlers run concurrently.
std::atomic<int> ranges_searched_here = 0;
std::atomic<int> primes_reported_here = 0;

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number >= 2;
}

void report(int primes) { primes_reported_here += primes; }
ROLLCALL_REGISTER(report);

// Counts the primes in [begin, end) for rank 0, passing the halves of a large range to two other workers.
void search(int begin, int end) {
  if (end - begin > kSmallEnough) {
    const int middle = begin + (end - begin) / 2;
    rollcall::rpc_async((2 * rollcall::rank() + 1) % rollcall::world_size(), search, begin, middle);
    rollcall::rpc_async((2 * rollcall::rank() + 2) % rollcall::world_size(), search, middle, end);
    return;  // Dropping a future neither waits for its call nor cancels it.
  }
  int primes = 0;
  for (int number = begin; number < end; ++number) primes += is_prime(number) ? 1 : 0;
  ++ranges_searched_here;
  rollcall::rpc_async(0, report, primes);
}
ROLLCALL_REGISTER(search);

int main() {
  rollcall::init_rpc();
  const bool is_master = rollcall::is_master();
  if (is_master) rollcall::rpc_async(0, search, 0, kLimit);
  rollcall::shutdown();

  std::cout << "searched " << ranges_searched_here << " ranges\n";
  if (is_master) std::cout << "there are " << primes_reported_here << " primes below " << kLimit << '\n';
}
