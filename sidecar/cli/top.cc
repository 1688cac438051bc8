#include <sys/ioctl.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

// What a histogram has gained between two looks.
class Gain {
 public:
  Gain(const v1::Histogram& before, const v1::Histogram& after) {
    // It starts again if its tenant has been loaded again.
    const bool is_same = after.sum() >= before.sum();
    sum_ = after.sum() - (is_same ? before.sum() : 0);
    for (int bucket = 0; bucket < after.counts_size(); ++bucket) {
      const uint64_t earlier = is_same && bucket < before.counts_size() ? before.counts(bucket) : 0;
      count_ +=
          counts_.emplace_back(after.counts(bucket) - std::min(earlier, after.counts(bucket)));
    }
  }

  uint64_t count() const { return count_; }
  double mean() const {
    return count_ == 0 ? 0 : static_cast<double>(sum_) / static_cast<double>(count_);
  }
  // The top of its bucket.
  uint64_t p99() const {
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < counts_.size() && count_ > 0; ++bucket) {
      seen += counts_[bucket];
      if (seen * 100 >= count_ * 99) return uint64_t{1} << bucket;
    }
    return 0;
  }

 private:
  std::vector<uint64_t> counts_;
  uint64_t count_ = 0;
  uint64_t sum_ = 0;
};

Json rates_of(v1::TenantActivity before, const v1::TenantActivity& after, double seconds) {
  while (before.phase_us_size() < after.phase_us_size()) before.add_phase_us();
  while (before.io_size() < after.io_size()) before.add_io();
  const auto rate = [&](uint64_t from, uint64_t to) {
    return static_cast<double>(to - std::min(from, to)) / seconds;
  };
  const Gain pages(before.layers(), after.layers());
  Json rates{{"tenant", after.tenant()},
             {"pages_per_second", rate(0, pages.count())},
             {"p99_us", Gain(before.read_us(), after.read_us()).p99()}};
  for (int index = 0; const char* phase : {"queue_us", "plan_us", "disk_us", "redo_us"}) {
    rates[phase] = Gain(before.phase_us(index), after.phase_us(index)).mean();
    ++index;
  }
  rates["layers"] = pages.mean();
  rates["records"] = Gain(before.records(), after.records()).mean();
  const double uses = rate(before.index_uses(), after.index_uses());
  rates["index_hit_rate"] =
      uses == 0 ? 1 : 1 - rate(before.index_misses(), after.index_misses()) / uses;
  double operations = 0;
  for (int index = 0; const char* name : {"foreground", "readahead", "background"}) {
    operations += rate(before.io(index).operations(), after.io(index).operations());
    rates["bytes_per_second"][name] =
        std::llround(rate(before.io(index).bytes(), after.io(index).bytes()));
    ++index;
  }
  rates["iops"] = operations;
  rates["ingest_lag_bytes"] = after.ingest_lag_bytes();
  rates["upload_lag_seconds"] = static_cast<double>(after.upload_lag_us()) / 1e6;
  rates["compaction_debt"] = after.compaction_debt();
  return rates;
}

std::vector<std::string> row_of(const Json& rates) {
  const auto whole = [&](const char* name) {
    return fmt::format("{:.0f}", rates[name].get<double>());
  };
  const auto tenths = [&](const char* name) {
    return fmt::format("{:.1f}", rates[name].get<double>());
  };
  const auto flow = [&](const char* name) {
    return pretty_size(rates["bytes_per_second"][name].get<uint64_t>());
  };
  return {rates["tenant"].get<std::string>(),
          whole("pages_per_second"),
          whole("p99_us"),
          whole("queue_us"),
          whole("plan_us"),
          whole("disk_us"),
          whole("redo_us"),
          tenths("layers"),
          tenths("records"),
          fmt::format("{:.2f}%", 100 * rates["index_hit_rate"].get<double>()),
          whole("iops"),
          flow("foreground"),
          flow("readahead"),
          flow("background"),
          pretty_size(rates["ingest_lag_bytes"].get<uint64_t>()),
          tenths("upload_lag_seconds") + " s",
          whole("compaction_debt")};
}

// The busiest first.
std::vector<Json> all_rates(const v1::GetActivityResponse& before,
                            const v1::GetActivityResponse& after, double seconds) {
  std::map<std::string, v1::TenantActivity> earlier;
  for (const auto& each : before.tenants()) earlier[each.tenant()] = each;
  std::vector<Json> all;
  for (const auto& each : after.tenants())
    all.push_back(rates_of(earlier[each.tenant()], each, seconds));
  std::ranges::stable_sort(all, std::greater(),
                           [](const Json& rates) { return rates["iops"].get<double>(); });
  return all;
}

void print_screen(const v1::GetActivityResponse& activity, const std::vector<Json>& all,
                  bool is_terminal) {
  winsize window{};
  const bool is_bounded =
      is_terminal && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 4;
  std::vector<std::vector<std::string>> rows{{"TENANT", "PAGES/S", "P99", "QUEUE", "PLAN", "DISK",
                                              "REDO", "LAYERS", "RECORDS", "INDEX", "IOPS", "NOW/S",
                                              "AHEAD/S", "BACK/S", "INGEST", "UPLOAD", "DEBT"}};
  for (const Json& rates : all) {
    if (!is_bounded || rows.size() + 3 < window.ws_row) rows.push_back(row_of(rates));
  }
  if (is_terminal) fmt::print("\x1b[H\x1b[J");
  fmt::print("{} tenants, {} of indexes, {} event-loop stalls. Times are in microseconds.\n\n",
             all.size(), pretty_size(activity.index_bytes()), activity.loop_stalls());
  print_table(rows);
}

}  // namespace

void top(std::chrono::microseconds interval, uint64_t count, bool json) {
  const Client client;
  const bool is_terminal = !json && ::isatty(STDOUT_FILENO) != 0;
  if (count == 0) count = is_terminal ? UINT64_MAX : 1;
  auto before = client.call(&Client::Stub::GetActivity, v1::GetActivityRequest());
  for (auto looked_at = std::chrono::steady_clock::now(); count > 0; --count) {
    std::this_thread::sleep_for(
        std::max<std::chrono::microseconds>(interval, std::chrono::milliseconds(50)));
    auto after = client.call(&Client::Stub::GetActivity, v1::GetActivityRequest());
    const auto time = std::chrono::steady_clock::now();
    const auto all =
        all_rates(before, after,
                  std::chrono::duration<double>(time - std::exchange(looked_at, time)).count());
    if (json) {
      fmt::print("{}\n", dump(Json(all), -1));
    } else {
      print_screen(after, all, is_terminal);
    }
    std::fflush(stdout);
    before = std::move(after);
  }
}

}  // namespace varve::cli
