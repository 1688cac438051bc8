#include "sidecar/history/timeline.h"

#include "sidecar/io/background.h"

namespace varve::history {
namespace {

// Short ones at first, for an early chart. Long ones cost less for each byte.
constexpr uint64_t kFirstTimelineBytes = 1 << 20;
constexpr uint64_t kStretchBytes = 16 << 20;
constexpr std::chrono::milliseconds kReadingTime{150};
// About 16 MB. Beyond that, seconds are merged.
constexpr size_t kMostCells = 200'000;
// Beyond the first number, only those stay that are still being read.
constexpr size_t kTimelinesKept = 4;
constexpr size_t kMostTimelines = 16;
constexpr std::chrono::seconds kTimelineInUse{5};

void add(Chart::Bar& sum, const Chart::Bar& more) {
  sum = {sum.inserted + more.inserted, sum.updated + more.updated, sum.deleted + more.deleted,
         sum.ddl + more.ddl};
}

int64_t second_of(Time time) {
  return std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
}

}  // namespace

uint32_t Timeline::number_of(const TableChange& table) {
  const auto [known, is_new] = numbers_.try_emplace({table.schema, table.name}, tables_.size());
  if (is_new) tables_.push_back(table);
  if (!table.ancestors.empty()) tables_[known->second].ancestors = table.ancestors;
  return known->second;
}

// Nothing counts unless all of it has been read.
void Timeline::read(const branch::History& history, Lsn since, Lsn until) {
  std::map<Cell, Chart::Bar> found;
  list_commits(history, since, until, [&](const Commit& commit) {
    const int64_t second = second_of(commit.time) / resolution_s_ * resolution_s_;
    std::set<uint32_t> altered;
    for (const TableName& table : commit.altered) altered.insert(number_of({table}));
    for (const TableChange& table : commit.tables) {
      add(found[{second, number_of(table)}], {table.inserted, table.updated, table.deleted});
      if (table.truncated || table.dropped || table.rewritten) altered.insert(number_of(table));
    }
    if (!altered.empty() || !commit.ddl.empty()) altered.insert(0);
    for (const uint32_t table : altered) ++found[{second, table}].ddl;
    return true;
  });
  for (const auto& [cell, bar] : found) add(cells_[cell], bar);
  while (cells_.size() > kMostCells + tables_.size()) {
    resolution_s_ *= 2;
    for (const auto& [cell, bar] : std::exchange(cells_, {}))
      add(cells_[{cell.first / resolution_s_ * resolution_s_, cell.second}], bar);
  }
}

void Timeline::read_some(const branch::History& history) {
  const io::Background background(io::Urgency::kAhead);
  const Lsn head = history.resolve(HeadPoint{}).end;
  if (high_ < history.horizon() || high_ == Lsn{}) low_ = high_ = head;
  const int64_t first_kept = second_of(history.branch().horizon().time) - resolution_s_ + 1;
  cells_.erase(cells_.begin(), cells_.lower_bound({first_kept, 0}));
  const auto deadline = std::chrono::steady_clock::now() + kReadingTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (high_ < head) {
      Lsn end = high_;
      // A stretch grows until it holds a whole record.
      for (uint64_t bytes = kStretchBytes; end == high_; bytes *= 2)
        end = history.resolve(std::min(head, high_ + bytes)).end;
      read(history, high_, end);
      high_ = end;
    } else if (low_ > history.horizon()) {
      const uint64_t bytes = std::min(std::clamp(high_ - low_, kFirstTimelineBytes, kStretchBytes),
                                      low_ - history.horizon());
      const Lsn start = history.resolve(low_ - bytes).end;
      read(history, start, low_);
      low_ = start;
    } else {
      return;
    }
  }
}

Chart Timeline::chart(const branch::History& history, Time since, Time until, size_t most_bars,
                      const std::string& table) {
  const std::lock_guard lock(mutex_);
  read_some(history);
  const int64_t first = second_of(since) / resolution_s_ * resolution_s_;
  const int64_t slots = (std::max(second_of(until), first) - first) / resolution_s_ + 1;
  const int64_t step = ((slots - 1) / static_cast<int64_t>(most_bars) + 1) * resolution_s_;
  Chart chart{Time(std::chrono::seconds(first)), std::chrono::seconds(step)};
  chart.bars.resize((slots * resolution_s_ - 1) / step + 1);

  const TableFilter filter(table);
  std::vector<bool> passes{table.empty()};
  for (size_t i = 1; i < tables_.size(); ++i) {
    passes.push_back(filter.passes(tables_[i]));
    chart.tables.insert(tables_[i].schema + '.' + tables_[i].name);
  }
  const auto end = cells_.lower_bound({first + slots * resolution_s_, 0});
  for (auto each = cells_.lower_bound({first, 0}); each != end; ++each) {
    const auto [second, number] = each->first;
    Chart::Bar bar = each->second;
    if (table.empty() && number != 0) bar.ddl = 0;
    if (passes[number]) add(chart.bars[(second - first) / step], bar);
  }
  const Lsn head = std::max(high_, history.resolve(HeadPoint{}).end);
  const uint64_t all = head - history.horizon();
  chart.progress = all == 0 ? 1
                            : static_cast<double>(high_ - std::max(low_, history.horizon())) /
                                  static_cast<double>(all);
  return chart;
}

std::shared_ptr<Timeline> Timelines::of(const branch::Branch& branch) {
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find(recent_, branch.id(), &Use::branch_id);
  auto timeline = known != recent_.end() ? known->timeline : std::make_shared<Timeline>();
  if (known != recent_.end()) recent_.erase(known);
  const auto time = std::chrono::steady_clock::now();
  while (recent_.size() == kMostTimelines ||
         (recent_.size() >= kTimelinesKept && time - recent_.front().time > kTimelineInUse))
    recent_.erase(recent_.begin());
  recent_.push_back({branch.id(), timeline, time});
  return timeline;
}

}  // namespace varve::history
