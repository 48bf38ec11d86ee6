#include "membership/records.h"

#include <algorithm>
#include <unordered_map>

#include "membership/wire.h"
#include "net/message.h"
#include "schema/job.capnp.h"

namespace rollcall::detail {
namespace {

// One address may stand for every rank's, so a long one would be multiplied.
constexpr std::size_t kLongestTableText = 1024;

template <class Root, class Write>
std::string build_record(Write write) {
  capnp::MallocMessageBuilder message(64);
  write(message.initRoot<Root>());
  return to_frame(message);
}

constexpr std::string_view kNoOtherIps = ",";

std::string other_ips_column(const std::vector<Member>& members) {
  std::string column;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const std::string& own = members[rank].other_ips;
    if (rank == 0 || own != members[rank - 1].other_ips) column += own.empty() ? kNoOtherIps : own;
    column += '\0';
  }
  return column;
}

}  // namespace

std::uint32_t protocol_version() { return wire::PROTOCOL_VERSION; }

std::string Member::describe() const {
  return concat(info.name.empty() ? "a worker" : quote(info.name), " (",
                info.rank < 0 ? "" : concat("rank ", info.rank, ", "), "host ", escape(host_name), ", pid ",
                pid, ')');
}

// FNV-1a, because std::hash may differ between builds.
std::uint64_t Member::host_hash() const {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : host_id) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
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
    out.setTokenTag(token_tag);
    out.setHasEnded(has_ended);
    out.setIsElastic(is_elastic);
    out.setHostsStore(hosts_store);
    if (!other_ips.empty()) out.setOtherIps(other_ips);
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
                  in.getProtocol(),
                  in.getTokenTag(),
                  in.getHasEnded(),
                  in.getIsElastic(),
                  in.getHostsStore(),
                  in.getOtherIps().cStr()};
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
    if (!std::ranges::all_of(members, &std::string::empty, &Member::other_ips))
      out.setOtherIps(as_data(other_ips_column(members)));
    if (members.empty() || !members[0].is_elastic) return;
    auto hashes = out.initHostHashes(host_numbers.size());
    for (unsigned rank = 0; rank < members.size(); ++rank) hashes.set(hosts[rank], members[rank].host_hash());
  });
}

bool table_holds(std::string_view table, const Member& member) {
  return read_message<wire::Table>(table, "the table of workers", [&](wire::Table::Reader in) {
    const auto nonces = in.getNonces();
    return std::cmp_equal(nonces.size(), member.world_size) && member.info.rank >= 0 &&
           member.info.rank < member.world_size && nonces[member.info.rank] == member.nonce;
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
    if (numbers.size() != ports.size() || std::cmp_greater_equal(std::max(own_rank, 0), ports.size()))
      throw malformed();
    Roster::Founders founders;
    auto& [workers, hosts, nonces, host_hashes, other_ips] = founders;
    for (unsigned rank = 0; rank < ports.size(); ++rank) {
      WorkerInfo info{take_text(names), static_cast<int>(rank), take_text(ips), ports[rank]};
      if (info.name.empty()) info.name = concat("worker", rank);
      if (info.ip.empty() && rank > 0) info.ip = workers.back().ip;
      if (numbers[rank] > rank) throw malformed();
      workers.push_back(std::move(info));
      hosts.push_back(static_cast<int>(numbers[rank]));
    }
    std::string_view others = as_view(in.getOtherIps());
    for (unsigned rank = 0; in.hasOtherIps() && rank < ports.size(); ++rank) {
      const std::string text = take_text(others);
      if (!text.empty()) other_ips[static_cast<int>(rank)] = text == kNoOtherIps ? "" : text;
    }
    if (in.hasHostHashes()) {
      if (in.getNonces().size() != ports.size() || in.getHostHashes().size() > ports.size())
        throw malformed();
      for (const std::uint64_t nonce : in.getNonces()) nonces.push_back(nonce);
      for (const std::uint64_t hash : in.getHostHashes()) host_hashes.push_back(hash);
    }
    return std::make_shared<const Roster>(std::move(founders), own_rank);
  });
}

std::string LogHead::encode() const {
  return build_record<wire::LogHead>([this](wire::LogHead::Builder out) {
    out.setTerm(term);
    out.setIndex(index);
    out.setWriter(writer);
    out.setSnapshot(snapshot);
    out.setSnapshotId(snapshot_id);
    out.setSnapshotChunks(snapshot_chunks);
    out.setRevision(revision);
    out.setIsChallenged(is_challenged);
    out.setIsVacant(is_vacant);
    out.setIsSuperseded(is_superseded);
    write_entries(out, entries);
  });
}

LogHead LogHead::decode(std::string_view bytes) {
  return read_message<wire::LogHead>(bytes, "the head of the job's log", [](wire::LogHead::Reader in) {
    return LogHead{in.getTerm(),
                   in.getIndex(),
                   in.getWriter(),
                   in.getSnapshot(),
                   read_entries(in.getEntries()),
                   in.getSnapshotId(),
                   in.getSnapshotChunks(),
                   in.getRevision(),
                   in.getIsChallenged(),
                   in.getIsVacant(),
                   in.getIsSuperseded()};
  });
}

std::string encode_snapshot(const LogEntries& entries) {
  return build_record<wire::LogSnapshot>(
      [&](wire::LogSnapshot::Builder out) { write_entries(out, entries); });
}

LogEntries decode_snapshot(const std::vector<std::string>& chunks) {
  std::string bytes;
  for (const std::string& chunk : chunks) bytes += chunk;
  return read_message<wire::LogSnapshot>(
      bytes, "a snapshot of the job's log",
      [](wire::LogSnapshot::Reader in) { return read_entries(in.getEntries()); });
}

std::string Arrival::encode() const {
  return build_record<wire::Arrival>([this](wire::Arrival::Builder out) {
    out.setLeaving(leaving);
    out.setActivity(activity);
    out.setUnwanted(unwanted);
    if (!unreached.empty()) out.setUnreached(unreached);
  });
}

Arrival Arrival::decode(std::string_view bytes) {
  return read_message<wire::Arrival>(bytes, "an arrival at a barrier", [](wire::Arrival::Reader in) {
    return Arrival{in.getLeaving(), in.getActivity(), in.getUnwanted(), in.getUnreached().cStr()};
  });
}

std::string Release::encode() const {
  return build_record<wire::Release>([this](wire::Release::Builder out) {
    out.setStep(static_cast<wire::Release::Step>(step));
    out.setLeavers({leavers.data(), leavers.size()});
    out.setLogIndex(log_index);
    if (!unreached.empty()) out.setUnreached(unreached);
  });
}

Release Release::decode(std::string_view bytes) {
  return read_message<wire::Release>(bytes, "the release of a barrier", [](wire::Release::Reader in) {
    Release release{.step = static_cast<Step>(in.getStep()),
                    .log_index = in.getLogIndex(),
                    .unreached = in.getUnreached().cStr()};
    for (const int rank : in.getLeavers()) release.leavers.push_back(rank);
    return release;
  });
}

}  // namespace rollcall::detail
