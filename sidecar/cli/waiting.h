// Watching other processes come up and go away.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <string>

namespace varve::cli {

// Sends the signal, and returns whether the process ended in time.
bool signal_and_wait(pid_t pid, int signal, std::chrono::seconds patience);

// Remembers where a log ends, to show what a failed start added to it.
class LogTail {
 public:
  explicit LogTail(std::filesystem::path path);
  std::string added() const;

 private:
  std::filesystem::path path_;
  uint64_t offset_ = 0;
};

}  // namespace varve::cli
