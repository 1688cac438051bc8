#include "sidecar/daemon/server.h"

#include <absl/cleanup/cleanup.h>
#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "common/address.h"
#include "common/home.h"
#include "sidecar/api/grpc/listeners.h"
#include "sidecar/compute/recovery.h"
#include "sidecar/compute/servers.h"
#include "sidecar/daemon/membership.h"
#include "sidecar/daemon/metrics.h"
#include "sidecar/daemon/reloading.h"
#include "sidecar/daemon/routing.h"
#include "sidecar/daemon/supervision.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/maintenance/scheduler.h"
#include "sidecar/placement/upload_check.h"
#include "sidecar/placement/uploader.h"
#include "sidecar/tenant/branch_stats.h"

namespace varve::daemon {
namespace {

constexpr const char* kPidFile = "varve.pid";
constexpr const char* kReserveFile = "reserve";

void log_for_grpc(gpr_log_func_args* line) {
  // That is only a call that was given up during its handshake.
  if (std::string_view(line->message).find("cancel_check_peer") == std::string_view::npos)
    log::warn("gRPC: {}", line->message);
}

void prepare_process() {
  ::umask(0077);
  std::signal(SIGPIPE, SIG_IGN);
  gpr_set_log_function(log_for_grpc);

  // Debian's Abseil looks for deadlocks at each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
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

// Until the sidecar is ready, it may use the reserve.
void occupy(const fs::path& home, std::optional<io::Reserve>& room) {
  make_private_directories(home);
  lock_home(home);
  io::Reserve::keep_in(home / kReserveFile);
  room.emplace();
  write_file(home / kPidFile, fmt::format("{}\n", ::getpid()));
}

// Returns when the bucket has had its last chance.
void put_tenants_away(tenant::Registry& registry, std::optional<placement::Uploader>& uploader) {
  for (const auto& tenant : registry.open_tenants()) tenant->finish_logs();
  uploader.reset();
  for (const auto& tenant : registry.open_tenants()) tenant::save_stats(*tenant);
}

// A bucket that is merely down must not keep the tenants that are here from being served.
void check_bucket(remote::Tier& tier, const tenant::Registry& registry) {
  const std::vector<std::string> tenants = registry.folder_names();
  for (const std::string& name : tenants)
    remote::Mirror::check_key(tier, registry.directory_of(name));
  try {
    tier.bucket.check();
    tier.options.keys.mark(tier.bucket);
    tier.bucket.list(".probe/");
  } catch (const Error& error) {
    if (error.code() != Code::kTimedOut || (tenants.empty() && !registry.is_in_group())) throw;
    log::warn("starting without the bucket: {}", error.what());
  }
}

std::unique_ptr<remote::Tier> make_tier(io::Disk& disk, remote::Bucket& bucket,
                                        const fs::path& home, const Config& config) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  const remote::TierOptions options{fmt::format("{}:{}", host.data(), home.native()),
                                    config.upload_lag, config.disk_limit_bytes,
                                    config.bucket.timeout, config.read_keyring(home)};
  // NOLINTNEXTLINE(modernize-make-unique): an aggregate, which cannot be moved.
  return std::unique_ptr<remote::Tier>(
      new remote::Tier{disk, bucket, options, placement::check_before_upload});
}

tenant::Options tenant_options(const Config& config, std::shared_ptr<const tenant::Tuning> tuning,
                               const fs::path& socket, control::Tokens& tokens,
                               group::Group* const& member) {
  const auto on_deleted = [&](const BranchRef& ref) {
    // Or they would be good for the next branch of that name.
    try {
      tokens.revoke_if([&](const auto& token) {
        return token.tenant() == ref.tenant && token.branch() == ref.branch;
      });
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable) throw;  // The group goes on trying.
    }
    compute::forget_branch(ref);
    if (member != nullptr) member->remove_servers_elsewhere(ref);
  };
  const auto recover = [socket](const BranchRef& ref, const std::stop_token& stop) {
    const Reporter to_log{[](const std::string& text) { log::info("{}", text); }};
    return compute::recover(Client(to_log, {socket}), ref, stop);
  };
  const auto rehearse = [socket](const BranchRef& ref) {
    compute::rehearse(Client({[](const std::string&) {}}, {socket}), ref, true);
  };
  return {config.open_layer_bytes,
          config.redo_workers,
          config.codec,
          std::move(tuning),
          on_deleted,
          recover,
          rehearse};
}

}  // namespace

void serve(const fs::path& home, const std::vector<std::string>& overrides) {
  const Config config = Config::load(home, overrides);
  const fs::path socket = socket_path((home / kSocketName).native());
  prepare_process();
  const Supervision supervision;
  const auto tuning = std::make_shared<tenant::Tuning>();
  tune(config, *tuning);

  std::optional<io::Reserve> room;
  occupy(home, room);
  const absl::Cleanup remove_pid_file = [&] { ::unlink((home / kPidFile).c_str()); };

  io::LocalDisk disk(
      home, {config.io_uring, config.io_direct, config.io_scheduler, home / kTenantsFolder});
  for (const auto& fallback : disk.fallbacks()) log::warn("{}", fallback);
  const auto bucket = config.bucket.url.empty() ? nullptr : remote::open_bucket(config.bucket);
  const auto tier = bucket ? make_tier(disk, *bucket, home, config) : nullptr;

  control::Tokens tokens(disk, home);
  group::Group* member = nullptr;
  const tenant::Registry::Enrol enrol = [&](const std::string& name) { member->enrol(name); };
  tenant::Registry registry(disk, tier.get(), home,
                            tenant_options(config, tuning, socket, tokens, member),
                            config.etcd_urls.empty() ? nullptr : enrol);
  if (bucket) check_bucket(*tier, registry);
  importing::Followers followers(registry);
  placement::Ownership ownership(registry, followers, home / "rescue");
  api::Loops loops(disk.uses_uring() ? config.io_loops : 0, config.io_sqpoll, bucket != nullptr);
  const auto awaiting = [&] { return settings_awaiting_restart(home, overrides, config); };
  const compute::SigningKey key(disk, home);
  compute::Supervisor supervisor(registry, key, server_limits(config));
  const control::RouterAddress address = router_address(config);
  control::Parts parts{registry, followers, ownership, tokens,     disk,   loops.size(),
                       home,     awaiting,  key,       supervisor, address};
  const auto group = make_group(parts, config);
  member = group.get();
  if (group) group->start();
  auto router = start_router(parts, config);
  api::HttpServer http(parts, http_options(home, config, overrides));
  const auto metrics =
      config.metrics_address.empty() ? nullptr : serve_metrics(parts, config.metrics_address);
  const api::Listeners::Tcp tcp{config.tcp_address, home / config.tls_certificate,
                                home / config.tls_key};
  std::optional<api::Listeners> listeners(std::in_place, parts, loops, tcp);
  maintenance::Scheduler scheduler(registry, *tuning);
  std::optional<placement::Uploader> uploader;
  if (bucket) uploader.emplace(registry, ownership);
  log::info("varve {} is ready on {}", VARVE_VERSION, socket.native());
  room.reset();

  const auto apply = [&](const Config& changed) {
    if (router) router->set_tls(router_tls(home, config));
    http.set_tls(http_tls(home, config));
    tune(changed, *tuning);
    supervisor.set_limits(server_limits(changed));
  };
  supervision.run([&] { reload(home, overrides, config, apply); },
                  [&] { return loops.are_responsive(); });
  log::info("stopping");
  http.stop();
  if (router) router->stop();
  supervisor.shut_down();
  router.reset();
  disk.scheduler().turn_off();
  http.join();
  listeners->stop();
  scheduler.stop();
  if (group) group->stop();
  put_tenants_away(registry, uploader);
  listeners.reset();
}

}  // namespace varve::daemon
