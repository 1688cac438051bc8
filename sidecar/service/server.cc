#include "sidecar/service/server.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "common/home.h"
#include "sidecar/io/logging.h"
#include "sidecar/service/service.h"
#include "sidecar/tenant/janitor.h"
#include "sidecar/tenant/publisher.h"

namespace varve::service {
namespace {

using namespace std::chrono_literals;

constexpr const char* kLockFile = "varve.lock";
constexpr const char* kPidFile = "varve.pid";
constexpr int kMaxStreams = 10000;
constexpr int kMaxMessageBytes = 4 << 20;
constexpr int kStreamWindowBytes = 4 << 20;
// A sidecar that was just killed holds its lock until the kernel has finished its I/O.
constexpr auto kLockPatience = 2s;

struct flock whole_file() {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET};
}

PlainFile lock_directory(const fs::path& home) {
  PlainFile file(home / kLockFile, O_RDWR | O_CREAT);
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  for (struct flock lock = whole_file(); ::fcntl(file.fd(), F_SETLK, &lock) != 0;) {
    if (errno != EAGAIN && errno != EACCES) throw Error::system("could not lock {}", home.native());
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error(Code::kRefused, "another sidecar (pid {}) is already running in \"{}\"",
                  running_sidecar(home).value_or(0), home.native())
          .with_hint("Stop it with \"varve down\", or choose another VARVE_DIR.");
    }
    std::this_thread::sleep_for(20ms);
  }
  return file;
}

void prepare_process() {
  ::umask(0077);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  // By default each busy thread gets an arena, and each arena keeps what it once needed.
  ::mallopt(M_ARENA_MAX, 2);
  // Buffers for I/O come and go all the time, and fresh memory costs more than copying into it.
  ::mallopt(M_MMAP_THRESHOLD, 16 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Every layer is an open file.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

// A bucket that is merely down must not keep the tenants that are here from being served.
void check_bucket(remote::Bucket& bucket, bool has_tenants) {
  try {
    bucket.check();
  } catch (const Error& error) {
    if (error.code() != Code::kTimedOut || !has_tenants) throw;
    log::warn("starting without the bucket: {}", error.what());
  }
}

remote::TierOptions tier_options(const fs::path& home, const Config& config) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  return {fmt::format("{}:{}", host.data(), home.native()), config.upload_lag,
          config.disk_limit_bytes, config.bucket.timeout};
}

std::unique_ptr<grpc::Server> listen(const fs::path& socket, Service& service) {
  grpc_init();  // Never undone: shutting gRPC down waits for clients that are not reading.
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(kMaxStreams);

  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + socket.native(), grpc::InsecureServerCredentials());
  builder.RegisterService(&service);
  builder.SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // An idle backend answers no pings, so use a fixed window rather than probe for one.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kStreamWindowBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
  auto server = builder.BuildAndStart();
  if (!server) throw Error(Code::kInternal, "could not listen on \"{}\"", socket.native());
  return server;
}

}  // namespace

void refuse_root() {
  if (::geteuid() != 0) return;
  throw Error(Code::kRefused, "varve runs PostgreSQL, which will not run as root")
      .with_hint("Run it as an ordinary user, for example with \"sudo -u postgres varve ...\".");
}

std::optional<pid_t> running_sidecar(const fs::path& home) {
  const auto file = PlainFile::open_if_exists(home / kLockFile, O_RDWR);
  struct flock lock = whole_file();
  if (!file || ::fcntl(file->fd(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
    return std::nullopt;
  }
  return lock.l_pid;
}

void serve(const fs::path& home, const Config& config, const Computes& computes) {
  refuse_root();
  const fs::path socket = socket_path((home / kSocketName).native());
  prepare_process();
  // Blocked before any thread starts, so that only sigwait() sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  make_private_directories(home);
  const PlainFile lock = lock_directory(home);
  write_file(home / kPidFile, fmt::format("{}\n", ::getpid()));
  const absl::Cleanup remove_pid_file = [&] { ::unlink((home / kPidFile).c_str()); };

  io::LocalDisk disk(home, {config.io_uring, config.io_direct});
  for (const auto& fallback : disk.fallbacks()) log::warn("{}", fallback);
  const auto bucket = config.bucket.url.empty() ? nullptr : remote::open_bucket(config.bucket);
  const std::unique_ptr<remote::Tier> tier(
      bucket ? new remote::Tier{disk, *bucket, tier_options(home, config)} : nullptr);
  tenant::Registry registry(disk, tier.get(), home,
                            {config.open_layer_bytes, config.redo_workers, config.codec,
                             computes.remove, computes.recover});
  if (bucket) check_bucket(*bucket, !registry.names().empty());
  tenant::Followers followers(registry);
  tenant::Custody custody(registry, followers, home / "rescue");
  Loops loops(disk.uses_uring() ? config.io_loops : 0, config.io_sqpoll);
  Service service(registry, followers, custody, disk, loops, home);
  const auto server = listen(socket, service);
  tenant::Janitor janitor(registry, config.gc_interval, config.skeleton_distance_bytes);
  std::optional<tenant::Publisher> publisher;
  if (bucket) publisher.emplace(registry, custody);
  log::info("varve {} is ready on {}", VARVE_VERSION, socket.native());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  log::info("stopping");
  service.stop();
  janitor.stop();
  publisher.reset();
  // Streams never end by themselves. Computes will send again whatever was not acknowledged.
  server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace varve::service
