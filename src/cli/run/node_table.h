#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/run/elastic_records.h"
#include "cli/run/job_store.h"
#include "store/core/silence_meter.h"

namespace rollcall::detail {

/// This node's copy of the records of elastic_records.h. No node is special: each reads them all, and any may
/// mark a silent one as lost. Methods block on the store and throw its errors. For one thread.
class NodeTable {
 public:
  struct Node {
    /// `gone` if no `run` of this job has had the rank.
    ElasticNodeRecord record{};

    /// How often this process has seen the record's owner rewrite it.
    int signs_of_life = 0;

    SilenceMeter silence{forever};
    std::string stored{};
  };

  explicit NodeTable(JobStore& store) : store_(store) {}

  /// As last read or written. Nothing if the store has none.
  const std::optional<ElasticJobRecord>& job() const { return job_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  bool is_anybody_present() const;

  void read_job();

  /// Also counts each node's silence, and marks those as lost whose time is up.
  void read_nodes();

  /// Swaps the job's record for this one. If another node was quicker, job() is that node's afterwards.
  void replace_job(const ElasticJobRecord& record);

  /// Changes the job's record, trying again if another node does so too. A job that is over stays as it is.
  void change_job(const std::function<void(ElasticJobRecord&)>& change);

  /// The same for a change that follows from the nodes' records, which must have been read after the job's.
  /// It does nothing if a node has entered since.
  void conclude(const std::function<void(ElasticJobRecord&)>& change);

  /// Swaps a node's record for this one, unless another `run` has written it since it was read. Returns
  /// whether it did.
  bool write_node(int rank, const ElasticNodeRecord& record);

 private:
  void take_job(std::string stored);
  void take_node(Node& node, std::string stored) const;

  JobStore& store_;
  std::string stored_job_;
  std::optional<ElasticJobRecord> job_;
  std::vector<Node> nodes_;
};

}  // namespace rollcall::detail
