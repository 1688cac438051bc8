#include "sidecar/api/channel/page_channel.h"

#include <sys/socket.h>

#include "sidecar/api/channel/fetching.h"
#include "sidecar/io/loop_reads.h"

namespace varve::api {
namespace {

using channel::Answer;
using channel::Ask;

// Large enough for long reads, and small enough that reading, redo and the client overlap.
constexpr size_t kBatchPages = 32;
// Pages that are not neighbours gain little from one batch, and would all wait for the slowest.
constexpr size_t kBatchPlaces = 8;
constexpr size_t kAsksPerReceive = 256;

bool is_valid(const Ask& ask) {
  return ask.frame < channel::kFrames && ask.is_ahead <= 1 && has_history(ask.key.file.fork) &&
         ask.key.block != UINT32_MAX;
}

bool are_neighbours(const PageKey& a, const PageKey& b) {
  return a.file == b.file && std::max(a.block, b.block) - std::min(a.block, b.block) <= 2;
}

std::span<const Ask> first_batch(std::span<const Ask> asks, bool exact) {
  size_t count = 1;
  for (size_t places = 1; count < std::min(asks.size(), kBatchPages); ++count) {
    if (exact && asks[count].least != asks[0].least) break;
    if (!are_neighbours(asks[count - 1].key, asks[count].key) && ++places > kBatchPlaces) break;
  }
  return asks.first(count);
}

}  // namespace

PageChannel::PageChannel(const Loops::Place& place, const control::Target& branch, bool exact,
                         const UniqueFd& socket)
    : loop_(*place.loop),
      async_redo_(*place.async_redo),
      fetches_(*place.fetches),
      branch_(branch),
      exact_(exact),
      socket_(socket) {
  const UniqueFd memory = channel::Frames::create(channel::kFrames);
  frames_.emplace(memory, channel::kFrames);
  if (!channel::send_descriptor(socket_, memory)) {
    throw caller_gone();
  }
  const auto idle = std::make_shared<std::promise<void>>();
  idle_ = idle->get_future();
  loop_.post([this, &loop = loop_, idle] {
    // Signalled from a later turn of the loop, when the redo that woke the last task has returned.
    listen(Busy(nullptr, [&loop, idle](void*) { loop.post([idle] { idle->set_value(); }); }));
  });
}

PageChannel::~PageChannel() {
  ::shutdown(socket_.get(), SHUT_RDWR);
  idle_.wait();
}

io::Task PageChannel::listen(Busy busy) {  // NOLINT(performance-unnecessary-value-param)
  std::array<Ask, kAsksPerReceive> asks;
  char* const bytes = reinterpret_cast<char*>(asks.data());
  for (size_t size = 0;;) {
    const int got = co_await loop_.receive(socket_.get(), {bytes + size, sizeof asks - size});
    if (got <= 0) break;
    size += got;
    const size_t count = size / sizeof(Ask);
    if (!dispatch({asks.data(), count}, busy)) break;
    size %= sizeof(Ask);
    std::memmove(bytes, asks.data() + count, size);
  }
  ::shutdown(socket_.get(), SHUT_RDWR);
}

// Returns false if the client has broken the protocol.
bool PageChannel::dispatch(std::span<const Ask> asks, const Busy& busy) {
  unanswered_ += asks.size();
  // Twice, since a frame may be asked for again before we learn that its answer has gone out.
  if (unanswered_ > 2 * channel::kFrames || !std::ranges::all_of(asks, is_valid)) return false;
  while (!asks.empty()) {
    const auto batch = first_batch(asks, exact_);
    serve({batch.begin(), batch.end()}, busy);
    asks = asks.subspan(batch.size());
  }
  return true;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task PageChannel::serve(std::vector<Ask> asks, Busy busy) {
  std::array<PageKey, kBatchPages> keys;
  std::array<char*, kBatchPages> pages{};
  Lsn least;
  for (size_t i = 0; i < asks.size(); ++i) {
    keys[i] = asks[i].key;
    pages[i] = (*frames_)[asks[i].frame];
    least = std::max(least, asks[i].least);
  }

  const io::Urgency urgency =
      std::ranges::all_of(asks, &Ask::is_ahead) ? io::Urgency::kAhead : io::Urgency::kNow;
  bool served = false;
  try {
    branch_.tenant().gate().require_open();
    if (auto batch = branch_->plan_now({keys.data(), asks.size()}, least, !exact_)) {
      // Now that the LSN is chosen, so that a superseded primary never sees its successor's pages.
      branch_.check_epoch();
      const size_t alignment = branch_->store().disk().alignment();
      while (io::ReadBatch* slices = batch->lookup().index_reads()) {
        io::Reading reading(loop_, *slices, alignment, urgency);
        bool is_read = co_await reading;
        if (!is_read && asks.size() > 1)
          is_read = co_await Fetching(loop_, fetches_, branch_, *slices, urgency);
        if (!is_read) throw Error(Code::kUnavailable, "an index could not be read at once");
        batch->lookup().resume_plans();
      }
      io::Reading reading(loop_, batch->reads(), alignment, urgency);
      bool is_read = co_await reading;
      if (!is_read && asks.size() > 1)
        is_read = co_await Fetching(loop_, fetches_, branch_, batch->reads(), urgency);
      if (is_read) served = co_await async_redo_.run(batch->begin_pages(pages, reading.waited()));
      batch->finish();
      if (served) branch_.tenant().note_read(*branch_, *batch);
    }
  } catch (const std::exception&) {
    // Declined. GetPage will meet the same error, and report it.
    if (!branch_.tenant().gate().is_open()) ::shutdown(socket_.get(), SHUT_RDWR);
  }

  for (const Ask& ask : asks) append(answers_, Answer{ask.frame, served ? 1U : 0U});
  if (!std::exchange(is_replying_, true)) reply(busy);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task PageChannel::reply([[maybe_unused]] Busy busy) {
  co_await loop_.end_of_turn();
  while (!answers_.empty()) {
    const std::string sending = std::exchange(answers_, {});
    for (std::string_view rest = sending; !rest.empty();) {
      const int sent = co_await loop_.send(socket_.get(), rest);
      if (sent <= 0) {
        ::shutdown(socket_.get(), SHUT_RDWR);
        co_return;
      }
      rest.remove_prefix(sent);
    }
    unanswered_ -= sending.size() / sizeof(Answer);
  }
  is_replying_ = false;
}

}  // namespace varve::api
