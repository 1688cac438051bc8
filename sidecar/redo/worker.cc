#include "sidecar/redo/worker.h"

#include <absl/hash/hash.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <map>
#include <mutex>

#include "common/bytes.h"
#include "common/data_directory.h"
#include "common/redo_protocol.h"
#include "common/settings.h"
#include "sidecar/io/process.h"
#include "sidecar/io/reserve.h"
#include "sidecar/wal/control_file.h"

namespace varve::redo {
namespace {

constexpr uint32_t kMaxErrorBytes = 4096;
constexpr const char* kLogFile = "startup.log";

std::vector<std::string> command_line(const WorkerRecipe& recipe, const fs::path& directory) {
  std::vector<std::string> settings{"config_file=/dev/null",
                                    "shared_preload_libraries=varve_redo",
                                    "shared_buffers=64",
                                    "wal_buffers=4",
                                    "max_connections=1",
                                    "superuser_reserved_connections=0",
                                    "max_worker_processes=0",
                                    "max_wal_senders=0",
                                    "max_replication_slots=0",
                                    "autovacuum_max_workers=1",
                                    "max_locks_per_transaction=10",
                                    "max_pred_locks_per_transaction=10",
                                    "dynamic_shared_memory_type=mmap",
                                    "huge_pages=off",
                                    "fsync=off"};
  if (recipe.pg_major >= 18) {
    settings.insert(settings.end(), {"io_method=sync", "min_dynamic_shared_memory=2MB",
                                     "autovacuum_worker_slots=1"});
  }
  const auto control = wal::ControlFile::parse(recipe.control_file, recipe.pg_major);
  for (const auto& [name, value] : wal_size_settings(control.wal.segment_size))
    settings.push_back(fmt::format("{}={}", name, value));
  std::vector<std::string> words{recipe.pg_bindir / "postgres", "--single", "-D", directory};
  for (const auto& setting : settings) words.insert(words.end(), {"-c", setting});
  words.emplace_back("varve_redo");
  return words;
}

Error gone(std::string_view how) { return {Code::kUnavailable, "a redo worker {}", how}; }

size_t bytes_moved(ssize_t result) {
  if (result > 0 || result == -EINTR) return std::max<ssize_t>(result, 0);
  throw gone(result == -EAGAIN || result == -ECANCELED ? "stopped answering" : "died");
}

}  // namespace

// A running program's inode is not used again.
uint64_t program_id(const WorkerRecipe& recipe) {
  struct stat status {};
  if (::stat((recipe.pg_bindir / "postgres").c_str(), &status) != 0) return 0;
  // A later file may get the number of one that was removed.
  return absl::HashOf(status.st_dev, status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

std::optional<uint32_t> program_minor(const WorkerRecipe& recipe) {
  // To ask takes longer than to open a tenant, and most tenants share a program.
  static std::mutex mutex;
  static std::map<uint64_t, uint32_t> known;
  const uint64_t program = program_id(recipe);
  if (const std::lock_guard lock(mutex); known.contains(program)) return known.at(program);
  try {
    const std::string version = io::run_checked({recipe.pg_bindir / "postgres", "--version"});
    uint32_t minor = 0;  // A beta has none.
    std::sscanf(version.c_str(), "%*s %*s %*u.%u", &minor);
    const std::lock_guard lock(mutex);
    if (program != 0 && program == program_id(recipe)) known[program] = minor;
    return minor;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Worker::Worker(const WorkerRecipe& recipe) : program_(program_id(recipe)) {
  const io::Reserve room;
  // Postgres needs a data directory only until the library takes over.
  const ScratchDirectory scratch(recipe.scratch_directory);
  const fs::path& directory = scratch.path();
  for (const char* folder : {"global", "pg_notify", "pg_dynshmem"}) {
    make_private_directories(directory / folder);
  }
  write_file(directory / "PG_VERSION", fmt::format("{}\n", recipe.pg_major));
  write_file(directory / kControlFile, recipe.control_file);

  if (program_ == 0) {
    throw Error(Code::kInternal, "there is no PostgreSQL in \"{}\"", recipe.pg_bindir.native())
        .with_hint(kMovedHint);
  }
  spawn(recipe, directory);
  try {
    const Request none;  // The greeting is a reply with no pages.
    begin(none);
    receive_all();
  } catch (const Error& error) {
    stop();
    const std::string log = read_file(directory / kLogFile).value_or("");
    throw Error(Code::kInternal, "could not start a redo worker from \"{}\": {}",
                recipe.pg_bindir.native(), log.empty() ? error.what() : log)
        .with_hint("That Postgres needs this version of varve's extension: run \"make install\".");
  }
}

void Worker::spawn(const WorkerRecipe& recipe, const fs::path& directory) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error::system("could not make a socket for a redo worker");
  }
  socket_ = UniqueFd(ends[0]);
  const UniqueFd theirs(ends[1]);
  const timeval limit{.tv_sec = kTimeout.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    ::setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit);
  }
  const PlainFile log(directory / kLogFile, O_WRONLY | O_CREAT);
  pid_ = io::spawn(command_line(recipe, directory), {.input = theirs.get(),
                                                     .output = log.fd(),
                                                     .errors = log.fd(),
                                                     .detached = true,
                                                     .environment = std::vector<std::string>()});
}

void Worker::stop() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  io::wait_for_exit(std::exchange(pid_, 0));
}

void Worker::begin(const Request& request) {
  unsent_ = request.bytes();
  pages_ = request.pages();
  received_ = 0;
  expected_ = sizeof(redo_protocol::Reply) + pages_.size() * kPageSize;
  reply_.resize(std::max({reply_.size(), expected_, kPageSize}));
}

void Worker::note_sent(ssize_t result) { unsent_.remove_prefix(bytes_moved(result)); }

void Worker::note_received(ssize_t result) {
  received_ += bytes_moved(result);
  if (received_ < sizeof(redo_protocol::Reply)) return;
  const auto reply = read_at<redo_protocol::Reply>({reply_.data(), received_}, 0, "a reply");
  if (reply.version != redo_protocol::kVersion) throw gone("speaks another protocol");
  if (reply.error_bytes != 0)
    expected_ = sizeof reply + std::min(reply.error_bytes, kMaxErrorBytes);
  if (received_ < expected_) return;

  const std::string_view body(reply_.data() + sizeof reply, expected_ - sizeof reply);
  if (reply.error_bytes != 0) throw Error(Code::kDamaged, "{}", body);
  for (size_t i = 0; i < pages_.size(); ++i) body.copy(pages_[i], kPageSize, i * kPageSize);
}

void Worker::receive_all() {
  if (!wait_until_readable(socket(), kTimeout)) throw gone("stopped answering");
  while (!unfilled().empty()) {
    const ssize_t got = ::recv(socket(), unfilled().data(), unfilled().size(), 0);
    note_received(got < 0 ? -errno : got);
  }
}

void Worker::run(const Request& request) {
  for (begin(request); !unsent_.empty();) {
    const ssize_t sent = ::send(socket(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    note_sent(sent < 0 ? -errno : sent);
  }
  receive_all();
}

}  // namespace varve::redo
