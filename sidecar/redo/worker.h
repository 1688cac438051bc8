#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "common/posix.h"
#include "sidecar/redo/job.h"

namespace varve::redo {

inline constexpr const char* kMovedHint =
    "Install it there, or say where it is with \"varve tenant set TENANT pg_config=FILE\".";

// What it takes to start one tenant's workers.
struct WorkerRecipe {
  fs::path scratch_directory;
  fs::path pg_bindir;
  uint32_t pg_major = 0;
  std::string control_file;
};

// Tells the `postgres` that is in place now from one that an upgrade has replaced. 0 if it is
// missing.
uint64_t program_id(const WorkerRecipe& recipe);

// Empty if it does not run.
std::optional<uint32_t> program_minor(const WorkerRecipe& recipe);

// A stock postgres process that extension/redo has taken over and sandboxed.
class Worker {
 public:
  static constexpr std::chrono::seconds kTimeout{60};

  explicit Worker(const WorkerRecipe& recipe);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  // Makes one exchange, and blocks meanwhile.
  void run(const Request& request);

  // An exchange, for a caller that moves the bytes itself: it sends until nothing is unsent, and
  // receives until nothing is unfilled. Each result is a count, or a negated errno. These throw
  // kUnavailable if the worker has died, and kDamaged if redo itself failed. After either it is of
  // no more use.
  void begin(const Request& request);
  std::string_view unsent() const { return unsent_; }
  void note_sent(ssize_t result);
  std::span<char> unfilled() { return {reply_.data() + received_, expected_ - received_}; }
  void note_received(ssize_t result);

  int socket() const { return socket_.get(); }
  uint64_t program() const { return program_; }

 private:
  void spawn(const WorkerRecipe& recipe, const fs::path& directory);
  void stop();
  void receive_all();

  uint64_t program_;
  pid_t pid_ = 0;
  UniqueFd socket_;

  std::string_view unsent_;
  std::span<char* const> pages_;
  std::vector<char> reply_;
  size_t received_ = 0;
  size_t expected_ = 0;
};

}  // namespace varve::redo
