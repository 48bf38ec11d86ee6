#include <rollcall/store.h>

#include <iostream>

int main() {
  rollcall::TcpStore server({.endpoint = "127.0.0.1:0", .is_master = true});
  rollcall::TcpStore client({.endpoint = server.endpoint()});
  server.add("count", 40);
  std::cout << "count " << client.add("count", 2) << '\n';
}
