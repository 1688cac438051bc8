#include "sidecar/compare/sequences.h"

#include "sidecar/compare/script.h"

namespace varve::compare {

SequenceState::SequenceState(const Snapshot& side, const Table& sequence) {
  const auto row =
      side.session()
          .query(fmt::format("SELECT last_value, is_called, log_cnt, seqincrement, seqcycle "
                             "FROM {}, pg_sequence WHERE seqrelid = {}",
                             sequence.sql_name, sequence.oid))
          .at(0);
  last_value_ = std::stoll(row[0].value());
  is_called_ = row[1] == "t";
  reserved_ = std::stoll(row[2].value());
  increment_ = std::stoll(row[3].value());
  cycles_ = row[4] == "t";
}

absl::int128 SequenceState::lead_over(const SequenceState& other, int64_t skipped) const {
  const absl::int128 steps =
      absl::int128(skipped) + (is_called_ ? 1 : 0) - (other.is_called_ ? 1 : 0);
  const absl::int128 lead = absl::int128(last_value_) - other.last_value_ + steps * increment_;
  return increment_ > 0 ? lead : -lead;
}

bool SequenceState::is_beyond(const SequenceState& other) const { return lead_over(other, 0) > 0; }

bool SequenceState::was_taken_back_from(const SequenceState& past) const {
  return !cycles_ && lead_over(past, reserved_) < 0;
}

std::string SequenceState::as_arguments() const {
  return fmt::format("{}, {}", last_value_, is_called_);
}

std::string SequenceState::advance_statement(const std::string& sql_name) const {
  return fmt::format(
      "SELECT count(setval({0}, {1})) FROM {2}, pg_sequence WHERE seqrelid = {0}::regclass\n"
      "  AND sign(seqincrement) * ({3} - last_value::numeric) >= is_called::int \\gset\n",
      literal(sql_name), as_arguments(), sql_name, last_value_);
}

std::set<uint32_t> sequences_of(const Snapshot& side, const Table& table) {
  constexpr const char* kDefaultsAndIdentities = R"sql(
    SELECT seqrelid FROM pg_sequence WHERE seqrelid IN (
      SELECT refobjid FROM pg_depend JOIN pg_attrdef a ON a.oid = objid
      WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND adrelid = $1
      UNION ALL SELECT objid FROM pg_depend
      WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i'
        AND refobjid = ANY (ARRAY(SELECT pg_partition_ancestors($1)::oid) || $1)))sql";
  std::set<uint32_t> found;
  for (const auto& row : side.session().query(kDefaultsAndIdentities, {std::to_string(table.oid)}))
    found.insert(std::stoul(row[0].value()));
  return found;
}

}  // namespace varve::compare
