#include "sidecar/history/sequences.h"

namespace varve::history {
namespace {

// A sequence is one row, whose first column is its last value.
int64_t value_of_sequence(std::string_view bytes, size_t row_offset) {
  constexpr size_t kHeaderSizeOffset = 22;
  const auto header_size = read_at<uint8_t>(bytes, row_offset + kHeaderSizeOffset, "a sequence");
  return read_at<int64_t>(bytes, row_offset + header_size, "a sequence");
}

std::optional<int64_t> stored_value(const branch::History& history, const PageKey& key, Lsn lsn) {
  constexpr size_t kUpperOffset = 14;
  branch::Branch& branch = history.branch();
  std::string page(kPageSize, '\0');
  branch.read_at(lsn, false, history.cancelled(), [&](Lsn at) {
    if (branch.relations().exists(key.file, at))
      branch.reader().read({&key, 1}, at, branch::PastEnd::kZeros, std::array{page.data()});
  });
  const auto row_offset = read_at<uint16_t>(page, kUpperOffset, "a page");
  return row_offset != 0 ? std::optional(value_of_sequence(page, row_offset)) : std::nullopt;
}

}  // namespace

void list_sequence_values(const branch::History& history, uint32_t xid, uint32_t database,
                          uint32_t file_number, const std::function<void(int64_t)>& visitor) {
  const branch::History::FoundCommit commit = history.find_commit(xid);
  bool is_first = true;
  const auto visit = [&](Lsn before, const wal::Record&, const wal::DecodedRecord& record) {
    const wal::BlockReference* block =
        record.manager == wal::Manager::kSequence ? record.find_block(0) : nullptr;
    if (block != nullptr && block->page.file.relation.database.oid == database &&
        block->page.file.relation.number == file_number) {
      if (std::exchange(is_first, false)) {
        if (const auto value = stored_value(history, block->page, before)) visitor(*value);
      }
      visitor(value_of_sequence(record.main_data, sizeof(RelationId)));
    }
    return before < commit.before;
  };
  history.scan(history.start_of(commit.end.xid), visit);
}

}  // namespace varve::history
