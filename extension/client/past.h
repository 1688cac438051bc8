// The calls that read tables as they were. They wait for the sidecar until rows have come.
#pragma once

#include "extension/client/sidecar.h"

namespace varve::client {

// These are as in proto/varve.proto.
struct PastColumn {
  int number = 0;
  std::string name;
  uint32_t type = 0;
  int32_t type_modifier = 0;
  uint32_t collation = 0;
  bool is_indexed = false;
  bool is_unique = false;
};

struct PastTable {
  Lsn lsn;
  uint32_t oid = 0;
  std::string schema;
  std::string name;
  uint32_t owner = 0;
  double rows = 0;
  std::vector<PastColumn> columns;
};

struct PastCondition {
  int column = 0;
  uint32_t operator_oid = 0;
  uint32_t type = 0;
  std::string value;
  bool is_any = false;
};

struct PastQuery {
  uint32_t database = 0;
  std::vector<int> columns;
  std::vector<PastCondition> conditions;
  std::string lc_monetary;
};

// `wanted` has an oid and a name, or for all tables neither.
std::vector<PastTable> describe_past(const Target& target, const Point& point, uint32_t database,
                                     const PastTable& wanted, WaitPolicy& policy);

class PastRows {
 public:
  PastRows(const Target& target, const PastTable& table, const PastQuery& query,
           WaitPolicy& policy);
  ~PastRows();

  // The next line of COPY's text that has arrived. It lasts until the next call.
  std::optional<std::string_view> take();
  // Waits for more, though perhaps for no rows. Returns false at the end.
  bool receive(WaitPolicy& policy);

 private:
  std::unique_ptr<Stream> stream_;
  bool has_more_ = true;
  std::string lines_;
  size_t taken_ = 0;
};

}  // namespace varve::client
