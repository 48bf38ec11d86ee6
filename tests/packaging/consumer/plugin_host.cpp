// Loads the plugin that its argument names, joins a job, and prints what the plugin gives.
#include <dlfcn.h>
#include <rollcall/rollcall.h>

#include <iostream>

int main(int argc, char** argv) try {
  void* const plugin = argc == 2 ? ::dlopen(argv[1], RTLD_NOW) : nullptr;
  if (plugin == nullptr) return 1;
  const rollcall::Scope scope;
  const int result = reinterpret_cast<int (*)()>(::dlsym(plugin, "run_plugin"))();
  std::cout << "plugin " << result << '\n';
  rollcall::shutdown();
} catch (const rollcall::Error& error) {
  std::cout << "error: " << error.what() << '\n';
}
