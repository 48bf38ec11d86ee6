#include "store/tcp/table_service.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"

namespace rollcall::detail {

class TableService::Session final : public RequestSession {
 public:
  Session(TableService& service, SessionOutput& sink)
      : RequestSession(sink, service.stats, service.limits_), service_(service), table_(service.table_) {}
  ~Session() override { service_.stats.pending_waits -= waits_.size(); }

 private:
  void handle(StoreRequest& request) override {
    for (std::string& key : request.keys) key.insert(0, 1, '/');
    switch (request.operation) {
      case StoreOperation::get:
      case StoreOperation::wait:
        return start_wait(request);
      case StoreOperation::cancel:
        return cancel_wait(request.id);
      default:
        return reply(request.id, execute(request));
    }
  }

  StoreReply execute(StoreRequest& request) {
    const Keys& keys = request.keys;
    StoreReply result;
    switch (request.operation) {
      case StoreOperation::set:
        table_.put(keys, std::move(request.values));
        break;
      case StoreOperation::missing:
        for (std::size_t i = 0; i < keys.size(); ++i) {
          if (table_.find(keys[i]) == nullptr) result.numbers.push_back(i);
        }
        break;
      case StoreOperation::add:
        result.number =
            checked_sum(std::string_view(keys[0]).substr(1), table_.value(keys[0]), request.number);
        table_.put(keys[0], std::to_string(result.number));
        break;
      case StoreOperation::compare_set:
        return compare_set(keys[0], request.values[0], std::move(request.values[1]));
      case StoreOperation::append:
        table_.append(keys[0], request.values[0], service_.limits_);
        break;
      case StoreOperation::erase:
        for (const std::string& key : keys) result.number += table_.erase(key) ? 1 : 0;
        break;
      case StoreOperation::list:
        for (const auto key : table_.list(keys[0]))
          result.strings.push_back(share(std::string(key.substr(1))));
        break;
      case StoreOperation::count:
        result.number = std::ssize(table_.list(keys[0]));
        break;
      case StoreOperation::stats:
        service_.stats.descriptor_limit = descriptor_limit();
        result.numbers = to_numbers(service_.stats);
        break;
      default:
        break;
    }
    return result;
  }

  StoreReply compare_set(const std::string& key, const std::string& expected, std::string desired) {
    if (is_expected(table_.value(key), expected)) {
      table_.put(key, std::move(desired));
      return {};
    }
    const KeyTable::Entry* entry = table_.find(key);
    return {.outcome = StoreOutcome::unchanged, .strings = {entry != nullptr ? entry->value : share({})}};
  }

  void start_wait(StoreRequest& request) {
    check_room(waits_.size());
    const bool is_get = request.operation == StoreOperation::get;
    const auto finish = [this, is_get, id = request.id, known = request.number] {
      reply(id, is_get ? read(waits_.at(id).keys(), known) : StoreReply());
      forget_wait(id);
    };
    const auto until = is_get ? KeyTable::Wait::Until::all_present : KeyTable::Wait::Until::each_seen;
    const auto [place, is_new] =
        waits_.try_emplace(request.id, table_, std::move(request.keys), until, finish);
    if (!is_new)
      throw Error(ErrorCode::invalid_argument, concat("request ", request.id, " is still pending"));
    ++service_.stats.pending_waits;
    if (place->second.is_over()) finish();
  }

  StoreReply read(const Keys& keys, std::int64_t known_revision) const {
    StoreReply result;
    for (const std::string& key : keys) {
      const KeyTable::Entry& entry = *table_.find(key);
      result.number = std::max(result.number, entry.revision);
      result.strings.push_back(entry.value);
    }
    if (result.number != known_revision) return result;
    return {.outcome = StoreOutcome::unchanged, .number = known_revision};
  }

  void cancel_wait(std::uint64_t id) {
    const auto found = waits_.find(id);
    if (found == waits_.end()) return;
    reply(id, {.outcome = StoreOutcome::cancelled, .numbers = found->second.missing()});
    forget_wait(id);
  }

  void forget_wait(std::uint64_t id) { service_.stats.pending_waits -= waits_.erase(id); }

  TableService& service_;
  KeyTable& table_;
  std::unordered_map<std::uint64_t, KeyTable::Wait> waits_;
};

std::unique_ptr<StoreSession> TableService::open(SessionOutput& sink) {
  return std::make_unique<Session>(*this, sink);
}

}  // namespace rollcall::detail
