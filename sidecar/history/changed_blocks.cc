#include "sidecar/history/changed_blocks.h"

#include <absl/container/flat_hash_map.h>

#include "sidecar/wal/xid.h"

namespace varve::history {

void BlockSet::add(uint32_t first, uint32_t last) {
  auto next = runs_.upper_bound(first);
  if (next != runs_.begin() && std::prev(next)->second + 1 >= first) --next;
  if (next != runs_.end() && next->first <= first && next->second >= last) return;
  for (; next != runs_.end() && next->first <= last + 1; next = runs_.erase(next)) {
    first = std::min(first, next->first);
    last = std::max(last, next->second);
  }
  runs_.emplace_hint(next, first, last);
}

void BlockSet::add(const BlockSet& other) {
  for (const auto& [first, last] : other.runs_) add(first, last);
}

void FileChanges::add(const wal::DecodedRecord& record, const wal::RowChange& change,
                      BitmapAllowance& allowance) {
  for (const wal::BlockReference& each : record.blocks) {
    if (each.page.file.fork == Fork::kMain) blocks_.add(each.page.block, each.page.block);
  }
  using enum wal::RowChange::Kind;
  const auto [block, offset] = change.before;
  const bool is_removal =
      (change.kind == kDelete || change.kind == kMoveOut) && offset / 8 < wal::kRowBitmapBytes;
  if (!lists_rows_ || !is_removal || allowance.blocks == 0) return stop_listing_rows();
  const auto [entry, is_new] = removed_rows_.try_emplace(block);
  entry->second[offset / 8] |= 1 << offset % 8;
  if (is_new) --allowance.blocks;
}

void FileChanges::add(const FileChanges& other) {
  blocks_.add(other.blocks_);
  if (!lists_rows_ || !other.lists_rows_) return stop_listing_rows();
  for (const auto& [block, rows] : other.removed_rows_) {
    RowBitmap& ours = removed_rows_[block];
    std::ranges::transform(ours, rows, ours.begin(), std::bit_or());
  }
}

void FileChanges::stop_listing_rows() {
  lists_rows_ = false;
  removed_rows_.clear();
}

Lsn start_of_commits(const branch::History& history, Lsn since, Lsn until) {
  if (since <= history.horizon()) return history.horizon();
  std::optional<uint32_t> oldest;
  history.scan_commits(since, [&](Lsn, const wal::Record& record, const auto& decoded) {
    if (record.end > until) return false;
    const auto end = history.transaction_end(decoded);
    if (end && end->committed && (!oldest || wal::xid_precedes(end->xid, *oldest)))
      oldest = end->xid;
    return true;
  });
  return oldest ? std::min(since, history.start_of(*oldest)) : since;
}

bool add_changed_blocks(const branch::History& history, Lsn since, Lsn until,
                        ChangesByFile& changed) {
  if (since < history.horizon()) return false;
  if (since == until) return true;
  absl::flat_hash_map<uint32_t, ChangesByFile> running;
  BitmapAllowance allowance;
  bool is_complete = true;
  const auto visit = [&](Lsn, const wal::Record& record, const wal::DecodedRecord& decoded) {
    if (record.end > until) return false;
    if (const auto change = wal::row_change(decoded))
      running[decoded.xid][change->relation].add(decoded, *change, allowance);
    auto end = history.transaction_end(decoded);
    if (!end) return true;
    const bool counts = end->committed && record.end > since;
    if (counts && history.may_precede_horizon(end->xid)) is_complete = false;
    end->subtransactions.push_back(end->xid);
    for (const uint32_t xid : end->subtransactions) {
      const auto entry = running.extract(xid);
      if (entry.empty() || !counts) continue;
      for (const auto& [file, changes] : entry.mapped()) changed[file].add(changes);
    }
    return is_complete;
  };
  history.scan(start_of_commits(history, since, until), visit);
  return is_complete;
}

}  // namespace varve::history
