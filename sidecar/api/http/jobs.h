// The API's long operations. Each runs the command that a user would, in a process of its own, so
// that it can be cancelled and takes none of the sidecar's memory.
#pragma once

#include <list>

#include "sidecar/api/json/json.h"
#include "sidecar/control/caller.h"

namespace varve::api {

// With this as its first argument, a failed command exits with the base plus its error's code.
inline constexpr std::string_view kTellCodeFlag = "--tell-code";
inline constexpr int kCodeStatusBase = 200;

Json error_json(const Error& error);

// Thread-safe. A job is seen only by the token that began it, and by administrators.
class Jobs {
 public:
  enum class Output { kNone, kJson, kScript };

  explicit Jobs(control::Parts& parts);
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;
  ~Jobs();

  // It runs as the sidecar's user, so the caller's permission must have been checked.
  Json start(const control::Caller& caller, std::vector<std::string> arguments, Output output);
  Json describe(const control::Caller& caller, const std::string& id);
  void cancel(const control::Caller& caller, const std::string& id);
  // Cancels all, and starts no more.
  void stop();

 private:
  class Job;

  void forget_one();
  std::shared_ptr<Job> find(const control::Caller& caller, const std::string& id);

  control::Parts& parts_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Job>> jobs_;  // Oldest first.
  bool is_stopped_ = false;
};

}  // namespace varve::api
