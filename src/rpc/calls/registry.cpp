#include "rpc/calls/registry.h"

#include <array>
#include <atomic>

#include "base/log.h"
#include "base/mutex.h"
#include "rpc/calls/library_copies.h"

namespace rollcall::detail {
namespace {

constinit Mutex registration_mutex{};

// A hash table that only grows. It is constant-initialised, so it is ready before any static constructor
// runs.
class RegistrationIndex {
 public:
  const Registration* find(std::uint64_t key) const {
    for (const Node* node = buckets_[bucket_of(key)].load(std::memory_order_acquire); node != nullptr;
         node = node->next) {
      if (node->key == key) return node->registration;
    }
    return nullptr;
  }

  std::vector<const Registration*> list() const {
    std::vector<const Registration*> all;
    for (const std::atomic<const Node*>& bucket : buckets_) {
      for (const Node* node = bucket; node != nullptr; node = node->next) all.push_back(node->registration);
    }
    return all;
  }

  void add(std::uint64_t key, const Registration* registration) ROLLCALL_REQUIRES(registration_mutex) {
    std::atomic<const Node*>& bucket = buckets_[bucket_of(key)];
    bucket = new Node{key, registration, bucket};
  }

 private:
  struct Node {
    std::uint64_t key;
    const Registration* registration;
    const Node* next;
  };

  static std::size_t bucket_of(std::uint64_t key) { return key * 0x9e3779b97f4a7c15 >> 56; }

  std::array<std::atomic<const Node*>, 256> buckets_{};
};

constinit RegistrationIndex registrations_by_name;
constinit RegistrationIndex registrations_by_address;
constinit std::atomic<const Registration*> contested_registration{nullptr};

}  // namespace

void add_registration(std::string_view name, FunctionAddress address, std::shared_ptr<Handler> handler) {
  const MutexLock lock(registration_mutex);
  if (const Registration* const earlier = find_registration(hash_text(name))) {
    if (earlier->address != address) contested_registration = earlier;
    return;
  }
  const auto* const added =
      new Registration{.text = std::string(name), .address = address, .handler = std::move(handler)};
  registrations_by_name.add(added->name.hash, added);
  const auto key = reinterpret_cast<std::uintptr_t>(address);
  if (registrations_by_address.find(key) == nullptr) registrations_by_address.add(key, added);
}

const Registration* find_registration(std::uint64_t name_hash) {
  return registrations_by_name.find(name_hash);
}

std::vector<const Registration*> list_registrations() { return registrations_by_name.list(); }

const FunctionName& registered_name(FunctionAddress address) {
  if (const Registration* const found =
          registrations_by_address.find(reinterpret_cast<std::uintptr_t>(address))) {
    return found->name;
  }
  check_registrations();
  throw Error(ErrorCode::unknown_function, concat("the function that was called is not registered in this "
                                                  "process; put ROLLCALL_REGISTER(name); after "
                                                  "its definition, in a file that is linked into the program",
                                                  advice_on_copies()));
}

void check_registrations() {
  if (const Registration* const contested = contested_registration) {
    if (const std::string advice = advice_on_copies(); !advice.empty()) {
      throw Error(ErrorCode::invalid_argument,
                  concat(quote(contested->text), " is registered twice", advice));
    }
    throw Error(ErrorCode::invalid_argument,
                concat("two different functions are registered as ", quote(contested->text),
                       "; give one another name with ROLLCALL_REGISTER_AS"));
  }
}

}  // namespace rollcall::detail
