#include "sidecar/branch/burst.h"

#include "common/testing.h"

namespace varve::branch {
namespace {

class BurstTest : public testing::Test {
 protected:
  bool is_on_after(uint64_t megabytes, int milliseconds) {
    head = head + (megabytes << 20);
    now += std::chrono::milliseconds(milliseconds);
    return burst.is_on(head, now);
  }

  Lsn head{1 << 24};
  Burst::Clock::time_point now;
  Burst burst{head, now};
};

TEST_F(BurstTest, LastsWhileWalComesFast) {
  EXPECT_FALSE(is_on_after(2, 200));
  EXPECT_TRUE(is_on_after(20, 200));
  EXPECT_TRUE(is_on_after(0, 10));
  EXPECT_FALSE(is_on_after(2, 200));
  EXPECT_FALSE(is_on_after(0, 10));
}

TEST_F(BurstTest, IsOverOnceItHasBecomeAFlowUntilThatSlows) {
  EXPECT_TRUE(is_on_after(300, 1000));
  for (int second = 0; second < 20; ++second) EXPECT_FALSE(is_on_after(100, 1000));
  burst.note_caught_up();
  EXPECT_FALSE(is_on_after(100, 1000));
  EXPECT_FALSE(is_on_after(1, 1000));
  EXPECT_TRUE(is_on_after(100, 1000));
}

TEST_F(BurstTest, GetsNoNewAllowanceWhileWorkIsOwed) {
  EXPECT_TRUE(is_on_after(300, 1000));
  EXPECT_FALSE(is_on_after(0, 200));
  EXPECT_FALSE(is_on_after(100, 1000));
  EXPECT_FALSE(is_on_after(0, 200));
  burst.note_caught_up();
  EXPECT_TRUE(is_on_after(300, 1000));
}

}  // namespace
}  // namespace varve::branch
