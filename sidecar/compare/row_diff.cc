// Rows that are the same and in the same place cancel as both sides are read. The rest are spooled,
// sorted by their keys, and merged. Where the WAL names the rows that a table has lost, and it has
// gained none, just those are read.
#include "sidecar/compare/row_diff.h"

#include <bit>
#include <charconv>
#include <fstream>

#include "sidecar/io/process.h"
#include "sidecar/wal/contents.h"

namespace varve::compare {
namespace {

// One side's rows, in the order of their places.
class RowReader {
 public:
  RowReader(const Snapshot& side, const Table* table, const std::string& fields,
            const ChangedBlocks* blocks)
      : session_(side.session()) {
    if (table == nullptr || !table->has_rows()) return;
    std::string select = fmt::format("SELECT {}t.ctid FROM ONLY {} t", fields, table->sql_name);
    if (blocks != nullptr) {
      std::array<std::string, 2> ends;
      for (size_t i = 0; i < blocks->runs.size(); ++i)
        ends[i % 2] += fmt::format("{}\"({},0)\"", i < 2 ? "" : ",", blocks->runs[i] + i % 2);
      select = fmt::format(
          "SELECT found.* FROM unnest('{{{}}}'::tid[], '{{{}}}'::tid[]) run (low, high), LATERAL ("
          "{} WHERE t.ctid >= run.low AND t.ctid < run.high OFFSET 0) found",
          ends[0], ends[1], select);
    }
    session_.begin_copy(fmt::format("COPY ({}) TO STDOUT", select));
    is_done_ = false;
  }

  void next() {
    is_done_ = is_done_ || !session_.next_line(line_);
    if (is_done_) return;
    row_size_ = line_.rfind('(');
    const char* const end = line_.data() + line_.size();
    std::from_chars(std::from_chars(&line_[row_size_ + 1], end, place_.first).ptr + 1, end,
                    place_.second);
  }

  bool is_done() const { return is_done_; }
  std::string_view row() const { return {line_.data(), row_size_}; }
  std::pair<uint32_t, uint32_t> place() const { return place_; }
  bool is_before(const RowReader& other) const {
    return !is_done_ && (other.is_done_ || place_ < other.place_);
  }

 private:
  const compute::Connection& session_;
  bool is_done_ = true;
  std::string line_;
  size_t row_size_ = 0;
  std::pair<uint32_t, uint32_t> place_;
};

class Spool {
 public:
  explicit Spool(fs::path path) : path_(std::move(path)), file_(path_, std::ios::out) {}

  void add(std::string_view row) {
    file_ << row << '\n';
    ++size_;
  }
  uint64_t size() const { return size_; }

  void rewind(bool sorts) {
    file_.close();
    if (!file_) throw Error::system("could not write \"{}\"", path_.native());
    if (sorts) {
      io::run_checked({"env", "LC_ALL=C", "sort", "--buffer-size=64M", "-T", path_.parent_path(),
                       "-o", path_, path_});
    }
    file_.open(path_, std::ios::in);
    next();
  }
  void next() {
    is_done_ = !std::getline(file_, row_);
    if (is_done_ && !file_.eof()) throw Error::system("could not read \"{}\"", path_.native());
  }
  bool is_done() const { return is_done_; }
  const std::string& row() const { return row_; }

 private:
  fs::path path_;
  std::fstream file_;
  uint64_t size_ = 0;
  bool is_done_ = false;
  std::string row_;
};

RowReader read_old_rows(const Comparison& comparison, const TablePair& pair,
                        const RowShape& shape) {
  std::string fields;
  for (size_t i = 0; i < shape.fields.size(); ++i) {
    if (i >= shape.shared) {
      fields += comparison.from().session().quote_value(shape.fills[i - shape.shared]) + "::text, ";
    } else if (const Column* column = shape.fields[i].from) {
      fields += fmt::format("t.{}, ", column->sql_name);
    }
  }
  return {comparison.from(), pair.from, fields, comparison.changed_blocks(pair)};
}

RowReader read_new_rows(const Comparison& comparison, const TablePair& pair,
                        const RowShape& shape) {
  std::string fields;
  for (const ColumnPair& each : shape.fields) {
    if (each.to != nullptr) fields += fmt::format("t.{}, ", each.to->sql_name);
  }
  return {comparison.to(), pair.to, fields, comparison.changed_blocks(pair)};
}

uint64_t count_removed(const ChangedBlocks& blocks) {
  uint64_t count = 0;
  for (const unsigned char byte : blocks.removed_rows) count += std::popcount(byte);
  return count;
}

// `rows` are those of the earlier side.
void visit_removed(RowReader rows, const ChangedBlocks& blocks,
                   const std::function<void(std::string_view)>& visit) {
  const std::vector<uint32_t>& runs = blocks.runs;
  size_t run = 0;
  size_t blocks_before_run = 0;
  uint64_t found = 0;
  for (rows.next(); !rows.is_done(); rows.next()) {
    const auto [block, offset] = rows.place();
    for (; runs.at(run + 1) < block; run += 2) blocks_before_run += runs[run + 1] - runs[run] + 1;
    const size_t bitmap = (blocks_before_run + block - runs[run]) * wal::kRowBitmapBytes;
    if ((blocks.removed_rows.at(bitmap + offset / 8) >> offset % 8 & 1) == 0) continue;
    visit(rows.row());
    ++found;
  }
  ensure(found == count_removed(blocks), "each row that was removed was there before");
}

void spool_differences(RowReader from, RowReader to, Spool& old_rows, Spool& new_rows) {
  for (from.next(), to.next(); !from.is_done() || !to.is_done();) {
    const bool takes_old = !to.is_before(from);
    const bool takes_new = !from.is_before(to);
    if (!takes_old || !takes_new || from.row() != to.row()) {
      if (takes_old) old_rows.add(from.row());
      if (takes_new) new_rows.add(to.row());
    }
    if (takes_old) from.next();
    if (takes_new) to.next();
  }
}

}  // namespace

RowShape RowShape::of(const TablePair& pair, const std::function<bool(const ColumnPair&)>& compares,
                      const std::set<const Column*>& left_out, bool may_use_key) {
  RowShape shape;
  std::vector<ColumnPair> fresh;
  size_t key_size = 0;
  shape.has_key = may_use_key;
  for (const ColumnPair& each : pair.columns) {
    const Column* own = pair.to != nullptr ? each.to : each.from;
    const auto is_key = [](const Column* column) {
      return column != nullptr && !column->equality.empty();
    };
    const bool is_used = own != nullptr && !own->is_generated && !left_out.contains(each.from);
    const bool is_shared =
        is_used && (!pair.has_both() || (each.from != nullptr && compares(each)));
    if (pair.has_both() && (is_key(each.from) || is_key(each.to)))
      shape.has_key &= is_shared && is_key(each.from) && is_key(each.to);
    if (is_shared) {
      shape.fields.insert(is_key(own) ? shape.fields.begin() + static_cast<ptrdiff_t>(key_size++)
                                      : shape.fields.end(),
                          each);
    } else if (is_used) {
      fresh.push_back(each);
      const bool is_newer = each.from == nullptr && own->number > pair.from->column_count;
      shape.fills.push_back(is_newer ? own->missing_value : std::nullopt);
    }
  }
  shape.has_key &= key_size > 0;
  shape.shared = shape.fields.size();
  shape.identifying = shape.has_key ? key_size : shape.shared;
  shape.fields.insert(shape.fields.end(), fresh.begin(), fresh.end());
  return shape;
}

void RowCounts::count(RowChange change) {
  added += change == RowChange::kAdded ? 1 : 0;
  removed += change == RowChange::kRemoved ? 1 : 0;
  changed += change == RowChange::kChanged ? 1 : 0;
  filled += change == RowChange::kFilled ? 1 : 0;
}

void RowCounts::add(const RowCounts& other) {
  *this = {added + other.added, removed + other.removed, changed + other.changed,
           filled + other.filled};
}

std::string_view first_fields(std::string_view row, size_t count) {
  size_t end = 0;
  while (count-- > 0) end = row.find('\t', end) + 1;
  return row.substr(0, end);
}

uint64_t known_additions(const Comparison& comparison, const TablePair& pair) {
  const ChangedBlocks* blocks = comparison.changed_blocks(pair);
  return blocks != nullptr && comparison.goes_back() ? count_removed(*blocks) : 0;
}

RowCounts compare_rows(const Comparison& comparison, const TablePair& pair, const RowShape& shape,
                       const RowVisitor& visit,
                       const std::function<void(uint64_t)>& on_only_added) {
  RowCounts counts;
  const ChangedBlocks* blocks = comparison.changed_blocks(pair);
  if ((blocks != nullptr && blocks->empty()) || !pair.is_logged()) return counts;
  const auto found = [&](RowChange change, std::string_view old_row, std::string_view new_row) {
    counts.count(change);
    visit(change, old_row, new_row);
  };
  if (blocks != nullptr && !blocks->removed_rows.empty()) {
    if (comparison.goes_back()) {
      if (on_only_added) on_only_added(count_removed(*blocks));
      visit_removed(read_new_rows(comparison, pair, shape), *blocks,
                    [&](std::string_view row) { found(RowChange::kAdded, "", row); });
    } else {
      visit_removed(read_old_rows(comparison, pair, shape), *blocks,
                    [&](std::string_view row) { found(RowChange::kRemoved, row, ""); });
    }
    return counts;
  }

  const ScratchDirectory scratch;
  Spool from(scratch.path() / "from");
  Spool to(scratch.path() / "to");
  spool_differences(read_old_rows(comparison, pair, shape), read_new_rows(comparison, pair, shape),
                    from, to);
  if (from.size() == 0 && on_only_added) on_only_added(to.size());
  const bool must_match = from.size() > 0 && to.size() > 0;
  from.rewind(must_match);
  to.rewind(must_match);
  while (!from.is_done() || !to.is_done()) {
    const int order = from.is_done() ? 1
                      : to.is_done() ? -1
                                     : first_fields(from.row(), shape.identifying)
                                           .compare(first_fields(to.row(), shape.identifying));
    if (order < 0) found(RowChange::kRemoved, from.row(), "");
    if (order > 0) found(RowChange::kAdded, "", to.row());
    if (order == 0 && from.row() != to.row()) {
      const bool is_filled = to.row().starts_with(first_fields(from.row(), shape.shared));
      found(is_filled ? RowChange::kFilled : RowChange::kChanged, from.row(), to.row());
    }
    if (order <= 0) from.next();
    if (order >= 0) to.next();
  }
  return counts;
}

}  // namespace varve::compare
