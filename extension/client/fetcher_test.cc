#include "extension/client/fetcher.h"

#include <map>

#include "common/testing.h"

namespace varve::client {
namespace {

// A page is its block number in text. The newest request is answered first, and block 13 declined.
class FakeLink final : public Link {
 public:
  explicit FakeLink(std::optional<Code>& failure) : failure_(failure) {}

  void ask(std::span<const channel::Ask> asks, WaitPolicy&) override {
    asked_.insert(asked_.end(), asks.begin(), asks.end());
  }
  void collect(std::vector<channel::Answer>& answers, WaitPolicy&) override {
    if (failure_) throw Error(*std::exchange(failure_, std::nullopt), "the link failed");
    const channel::Ask ask = asked_.back();
    asked_.pop_back();
    pages_[ask.frame] = std::to_string(ask.key.block);
    answers.push_back({ask.frame, ask.key.block == 13 ? 0U : 1U});
  }
  const char* page(uint32_t frame) override { return pages_.at(frame).c_str(); }

 private:
  std::optional<Code>& failure_;
  std::vector<channel::Ask> asked_;
  std::map<uint32_t, std::string> pages_;
};

class FetcherTest : public testing::Test, public WaitPolicy {
 protected:
  void still_waiting(std::string_view) override {}

  Fetcher::Frame fetch(uint32_t block) {
    const Fetcher::Frame frame = fetcher.ask({{}, block});
    fetcher.send(Lsn{1}, *this);
    return frame;
  }

  std::optional<Code> failure;
  Fetcher fetcher{[this](WaitPolicy&) { return std::make_unique<FakeLink>(failure); }};
};

TEST_F(FetcherTest, AnswersMayComeInAnyOrder) {
  const std::array frames{fetch(1), fetch(13), fetch(3)};
  EXPECT_STREQ(fetcher.await(frames[0], *this), "1");
  EXPECT_EQ(fetcher.await(frames[1], *this), nullptr);
  EXPECT_STREQ(fetcher.await(frames[2], *this), "3");
}

TEST_F(FetcherTest, AbandonedFrameIsNotUsedAgainUntilItsAnswerHasCome) {
  const Fetcher::Frame first = fetch(1);
  const Fetcher::Frame abandoned = fetch(2);
  fetcher.release(abandoned);
  const Fetcher::Frame next = fetch(3);
  EXPECT_NE(next, abandoned);
  fetcher.await(first, *this);
  EXPECT_STREQ(fetcher.await(next, *this), "3");
  EXPECT_EQ(fetcher.free_frames(), channel::kFrames - 2);
}

TEST_F(FetcherTest, BrokenLinkFailsItsFetchesAndIsReplaced) {
  const std::array frames{fetch(1), fetch(2)};
  EXPECT_STREQ(fetcher.await(frames[1], *this), "2");
  failure = Code::kUnavailable;
  EXPECT_EQ(fetcher.await(frames[0], *this), nullptr);
  EXPECT_STREQ(fetcher.await(fetch(3), *this), "3");
  EXPECT_EQ(fetcher.await(frames[1], *this), nullptr);
}

TEST_F(FetcherTest, GivingUpIsPassedOn) {
  failure = Code::kTimedOut;
  EXPECT_THAT([&] { fetcher.await(fetch(1), *this); }, FailsWith("the link failed"));
}

}  // namespace
}  // namespace varve::client
