#include "sidecar/branch/points.h"

#include <map>
#include <thread>

#include "sidecar/wal/xid.h"

namespace varve::branch {
namespace {

// DROP DATABASE marks the database invalid and flushes that, and only then takes an xid.
constexpr uint64_t kDropLeadBytes = 16 << 20;
// Postgres does not flush a restore point, but an idle server flushes all WAL within 15 seconds.
constexpr std::chrono::seconds kSourceFlushTime{17};
constexpr std::chrono::seconds kSourceCatchUpTime{4};

void await_restore_point(Branch& branch, const std::string& name, const Cancelled& cancelled) {
  const auto deadline = std::chrono::steady_clock::now() + kSourceFlushTime;
  while (!branch.wal_index().restore_point(name) && std::chrono::steady_clock::now() < deadline) {
    if (cancelled()) throw caller_gone();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// The head stands for a time only if the followed server had no later commit by then.
void await_time(Branch& branch, Time time, const Cancelled& cancelled) {
  const auto deadline = std::chrono::steady_clock::now() + kSourceCatchUpTime;
  for (; branch.acceptor().current_at() < time;
       std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const History history(branch, cancelled);
    if (history.resolve(time).end < history.resolve(HeadPoint{}).end) return;
    if (cancelled()) throw caller_gone();
    if (std::chrono::steady_clock::now() < deadline) continue;
    throw Error(Code::kOutOfRange, "{} is not known to have all that its source had at {}",
                branch.name(), format_time(time))
        .with_hint("\"varve status\" says why. \"@now\" gives the newest that it has.");
  }
}

}  // namespace

History::History(Branch& branch, Cancelled cancelled)
    : branch_(branch),
      cancelled_(std::move(cancelled)),
      horizon_(branch.horizon()),
      head_(branch.log().head()) {}

void History::scan(Lsn from, const Visitor& visitor) const {
  const auto visit_span = [&](const wal::Span& span) {
    wal::RecordCursor cursor(branch_.cluster().wal, span);
    Lsn before = span.start;
    while (const auto record = cursor.next()) {
      if (!visitor(std::exchange(before, record->end), *record,
                   wal::DecodedRecord::decode(record->bytes)))
        return false;
    }
    ensure(before == span.end, "the log holds whole records");
    return true;
  };
  Lsn checked = from;
  try {
    branch_.read_wal(from, head_.end, [&](const wal::Span& span) {
      if (span.end - checked > (16 << 20)) {
        checked = span.end;
        if (cancelled_()) throw caller_gone();
      }
      return visit_span(span);
    });
  } catch (const Error&) {
    // If GC has been here meanwhile, that is the reason.
    if (from >= horizon_.lsn && from < branch_.horizon().lsn)
      throw branch_.outside_window(fmt::format("LSN {}", from), true);
    throw;
  }
}

void History::scan_commits(Lsn from, const Visitor& visitor) const {
  for (bool goes_on = true; goes_on && from < head_.end;) {
    const auto lull = branch_.wal_index().next_lull(from);
    scan(from, [&](Lsn before, const wal::Record& record, const wal::DecodedRecord& decoded) {
      if (lull && before >= lull->first) return false;
      return goes_on = visitor(before, record, decoded);
    });
    from = lull ? lull->last : head_.end;
  }
}

Lsn History::boundary_near(Lsn lsn) const {
  const auto reading = branch_.wal_index().before(lsn + 1);
  return std::max({branch_.boundary_before(lsn), reading ? reading->lsn : Lsn{}, horizon_.lsn});
}

Lsn History::at_time(Time time) const {
  branch_.ingester().wait_for(head_.end, cancelled_);
  const auto [before, after] = branch_.wal_index().around(time);
  Lsn found = after ? std::min(after->lsn, head_.end) : head_.end;
  if (before) {
    const Lsn give_up = std::min(found, before->lsn + ingest::WalIndex::kClockIntervalBytes);
    scan(std::max(before->lsn, horizon_.lsn), [&](Lsn boundary, const auto&, const auto& decoded) {
      const auto end = transaction_end(decoded);
      if (end && end->committed && time_from_us(end->time_us) > time)
        found = std::min(found, boundary);
      return boundary < std::min(found, give_up);
    });
  }
  return std::max(found, horizon_.lsn);
}

Lsn History::start_of(uint32_t xid) const {
  branch_.ingester().wait_for(head_.end, cancelled_);
  return std::max(branch_.wal_index().before_transaction(xid), horizon_.lsn);
}

bool History::may_precede_horizon(uint32_t xid) const {
  return !wal::xid_precedes(horizon_.xid, xid);
}

History::FoundCommit History::find_commit(uint32_t xid) const {
  std::optional<FoundCommit> found;
  const Visitor look = [&](Lsn before, const auto&, const auto& decoded) {
    auto end = transaction_end(decoded);
    if (!end || (end->xid != xid && std::ranges::count(end->subtransactions, xid) == 0))
      return true;
    found = {before, std::move(*end)};
    return false;
  };
  scan_commits(start_of(xid), look);
  if (!found) scan(start_of(xid), look);  // For a rollback.
  if (!found) {
    throw Error(
        Code::kOutOfRange,
        "transaction {} has no commit in the history of {}, whose window runs from {} ({}) to {}",
        xid, branch_.name(), horizon_.lsn, format_time(horizon_.time), head_.end)
        .with_hint("\"varve log\" lists the commits.");
  }
  if (!found->end.committed) throw Error(Code::kInvalid, "transaction {} was rolled back", xid);
  return *found;
}

Lsn History::locate(const Point& point) const {
  if (const auto* lsn = std::get_if<Lsn>(&point)) {
    if (*lsn >= horizon_.lsn && *lsn <= head_.end) return *lsn;
    // When the head ends a page, Postgres gives the position after the next one's header.
    if (*lsn > head_.end && head_.end.offset_in(kWalPageSize) == 0 && *lsn - head_.end <= 40)
      return head_.end;
    throw branch_.outside_window(fmt::format("LSN {}", *lsn), *lsn < horizon_.lsn);
  }
  if (const auto* time = std::get_if<Time>(&point)) {
    if (*time >= horizon_.time && *time <= now()) return at_time(*time);
    throw branch_.outside_window(format_time(*time), *time < horizon_.time);
  }
  if (const auto* named = std::get_if<RestorePointName>(&point)) {
    branch_.ingester().wait_for(head_.end, cancelled_);
    const auto found = branch_.wal_index().restore_point(named->name);
    if (!found) {
      throw Error(Code::kNotFound, "{} has no restore point \"{}\"", branch_.name(), named->name)
          .with_hint(
              "A point is an LSN, a time such as \"2026-03-04 15:30:00+01\" or \"10 minutes ago\", "
              "a restore point's name, or xid:N.");
    }
    if (found->lsn >= horizon_.lsn) return found->lsn;
    throw branch_.outside_window(fmt::format("restore point \"{}\"", named->name), true);
  }
  if (const auto* before = std::get_if<BeforeXid>(&point)) return find_commit(before->xid).before;
  return head_.end;
}

std::optional<Lsn> History::start_of_drop(uint32_t xid, Lsn from) const {
  std::map<std::pair<RelationId, wal::RowId>, Lsn> overwritten;
  Lsn start = Lsn::max();
  bool drops = false;
  scan(from, [&](Lsn before, const auto&, const wal::DecodedRecord& decoded) {
    if (const auto row = wal::overwritten_shared_row(decoded)) overwritten[*row] = before;
    if (decoded.xid != xid) return true;
    start = std::min(start, before);
    if (const auto change = wal::row_change(decoded)) {
      const auto marked = overwritten.find({change->relation, change->before});
      if (marked != overwritten.end()) start = std::min(start, marked->second);
    }
    drops |= wal::removes_folder(decoded);
    return !transaction_end(decoded);
  });
  return drops ? std::optional(start) : std::nullopt;
}

Lsn History::outside_drops(Lsn lsn) const {
  if (lsn >= head_.end) return lsn;
  branch_.ingester().wait_for(head_.end, cancelled_);
  // Backwards, since a step out of one may lead into another.
  const auto commits = branch_.wal_index().forced_commits_after(horizon_.lsn);
  for (auto each = commits.rbegin(); each != commits.rend() && each->end > lsn; ++each) {
    const Lsn lead{each->start.value - std::min(each->start.value, kDropLeadBytes)};
    if (lead >= lsn) continue;
    const Lsn from = lead > horizon_.lsn ? branch_.boundary_before(lead) : lead;
    lsn = std::min(lsn, start_of_drop(each->xid, std::max(from, horizon_.lsn)).value_or(lsn));
  }
  return lsn;
}

wal::Head History::resolve(const Point& point) const {
  const Lsn lsn = locate(point);
  wal::Head found = head_;
  if (lsn >= head_.end) return found;
  scan(boundary_near(lsn), [&](Lsn before, const wal::Record& record, const auto&) {
    if (record.end <= lsn) return true;
    found = {before, read_at<wal::RecordHeader>(record.bytes, 0, "a WAL record").previous};
    return false;
  });
  return found;
}

wal::Head fork_at(Branch& branch, const Point& point, const Cancelled& cancelled) {
  if (const auto* named = std::get_if<RestorePointName>(&point);
      named != nullptr && branch.acceptor().writer() == WRITER_FOLLOWER)
    await_restore_point(branch, named->name, cancelled);
  if (const auto* time = std::get_if<Time>(&point);
      time != nullptr && *time <= now() && branch.acceptor().writer() == WRITER_FOLLOWER)
    await_time(branch, *time, cancelled);
  const History history(branch, cancelled);
  const wal::Head exact = history.resolve(point);
  const Lsn outside = history.outside_drops(exact.end);
  return outside == exact.end ? exact : history.resolve(outside);
}

}  // namespace varve::branch
