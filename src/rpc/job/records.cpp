#include "rpc/job/records.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <unordered_map>

#include "base/settings.h"
#include "base/system.h"
#include "net/message.h"
#include "rpc/job/wire.h"
#include "schema/job.capnp.h"

namespace rollcall::detail {
namespace {

// One address may stand for every rank's, so a long one would be multiplied.
constexpr std::size_t kLongestTableText = 1024;

// Names alone do not tell hosts apart, nor does a kernel that containers share.
std::string this_host_id() {
  if (const auto setting = read_variable("ROLLCALL_HOST_ID")) return setting->value;
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat network {};
  ::stat("/proc/self/ns/net", &network);
  return concat(host_name(), '/', boot.substr(0, 13), '/', network.st_ino);
}

template <class Root, class Write>
std::string build_record(Write write) {
  capnp::MallocMessageBuilder message(64);
  write(message.initRoot<Root>());
  return to_frame(message);
}

}  // namespace

std::uint32_t protocol_version() { return wire::PROTOCOL_VERSION; }

Member Member::here(WorkerInfo info, int world_size) {
  Member member{std::move(info), world_size, this_host_id(), detail::host_name(), ::getpid()};
  std::memcpy(&member.nonce, random_bytes(sizeof member.nonce).data(), sizeof member.nonce);
  return member;
}

std::string Member::describe() const {
  return concat(quote(info.name), " (rank ", info.rank, ", host ", escape(host_name), ", pid ", pid, ')');
}

std::string Member::encode() const {
  return build_record<wire::Member>([this](wire::Member::Builder out) {
    out.setProtocol(protocol);
    write_worker_info(out.initInfo(), info);
    out.setWorldSize(world_size);
    out.setHostId(as_data(host_id));
    out.setHostName(as_data(host_name));
    out.setPid(pid);
    out.setNonce(nonce);
    out.setGeneration(generation);
  });
}

Member Member::decode(std::string_view bytes) {
  return read_message<wire::Member>(bytes, "a worker's record in the store", [](wire::Member::Reader in) {
    return Member{read_worker_info(in.getInfo()),
                  in.getWorldSize(),
                  std::string(as_view(in.getHostId())),
                  std::string(as_view(in.getHostName())),
                  in.getPid(),
                  in.getNonce(),
                  in.getGeneration().cStr(),
                  in.getProtocol()};
  });
}

std::string Outcome::encode() const {
  return build_record<wire::Outcome>([this](wire::Outcome::Builder out) {
    if (failure) {
      write_failure(out.initFailure(), *failure);
    } else if (chunks != 0) {
      auto table = out.initTable();
      table.setFirstChunk(as_data(first_chunk));
      table.setChunks(chunks);
    }
  });
}

Outcome Outcome::decode(std::string_view bytes) {
  return read_message<wire::Outcome>(
      bytes, "the outcome of joining", [](wire::Outcome::Reader in) -> Outcome {
        if (in.isFailure()) return {.failure = to_error(in.getFailure())};
        if (!in.isTable()) return {};
        return {.first_chunk = std::string(as_view(in.getTable().getFirstChunk())),
                .chunks = in.getTable().getChunks()};
      });
}

std::string encode_table(const std::vector<Member>& members) {
  return build_record<wire::Table>([&](wire::Table::Builder out) {
    std::string names;
    std::string ips;
    auto ports = out.initPorts(members.size());
    auto hosts = out.initHosts(members.size());
    auto nonces = out.initNonces(members.size());
    std::unordered_map<std::string_view, std::uint32_t> host_numbers;
    for (unsigned rank = 0; rank < members.size(); ++rank) {
      const WorkerInfo& info = members[rank].info;
      names += concat(info.name == concat("worker", rank) ? "" : info.name, '\0');
      ips += concat(rank > 0 && info.ip == members[rank - 1].info.ip ? "" : info.ip, '\0');
      ports.set(rank, static_cast<std::uint16_t>(info.port));
      hosts.set(rank, host_numbers.emplace(members[rank].host_id, host_numbers.size()).first->second);
      nonces.set(rank, members[rank].nonce);
    }
    out.setNames(as_data(names));
    out.setIps(as_data(ips));
  });
}

bool table_holds(std::string_view table, const Member& member) {
  return read_message<wire::Table>(table, "the table of workers", [&](wire::Table::Reader in) {
    const auto nonces = in.getNonces();
    return nonces.size() == static_cast<unsigned>(member.world_size) &&
           nonces[member.info.rank] == member.nonce;
  });
}

std::shared_ptr<const Roster> decode_table(std::string_view table, int own_rank) {
  return read_message<wire::Table>(table, "the table of workers", [&](wire::Table::Reader in) {
    const auto malformed = [] { return Error(ErrorCode::unavailable, "the table of workers is malformed"); };
    const auto take_text = [&](std::string_view& column) {
      const std::string_view text = column.substr(0, column.find('\0'));
      if (text.size() == column.size() || text.size() > kLongestTableText) throw malformed();
      column.remove_prefix(text.size() + 1);
      return std::string(text);
    };
    std::string_view names = as_view(in.getNames());
    std::string_view ips = as_view(in.getIps());
    const auto ports = in.getPorts();
    const auto numbers = in.getHosts();
    if (numbers.size() != ports.size() || std::cmp_greater_equal(own_rank, ports.size())) throw malformed();
    std::vector<WorkerInfo> workers;
    std::vector<int> hosts;
    for (unsigned rank = 0; rank < ports.size(); ++rank) {
      WorkerInfo info{take_text(names), static_cast<int>(rank), take_text(ips), ports[rank]};
      if (info.name.empty()) info.name = concat("worker", rank);
      if (info.ip.empty() && rank > 0) info.ip = workers.back().ip;
      if (numbers[rank] > rank) throw malformed();
      workers.push_back(std::move(info));
      hosts.push_back(static_cast<int>(numbers[rank]));
    }
    return std::make_shared<const Roster>(std::move(workers), hosts, own_rank);
  });
}

std::string Arrival::encode() const {
  return build_record<wire::Arrival>([this](wire::Arrival::Builder out) {
    out.setLeaving(leaving);
    out.setActivity(activity);
    out.setUnwanted(unwanted);
  });
}

Arrival Arrival::decode(std::string_view bytes) {
  return read_message<wire::Arrival>(bytes, "an arrival at a barrier", [](wire::Arrival::Reader in) {
    return Arrival{in.getLeaving(), in.getActivity(), in.getUnwanted()};
  });
}

std::string Release::encode() const {
  return build_record<wire::Release>([this](wire::Release::Builder out) {
    out.setStep(static_cast<wire::Release::Step>(step));
    out.setLeavers({leavers.data(), leavers.size()});
    write_losses(out, losses);
  });
}

Release Release::decode(std::string_view bytes) {
  return read_message<wire::Release>(bytes, "the release of a barrier", [](wire::Release::Reader in) {
    Release release{.step = static_cast<Step>(in.getStep()), .losses = read_losses(in.getLosses())};
    for (const int rank : in.getLeavers()) release.leavers.push_back(rank);
    return release;
  });
}

}  // namespace rollcall::detail
