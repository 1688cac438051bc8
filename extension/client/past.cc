#include "extension/client/past.h"

#include "extension/client/stream.h"
#include "proto/convert.h"

namespace varve::client {

std::vector<PastTable> describe_past(const Target& target, const Point& point, uint32_t database,
                                     const PastTable& wanted, WaitPolicy& policy) {
  v1::DescribePastRequest request;
  proto::set_branch(*request.mutable_branch(), target.ref, {}, target.branch_id);
  proto::set_point(*request.mutable_point(), point);
  request.set_database(database);
  request.set_table(wanted.oid);
  request.set_schema(wanted.schema);
  request.set_name(wanted.name);
  const auto described = policy.retry(is_absence, [&] {
    Stream stream(target.socket, "DescribePast");
    stream.send(request, policy, true);
    std::vector<v1::PastTable> all;
    for (v1::PastTable each; stream.receive(each, policy);) all.push_back(each);
    return all;
  });
  std::vector<PastTable> tables;
  for (const v1::PastTable& each : described) {
    tables.push_back(
        {Lsn{each.lsn()}, each.oid(), each.schema(), each.name(), each.owner(), each.rows()});
    for (const auto& column : each.columns()) {
      tables.back().columns.push_back({column.number(), column.name(), column.type(),
                                       column.type_modifier(), column.collation(), column.indexed(),
                                       column.unique()});
    }
  }
  return tables;
}

PastRows::PastRows(const Target& target, const PastTable& table, const PastQuery& query,
                   WaitPolicy& policy) {
  v1::ReadPastRequest request;
  proto::set_branch(*request.mutable_branch(), target.ref, {}, target.branch_id);
  request.set_lsn(table.lsn.value);
  request.set_database(query.database);
  request.set_table(table.oid);
  request.mutable_columns()->Add(query.columns.begin(), query.columns.end());
  request.set_lc_monetary(query.lc_monetary);
  for (const PastCondition& each : query.conditions) {
    v1::ReadPastRequest::Condition& condition = *request.add_conditions();
    condition.set_column(each.column);
    condition.set_operator_oid(each.operator_oid);
    condition.set_type(each.type);
    condition.set_value(each.value);
    condition.set_any(each.is_any);
  }
  policy.retry(is_absence, [&] {
    stream_ = std::make_unique<Stream>(target.socket, "ReadPast");
    stream_->send(request, policy, true);
    has_more_ = receive(policy);
  });
}

PastRows::~PastRows() = default;

std::optional<std::string_view> PastRows::take() {
  const size_t end = lines_.find('\n', taken_);
  if (end == std::string::npos) return std::nullopt;
  const size_t start = std::exchange(taken_, end + 1);
  return std::string_view(lines_).substr(start, end - start);
}

bool PastRows::receive(WaitPolicy& policy) {
  v1::PastRows message;
  if (!has_more_ || !stream_->receive(message, policy)) return false;
  lines_.erase(0, std::exchange(taken_, 0)) += message.data();
  return true;
}

}  // namespace varve::client
