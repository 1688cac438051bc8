// Starting and watching other programs, safely from a process that has threads.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/posix.h"

namespace varve::io {

struct SpawnOptions {
  // Descriptors for the standard streams; -1 means /dev/null. No others are passed on.
  int input = -1;
  int output = 1;
  int errors = 2;
  bool detached = false;  // In a session of its own, out of reach of the terminal's signals.
  // NAME=VALUE, in place of our own.
  std::optional<std::vector<std::string>> environment;
};

// Looks the program up in PATH if its name has no slash.
pid_t spawn(const std::vector<std::string>& words, const SpawnOptions& options);
// Returns the exit status, or 128 plus the signal.
int wait_for_exit(pid_t pid);

struct Outcome {
  int status = 0;
  std::string output;
  std::string errors;
};

// Runs a program to its end.
Outcome run(const std::vector<std::string>& words, const std::string& input = "");
using TextSink = std::function<void(std::string_view)>;
// The same, with input that `feed` makes meanwhile. If that throws, the input ends early, and the
// program is waited for.
Outcome run_fed(const std::vector<std::string>& words,
                const std::function<void(const TextSink&)>& feed);
// Returns its output without the final newline, or throws with what it said.
std::string run_checked(const std::vector<std::string>& words, const std::string& input = "");

// Unlike a pipe, it never blocks, and a daemon that inherits it keeps nobody waiting.
class MemoryFile {
 public:
  MemoryFile();
  int fd() const { return fd_.get(); }
  std::filesystem::path path() const;
  // Without its final newline.
  std::string text() const;

 private:
  UniqueFd fd_;
};

// Readable once the process has ended. Empty if it has gone already.
UniqueFd watch_process(pid_t pid);
// Sends the signal, and returns whether the process ended in time.
bool signal_and_wait(pid_t pid, int signal, std::chrono::seconds timeout);

// Remembers where a log ends, to show what a failed start added to it.
class LogTail {
 public:
  explicit LogTail(std::filesystem::path path);
  std::string added() const;

 private:
  std::filesystem::path path_;
  uint64_t offset_ = 0;
};

}  // namespace varve::io
