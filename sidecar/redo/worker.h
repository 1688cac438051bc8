#pragma once

#include <sys/types.h>

#include <span>
#include <string>

#include "common/posix.h"

namespace varve::redo {

// What it takes to start one tenant's workers.
struct WorkerRecipe {
  fs::path scratch_directory;
  fs::path pg_bindir;
  uint32_t pg_major = 0;
  std::string control_file;
};

// A stock postgres process that extension/redo has taken over and sandboxed.
class Worker {
 public:
  explicit Worker(const WorkerRecipe& recipe);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  // Sends encoded jobs, and reads a page for each. Throws kUnavailable if the worker has died, and
  // kDamaged if redo itself failed. After either it is of no more use.
  void run(std::string_view jobs, std::span<char* const> pages);

 private:
  void spawn(const WorkerRecipe& recipe, const fs::path& directory);
  void stop();
  void send(std::string_view bytes);
  void receive(std::span<char> into);
  void receive_reply();

  pid_t pid_ = 0;
  UniqueFd socket_;
};

}  // namespace varve::redo
