// Where sequences stand, which no transaction's rows show.
#pragma once

#include <absl/numeric/int128.h>

#include "proto/varve.pb.h"
#include "sidecar/compare/snapshot.h"

namespace varve::compare {

// One of integers that leads an index, so that its extremes are cheap to find.
struct IndexedColumn {
  std::string sql_table;
  std::string sql_name;
};

class SequenceState {
 public:
  SequenceState(const Snapshot& side, const Table& sequence);

  bool operator==(const SequenceState& other) const {
    return last_value_ == other.last_value_ && is_called_ == other.is_called_;
  }
  bool is_beyond(const SequenceState& other) const;
  // `past` is a past server's, which counts the values that WAL had reserved as taken.
  bool was_taken_back_from(const SequenceState& past) const;

  // The state that has just given out the furthest of the column's values, of those that the
  // sequence has ever reached. Others were not drawn from it. `range` is asked only if in doubt.
  std::optional<SequenceState> after_values(const Snapshot& side, const IndexedColumn& column,
                                            const std::function<v1::SequenceRange()>& range) const;

  // For setval, after the name.
  std::string as_arguments() const;
  // Brings the sequence here, unless it has got further by then.
  std::string advance_statement(const std::string& sql_name) const;

 private:
  // How far the next value, after `skipped` more, lies beyond the other's next.
  absl::int128 lead_over(const SequenceState& other, int64_t skipped) const;

  int64_t last_value_ = 0;
  bool is_called_ = false;
  int64_t reserved_ = 0;
  int64_t increment_ = 1;
  bool cycles_ = false;
};

// Those from which a table's columns get their values, by oid.
using SequenceUses = std::multimap<uint32_t, std::optional<IndexedColumn>>;
SequenceUses sequences_of(const Snapshot& side, const Table& table);

}  // namespace varve::compare
