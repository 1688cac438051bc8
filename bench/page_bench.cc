// Times GetPage through the extension's own client, and prints JSON.
#include <CLI/CLI.hpp>
#include <deque>
#include <nlohmann/json.hpp>
#include <random>

#include "common/error.h"
#include "extension/client/fetcher.h"
#include "extension/client/sidecar.h"

namespace varve::client {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

struct Options {
  std::string socket;
  std::string ref;
  uint32_t relation = 0;
  bool grpc = false;
  bool empty = false;
  bool scan = false;
  size_t depth = 1;
  double seconds = 1;
};

struct NeverWait final : WaitPolicy {
  void still_waiting(std::string_view failure) override {
    if (!failure.empty()) throw Error(Code::kCancelled, "{}", failure);
  }
};

class Load {
 public:
  explicit Load(const Options& options)
      : sidecar_({options.socket, BranchRef::parse(options.ref)}),
        fetcher_(
            [&](WaitPolicy& policy) { return sidecar_.open_link(!options.grpc, false, policy); }),
        head_(sidecar_.get_pages({}, policy_).head),
        depth_(options.depth),
        scans_(options.scan) {
    for (const ForkSize& each : sidecar_.list_relations(head_, policy_)) {
      if (each.file.relation.number == options.relation && each.file.fork == Fork::kMain) {
        file_ = each;
      }
    }
    if (file_.blocks == 0 && !options.empty) throw Error(Code::kNotFound, "no such relation");
  }

  Microseconds empty_round_trip() {
    const auto start = Clock::now();
    sidecar_.get_pages({.lsn = head_}, policy_);
    return Clock::now() - start;
  }

  // Waits for the oldest of the random pages in flight. They are asked for a quarter at a time.
  Microseconds next_page() {
    if (in_flight_.size() <= depth_ * 3 / 4) {
      while (in_flight_.size() < depth_) {
        const PageKey key{
            file_.file, static_cast<uint32_t>((scans_ ? next_block_++ : random_()) % file_.blocks)};
        in_flight_.push_back({key, fetcher_.ask(key, scans_), Clock::now()});
      }
      fetcher_.send(head_, policy_);
    }
    const auto [key, frame, start] = in_flight_.front();
    in_flight_.pop_front();
    char* const into = page_.data();
    if (const char* page = fetcher_.await(frame, policy_)) {
      std::copy_n(page, kPageSize, into);
    } else {
      sidecar_.get_pages({{&key, 1}, {&into, 1}, head_}, policy_);
    }
    fetcher_.release(frame);
    return Clock::now() - start;
  }

 private:
  struct Fetch {
    PageKey key;
    Fetcher::Frame frame;
    Clock::time_point start;
  };

  NeverWait policy_;
  Sidecar sidecar_;
  Fetcher fetcher_;
  Lsn head_;
  size_t depth_;
  bool scans_;
  uint32_t next_block_ = 0;
  ForkSize file_;
  std::deque<Fetch> in_flight_;
  std::array<char, kPageSize> page_{};
  std::mt19937 random_{std::random_device()()};
};

nlohmann::json measure(const Options& options) {
  Load load(options);
  std::vector<double> times_us;
  const auto start = Clock::now();
  while (Clock::now() - start < std::chrono::duration<double>(options.seconds)) {
    times_us.push_back((options.empty ? load.empty_round_trip() : load.next_page()).count());
  }
  std::ranges::sort(times_us);
  return {{"p50_us", times_us[times_us.size() / 2]},
          {"p99_us", times_us[times_us.size() * 99 / 100]},
          {"per_second", static_cast<double>(times_us.size()) / options.seconds}};
}

}  // namespace
}  // namespace varve::client

int main(int argc, char** argv) try {
  varve::client::Options options;
  CLI::App app("Times GetPage for random pages of one relation");
  app.add_option("socket", options.socket)->required();
  app.add_option("ref", options.ref)->required();
  app.add_option("relation", options.relation, "Its file number");
  app.add_flag("--grpc", options.grpc, "Use no channel");
  app.add_flag("--empty", options.empty, "Time gRPC requests for no pages");
  app.add_flag("--scan", options.scan, "Read ahead, in order");
  app.add_option("--depth", options.depth)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  std::puts(varve::client::measure(options).dump().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "page_bench: %s\n", error.what());
  return 1;
}
