// A loop's reads of a LocalDisk, into registered buffers and from registered files.
#pragma once

#include <deque>
#include <optional>

#include "sidecar/io/loop.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/io/scheduler.h"

namespace varve::io {

class LocalFile;

// Carries out a ReadBatch on a loop, and holds its bytes. Awaiting it gives false if a read failed,
// would have blocked or is of an evicted file; ReadBatch::run() then does better, or says why not.
class Reading {
 public:
  Reading(Loop& loop, ReadBatch& batch, size_t alignment, Urgency urgency = Urgency::kNow);
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  ~Reading();

  bool await_ready() const { return parts_.empty(); }
  void await_suspend(std::coroutine_handle<> waiter);
  bool await_resume() const { return batch_.is_complete(); }

  // How long it waited for its turn.
  Clock::duration waited() const { return waited_; }

 private:
  friend class LoopReads;

  struct Part final : Loop::Completion {
    Part(Reading& owner, Read& what) : whole(owner), read(what), file(what.file->resident()) {}
    void complete(int result) override;

    Reading& whole;
    Read& read;
    std::shared_ptr<const File> file;
  };

  void start();

  LoopReads& reads_;
  ReadBatch& batch_;
  Urgency urgency_;
  std::span<char> registered_;
  AlignedBuffer unregistered_;
  std::vector<Part> parts_;
  std::optional<Turn> turn_;
  Clock::time_point asked_at_;
  Clock::duration waited_{};
  size_t pending_ = 0;
  std::coroutine_handle<> waiter_;
};

// Registering is only ever a saving: whatever cannot be registered is read all the same.
class LoopReads {
 public:
  // It counts against locked memory, whose usual limit is 8 MB.
  static constexpr size_t kArenaBytes = 1 << 20;

  LoopReads(Loop& loop, io_uring& ring);

  // Puts waiting reads on the ring, as far as its depth allows.
  void submit();
  bool has_finished() const { return !finished_.empty(); }
  void resume_some();
  void stop();
  bool is_sweeping() const { return sweep_ != nullptr; }

 private:
  friend class Reading;

  // Empty if there is no such room.
  std::span<char> borrow(size_t size);
  void give_back(std::span<char> buffer);
  bool register_file(const LocalFile& file);
  Task sweep_files();

  Loop& loop_;
  io_uring& ring_;
  std::deque<Reading::Part*> waiting_;
  size_t in_flight_ = 0;
  std::deque<Reading*> finished_;

  AlignedBuffer arena_;
  uint64_t free_units_ = 0;  // A bit for each.

  // By descriptor, which is also its slot in the ring's table.
  std::vector<std::weak_ptr<void>> files_;
  std::vector<int> registered_files_;
  bool was_used_ = false;
  bool stopping_ = false;
  Loop::Completion* sweep_ = nullptr;
};

}  // namespace varve::io
