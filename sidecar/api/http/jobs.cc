#include "sidecar/api/http/jobs.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "sidecar/api/http/message.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/process.h"
#include "sidecar/io/threads.h"

namespace varve::api {
namespace {

// Each may run three servers.
constexpr int kMostRunningJobs = 4;
constexpr int kMostRunningJobsOfGuests = 3;
constexpr int kMostRunningJobsOfAGuest = 2;
constexpr size_t kMostJobsKept = 50;
constexpr size_t kMostJsonBytes = 4 << 20;
constexpr size_t kMostTextBytes = 256 << 10;
constexpr const char* kJobsFolder = "jobs.tmp";
constexpr int kUsageStatus = 2;

std::string for_a_shell(const std::string& word) {
  const auto is_plain = [](char each) {
    return absl::ascii_isalnum(each) ||
           std::string_view("-_/.@:=,").find(each) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  return '\'' + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + '\'';
}

// JSON holds only UTF-8, and a script with its other bytes replaced would write wrong values.
size_t length_of_lines_in_utf8(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const size_t end = std::min(text.find('\n', length), text.size() - 1) + 1;
    const std::string line(text.substr(length, end - length));
    if (Json::parse(dump(line)) != line) break;
    length = end;
  }
  return length;
}

}  // namespace

Json error_json(const Error& error) {
  static const std::map<Code, const char*> names{{Code::kCancelled, "cancelled"},
                                                 {Code::kInvalid, "invalid_argument"},
                                                 {Code::kTimedOut, "deadline_exceeded"},
                                                 {Code::kNotFound, "not_found"},
                                                 {Code::kExists, "already_exists"},
                                                 {Code::kDenied, "permission_denied"},
                                                 {Code::kExhausted, "resource_exhausted"},
                                                 {Code::kRefused, "failed_precondition"},
                                                 {Code::kSuperseded, "aborted"},
                                                 {Code::kOutOfRange, "out_of_range"},
                                                 {Code::kUnavailable, "unavailable"},
                                                 {Code::kDamaged, "data_loss"},
                                                 {Code::kUnauthenticated, "unauthenticated"}};
  return {{"code", names.contains(error.code()) ? names.at(error.code()) : "internal"},
          {"message", error.what()},
          {"hint", or_null(error.hint())}};
}

class Jobs::Job {
 public:
  Job(const control::Caller& caller, std::vector<std::string> arguments, Output output)
      : parts_(caller.parts()),
        grant_(caller.grant()),
        is_a_guests_(!caller.is_admin()),
        arguments_(std::move(arguments)),
        output_(output),
        thread_([this] { run(); }) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { stop_.request_stop(); }

  const std::string& id() const { return id_; }
  bool is_of(const control::Caller& caller) const { return caller.grant() == grant_; }
  const control::Grant* grant() const { return grant_.get(); }
  bool is_a_guests() const { return is_a_guests_; }
  bool has_ended() const { return has_ended_; }
  // Not a reset or a restore, which would leave the server that it has stopped down.
  bool cancel() {
    if (arguments_.front() == "branch") return false;
    stop_.request_stop();
    return true;
  }

  Json describe() const {
    const bool is_over = has_ended_;
    const std::string said = read_file(errors_.path(), kMostTextBytes).value_or("");
    // Its error comes last, and may have several lines.
    const size_t end = is_over && error_ ? ('\n' + said).rfind("\nvarve: ") : std::string::npos;
    return {{"id", id_},
            {"command", command()},
            {"state", !is_over ? "running"
                      : error_ ? "failed"
                               : "succeeded"},
            {"started", time_json(to_us(started_))},
            {"messages", std::vector<std::string>(
                             absl::StrSplit(said.substr(0, end), '\n', absl::SkipEmpty()))},
            {"result", is_over && !error_ ? result() : Json()},
            {"error", is_over && error_ ? error_json(*error_) : Json()}};
  }

 private:
  std::string command() const {
    return "varve " + absl::StrJoin(arguments_, " ", [](std::string* out, const std::string& word) {
             *out += for_a_shell(word);
           });
  }

  Json result() const {
    if (output_ == Output::kJson) return Json::parse(printed_);
    if (output_ == Output::kNone) return Json::object();
    const size_t length = length_of_lines_in_utf8(printed_);
    return {{"script", printed_.substr(0, length)},
            {"script_is_cut", is_cut_ || length < printed_.size()}};
  }

  void run() {
    io::name_thread("varve job");
    try {
      // On this thread, since a revocation spares the calls of its own.
      const control::Caller until_revoked(parts_, grant_, {}, [this] { cancel(); });
      check(run_command());
    } catch (const Error& error) {
      error_ = error;
    } catch (const std::exception& error) {
      error_ = Error(Code::kInternal, "{}", error.what());
    }
    log::write(log::Level::kInfo, "an operation has ended",
               {{"id", id_}, {"outcome", error_ ? "failed" : "succeeded"}});
    has_ended_ = true;
  }

  // Returns its exit status.
  int run_command() {
    const fs::path& home = parts_.home;
    const ScratchDirectory scratch(home / kJobsFolder);
    std::vector<std::string> words{"/proc/self/exe", std::string(kTellCodeFlag)};
    words.insert(words.end(), arguments_.begin(), arguments_.end());
    std::vector<std::string> variables{"VARVE_DIR=" + home.native(),
                                       "TMPDIR=" + scratch.path().native()};
    for (char** each = environ; *each != nullptr; ++each) {
      const std::string name = std::string(*each).substr(0, std::string_view(*each).find('='));
      if (!name.starts_with("VARVE_") && name != "TMPDIR" && name != "NOTIFY_SOCKET")
        variables.emplace_back(*each);
    }
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw Error::system("could not make a pipe");
    const UniqueFd ours(ends[0]);
    const pid_t pid =
        io::spawn(words, {-1, UniqueFd(ends[1]).get(), errors_.fd(), true, variables});
    {
      const std::stop_callback kill(stop_.get_token(), [pid] { ::kill(-pid, SIGKILL); });
      read_output(ours);
    }
    return io::wait_for_exit(pid);
  }

  void read_output(const UniqueFd& pipe) {
    const size_t most = output_ == Output::kJson ? kMostJsonBytes : kMostTextBytes;
    std::array<char, 16 << 10> buffer;
    for (ssize_t got = 0; (got = ::read(pipe.get(), buffer.data(), buffer.size())) != 0;) {
      const size_t size = std::max<ssize_t>(got, 0);
      is_cut_ |= printed_.size() + size > most;
      printed_.append(buffer.data(), std::min(size, most - printed_.size()));
      if (is_cut_ && output_ == Output::kJson) cancel();
    }
  }

  // The doctor exits with 1 when it has findings to show.
  void check(int status) const {
    if (is_cut_ && output_ == Output::kJson) {
      throw Error(Code::kExhausted, "the result is over {} bytes", kMostJsonBytes)
          .with_hint("Ask for fewer rows or for one table, or use the command.");
    }
    if (status == 0 || (status == 1 && output_ == Output::kJson)) return;
    if (stop_.stop_requested())
      throw Error(Code::kCancelled, "it was cancelled, and may have been done");
    const std::string said = '\n' + errors_.text();
    const size_t start = said.rfind("\nvarve: ");
    if (status > kCodeStatusBase && start != std::string::npos)
      throw Error::from_wire(status - kCodeStatusBase, said.substr(start + 8));
    throw Error(status == kUsageStatus ? Code::kInvalid : Code::kInternal,
                "the command ended with status {}:{}", status, said);
  }

  std::string id_ = random_id();
  Time started_ = now();
  std::stop_source stop_;
  control::Parts& parts_;
  std::shared_ptr<control::Grant> grant_;
  bool is_a_guests_;
  std::vector<std::string> arguments_;
  Output output_;
  io::MemoryFile errors_;
  // These three are its thread's until it has ended.
  std::string printed_;
  bool is_cut_ = false;
  std::optional<Error> error_;
  std::atomic<bool> has_ended_ = false;
  std::jthread thread_;
};

Jobs::Jobs(control::Parts& parts) : parts_(parts) { fs::remove_all(parts_.home / kJobsFolder); }

Jobs::~Jobs() = default;

Json Jobs::start(const control::Caller& caller, std::vector<std::string> arguments, Output output) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) throw Error(Code::kUnavailable, "the sidecar is stopping");
  int running = 0;
  int of_guests = 0;
  int own = 0;
  for (const auto& job : jobs_) {
    if (job->has_ended()) continue;
    ++running;
    of_guests += job->is_a_guests() ? 1 : 0;
    own += job->is_of(caller) ? 1 : 0;
  }
  const bool guests_have_room =
      of_guests < kMostRunningJobsOfGuests && own < kMostRunningJobsOfAGuest;
  if (running >= kMostRunningJobs || !(caller.is_admin() || guests_have_room))
    throw HttpError(429, Error(Code::kExhausted, "too many operations are running")
                             .with_hint("Try again when one has ended."));
  if (jobs_.size() == kMostJobsKept) forget_one();
  Json made =
      jobs_.emplace_back(std::make_shared<Job>(caller, std::move(arguments), output))->describe();
  log::write(log::Level::kInfo, "an operation has begun",
             {{"id", made["id"].get<std::string>()}, {"command", dump(made["command"])}});
  return made;
}

// The oldest of the token that has most, so that a busy one pushes out nobody else's.
void Jobs::forget_one() {
  std::map<const control::Grant*, int> counts;
  for (const auto& job : jobs_) ++counts[job->grant()];
  jobs_.erase(std::ranges::max_element(
      jobs_, {}, [&](const auto& job) { return job->has_ended() ? counts[job->grant()] : 0; }));
}

std::shared_ptr<Jobs::Job> Jobs::find(const control::Caller& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(jobs_, id, &Job::id);
  if (found != jobs_.end() && (caller.is_admin() || (*found)->is_of(caller))) return *found;
  throw Error(Code::kNotFound, "there is no such operation")
      .with_hint(fmt::format("The last {} are kept, until the sidecar restarts.", kMostJobsKept));
}

Json Jobs::describe(const control::Caller& caller, const std::string& id) {
  return find(caller, id)->describe();
}

void Jobs::cancel(const control::Caller& caller, const std::string& id) {
  if (!find(caller, id)->cancel())
    throw Error(Code::kRefused, "a reset or a restore cannot be cancelled");
}

void Jobs::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  jobs_.clear();
}

}  // namespace varve::api
