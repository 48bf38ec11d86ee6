#include "support/requirements.h"

#include <unistd.h>

#include "base/settings.h"
#include "base/text.h"

namespace rollcall::test {

std::string find_program(std::string_view name) {
  if (name.starts_with('/')) return ::access(std::string(name).c_str(), X_OK) == 0 ? std::string(name) : "";
  const std::string folders =
      detail::read_variable("PATH").value_or(detail::Setting{}).value + ":/usr/sbin:/sbin";
  for (const std::string_view folder : detail::split(folders, ':')) {
    std::string path = detail::concat(folder, '/', name);
    if (::access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::string missing_program(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (find_program(name).empty())
      return detail::concat(name, " is not installed; scripts/test --all installs it");
  }
  return {};
}

bool everything_is_required() {
  const auto setting = detail::read_variable("ROLLCALL_REQUIRE_ALL");
  return setting && setting->as_bool();
}

}  // namespace rollcall::test
