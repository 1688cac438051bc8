#include "sidecar/io/scheduler.h"

#include <gmock/gmock.h>

#include <list>

namespace varve::io {
namespace {

// A device that ends its turns in order, and only when it is told to.
class Turns : public testing::Test {
 protected:
  struct Asked {
    Asked(Share& share, Urgency urgency, Work work, char its_name)
        : turn(share, urgency, work), name(its_name) {}

    Turn turn;
    char name;
  };
  using Place = std::list<Asked>::iterator;

  ~Turns() override { serve(SIZE_MAX); }

  // Says whether the last was granted at once.
  bool ask(Share& share, char name, int count, Urgency urgency = Urgency::kNow,
           uint64_t bytes = 8192) {
    bool is_granted = false;
    while (count-- > 0) {
      const Place place = asked.emplace(asked.end(), share, urgency, Work{1, bytes}, name);
      is_granted = place->turn.ask([this, place] { running.push_back(place); });
      if (is_granted) running.push_back(place);
    }
    return is_granted;
  }

  std::string serve(size_t count) {
    std::string order;
    while (order.size() < count && !running.empty()) {
      const Place place = running.front();
      running.pop_front();
      order += place->name;
      asked.erase(place);
    }
    return order;
  }

  // What follows then has to queue, whatever the clock says.
  void fill_device() { ask(*a, '-', 1, Urgency::kAhead, Scheduler::kDepth << 14); }

  Scheduler scheduler{true};
  std::shared_ptr<Share> a = scheduler.share("a");
  std::shared_ptr<Share> b = scheduler.share("b");
  std::list<Asked> asked;
  std::deque<Place> running;
};

TEST_F(Turns, GoByWeight) {
  a->set_policy({.weight = 3});
  fill_device();
  ask(*a, 'a', 4000);
  ask(*b, 'b', 4000);
  EXPECT_NEAR(std::ranges::count(serve(4000), 'a'), 3000, 20);
}

TEST_F(Turns, ALoneTenantHasTheWholeDepthAndNoMore) {
  EXPECT_TRUE(ask(*a, 'a', Scheduler::kDepth));
  EXPECT_FALSE(ask(*a, 'a', 1));
}

TEST_F(Turns, AnIdleTenantSavesNothingUp) {
  ask(*a, 'a', 5000);
  serve(5000);
  fill_device();
  ask(*a, 'a', 2000);
  ask(*b, 'b', 2000);
  EXPECT_NEAR(std::ranges::count(serve(2000), 'a'), 1000, 200);
}

TEST_F(Turns, UrgentOnesGoFirstAndNoneStarves) {
  fill_device();
  ask(*b, 'c', 4000, Urgency::kBackground);
  ask(*b, 'r', 4000, Urgency::kAhead);
  ask(*b, 'n', 4000);
  const std::string order = serve(4100);
  EXPECT_NEAR(std::ranges::count(order, 'n'), 3200, 10);
  EXPECT_NEAR(std::ranges::count(order, 'r'), 800, 10);
  EXPECT_NEAR(std::ranges::count(order, 'c'), 100, 10);
}

TEST_F(Turns, ASingleReadPassesAFlood) {
  ask(*a, 'a', 2, Urgency::kAhead, 1 << 20);
  EXPECT_TRUE(ask(*b, 'b', 1));
}

TEST_F(Turns, ALimitHoldsUpOnlyItsOwnUntilItIsLifted) {
  a->set_policy({.max_bytes_per_second = 1});
  EXPECT_TRUE(ask(*a, 'a', 1));
  EXPECT_FALSE(ask(*a, 'a', 1));
  ask(*b, 'b', 3);
  EXPECT_EQ(serve(9), "abbb");
  a->set_policy({});
  EXPECT_EQ(serve(9), "a");
}

TEST_F(Turns, ALimitedTenantsWalPassesItsScanBesideABusyTenant) {
  const Policy tight{.max_bytes_per_second = 1};
  a->set_policy(tight);
  ask(*a, 'r', 5, Urgency::kAhead);
  ask(*a, 'n', 1);
  ask(*b, 'b', 1000);
  serve(SIZE_MAX);
  a->set_policy(tight);  // Which lets one more go.
  EXPECT_EQ(serve(9), "n");
  a->set_policy({});
}

TEST_F(Turns, TransfersForTheBucketPassALimit) {
  a->set_policy({.max_bytes_per_second = 1});
  EXPECT_FALSE(ask(*a, 'a', 2, Urgency::kBackground));
  const Unlimited unlimited;
  EXPECT_TRUE(ask(*a, 'u', 2, Urgency::kBackground));
  a->set_policy({});
}

TEST_F(Turns, ALimitedOneGoesOnByItself) {
  a->set_policy({.max_iops = 1000});
  for (int i = 0; i < 50; ++i) Turn(*a, Urgency::kNow, {1, 512}).wait();
  EXPECT_EQ(a->done(Urgency::kNow).operations, 50);
}

TEST_F(Turns, BackgroundDownloadsArePacedOnlyBesideOtherTenants) {
  constexpr uint64_t kMinuteOfBytes = 60 * Scheduler::kSharedDownloadBytesPerSecond;
  const auto is_put_off = [&](bool is_shared) {
    a->note_unscheduled_work();
    (is_shared ? b : a)->note_unscheduled_work();
    a->note_download(kMinuteOfBytes);
    return a->note_download(kMinuteOfBytes) > Clock::now() + std::chrono::seconds(30);
  };
  {
    const Background background;
    EXPECT_FALSE(is_put_off(false));
    // A thread that loses its core finds the sharing over.
    EXPECT_TRUE(is_put_off(true) || is_put_off(true) || is_put_off(true));
  }
  EXPECT_FALSE(is_put_off(true));
}

}  // namespace
}  // namespace varve::io
