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

std::optional<SequenceState> SequenceState::after_values(
    const Snapshot& side, const IndexedColumn& column,
    const std::function<v1::SequenceRange()>& range) const {
  if (cycles_) return std::nullopt;
  const bool rises = increment_ > 0;
  const auto furthest_until = [&](int64_t limit) -> std::optional<SequenceState> {
    const std::string value = side.session().value(
        fmt::format("SELECT {0}({1}) FROM ONLY {2} WHERE {1} {3} {4}", rises ? "max" : "min",
                    column.sql_name, column.sql_table, rises ? "<=" : ">=", limit));
    if (value.empty()) return std::nullopt;
    SequenceState state = *this;
    state.last_value_ = std::stoll(value);
    state.is_called_ = true;
    return state;
  };
  auto furthest = furthest_until(rises ? INT64_MAX : INT64_MIN);
  if (!furthest || !furthest->is_beyond(*this)) return furthest;
  const v1::SequenceRange stood = range();
  if (!stood.has_moved()) return furthest_until(last_value_);
  return furthest_until(rises ? std::max(last_value_, stood.greatest())
                              : std::min(last_value_, stood.least()));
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

SequenceUses sequences_of(const Snapshot& side, const Table& table) {
  constexpr const char* kDefaultsAndIdentities = R"sql(
    SELECT seqrelid, (
      SELECT quote_ident(attname) FROM pg_attribute named JOIN pg_attribute own USING (attname)
      WHERE (named.attrelid, named.attnum, own.attrelid) = (relation, number, $1::oid)
        AND own.atttypid = ANY ('{int2,int4,int8}'::regtype[]) AND EXISTS (
          SELECT FROM pg_index WHERE indrelid = $1 AND indkey[0] = own.attnum AND indpred IS NULL))
    FROM pg_sequence JOIN (
      SELECT refobjid, adrelid, adnum FROM pg_depend JOIN pg_attrdef a ON a.oid = objid
      WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND adrelid = $1
      UNION ALL SELECT objid, refobjid, refobjsubid FROM pg_depend
      WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i'
        AND refobjid = ANY (ARRAY(SELECT pg_partition_ancestors($1)::oid) || $1)
    ) uses (seqrelid, relation, number) USING (seqrelid))sql";
  SequenceUses found;
  for (const auto& row :
       side.session().query(kDefaultsAndIdentities, {std::to_string(table.oid)})) {
    const auto use = found.emplace(std::stoul(row[0].value()), std::nullopt);
    if (row[1]) use->second = IndexedColumn{table.sql_name, *row[1]};
  }
  return found;
}

}  // namespace varve::compare
