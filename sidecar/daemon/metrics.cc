#include "sidecar/daemon/metrics.h"
#include "sidecar/tenant/reconcile.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <sys/statvfs.h>

#include <limits>
#include <numeric>

#include "sidecar/control/activity.h"
#include "sidecar/control/operations.h"

namespace varve::daemon {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

constexpr double kSecondsPerUs = 1e-6;

// Which of a histogram's buckets are shown, and in what unit.
struct Scale {
  int first;
  int last;
  double unit;
};
constexpr Scale kTimeScale{4, 23, kSecondsPerUs};
constexpr Scale kWakeScale{15, 23, kSecondsPerUs};
constexpr Scale kCountScale{0, 10, 1};

class Families {
 public:
  template <typename Number>
  void counter(const char* name, const char* help, const Labels& labels, Number value) {
    add(name, help, MetricType::Counter, labels).counter.value = static_cast<double>(value);
  }
  template <typename Number>
  void gauge(const char* name, const char* help, const Labels& labels, Number value) {
    add(name, help, MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  // One that is empty is left out, since most tenants may be idle.
  void histogram(const char* name, const char* help, const Labels& labels,
                 const v1::Histogram& from, Scale scale) {
    if (from.counts().empty()) return;
    ClientMetric::Histogram& out = add(name, help, MetricType::Histogram, labels).histogram;
    for (int bucket = 0; bucket < std::max(from.counts_size(), scale.last + 1); ++bucket) {
      if (bucket < from.counts_size()) out.sample_count += from.counts(bucket);
      if (bucket >= scale.first && bucket <= scale.last)
        out.bucket.push_back({out.sample_count, (1 << bucket) * scale.unit});
    }
    out.bucket.push_back({out.sample_count, std::numeric_limits<double>::infinity()});
    out.sample_sum = static_cast<double>(from.sum()) * scale.unit;
  }

  std::vector<prometheus::MetricFamily> take() { return std::move(families_); }

 private:
  ClientMetric& add(const char* name, const char* help, MetricType type, const Labels& labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {name, help, type});
    return family->metric.emplace_back(ClientMetric{labels});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_tenant(Families& out, const v1::TenantActivity& of) {
  const Labels labels{{"tenant", of.tenant()}};
  out.histogram("varve_getpage_seconds", "The time of a batch of GetPage.", labels, of.read_us(),
                kTimeScale);
  for (int index = 0; const char* phase : {"queue", "plan", "disk", "redo"}) {
    out.histogram("varve_getpage_phase_seconds", "The same, in its parts.",
                  {labels[0], {"phase", phase}}, of.phase_us(index++), kTimeScale);
  }
  out.histogram("varve_page_layers", "The layers that a page was read from.", labels, of.layers(),
                kCountScale);
  out.histogram("varve_page_probes", "The indexes and summaries that a page was looked for in.",
                labels, of.probes(), kCountScale);
  out.histogram("varve_page_records", "The WAL records that a page needed.", labels, of.records(),
                kCountScale);
  out.counter("varve_short_circuit_reads_total", "Pages that servers read from layers themselves.",
              labels, of.short_circuit_reads());
  out.counter("varve_index_hits_total", "Layer indexes that a read found in memory.", labels,
              of.index_uses() - of.index_misses());
  out.counter("varve_index_misses_total", "Layer indexes that a read had to load.", labels,
              of.index_misses());
  for (int index = 0; const char* name : {"foreground", "readahead", "background"}) {
    const Labels by_class{labels[0], {"class", name}};
    const v1::TenantActivity::Io& io = of.io(index++);
    out.counter("varve_io_operations_total", "Reads and writes of the local disk.", by_class,
                io.operations());
    out.counter("varve_io_bytes_total", "The bytes that they moved.", by_class, io.bytes());
  }
  out.gauge("varve_open_branches", "Branches that are in memory.", labels, of.open_branches());
  out.gauge("varve_ingest_lag_bytes", "WAL that is durable, and cannot be read as pages yet.",
            labels, of.ingest_lag_bytes());
  out.gauge("varve_upload_lag_seconds", "How old the oldest WAL that the bucket lacks may be.",
            labels, static_cast<double>(of.upload_lag_us()) * kSecondsPerUs);
  out.gauge("varve_compaction_debt_layers", "Flushed layers that wait to be merged.", labels,
            of.compaction_debt());
}

void add_problem(Families& out, const std::string& tenant, const char* kind, bool is_there) {
  out.gauge("varve_problem", "1 while \"varve status\" shows a problem of this kind.",
            {{"tenant", tenant}, {"kind", kind}}, is_there);
}

void add_health(Families& out, tenant::Tenant& tenant) {
  const auto has_stopped = [](const auto& branch) { return !branch->ingester().problem().empty(); };
  const auto is_too_new = [&](const BranchRecord& record) {
    return tenant::is_listed(record) &&
           branch::redo_limit_of(record, tenant.cluster().pg_major, tenant.redo()).lsn !=
               Lsn::max();
  };
  const tenant::Catalog catalog = tenant.catalog();
  if (std::ranges::any_of(catalog.record().branches(), is_too_new)) tenant.redo().notice_upgrade();
  add_problem(out, tenant.name(), "ingest",
              std::ranges::any_of(tenant.open_branches(), has_stopped));
  add_problem(out, tenant.name(), "version",
              std::ranges::any_of(catalog.record().branches(), is_too_new));
  add_problem(out, tenant.name(), "open", tenant.has_unopenable_branch());
  add_problem(out, tenant.name(), "quota", tenant.quota().is_reached());
  if (tenant.mirror() != nullptr)
    add_problem(out, tenant.name(), "upload", !tenant.mirror()->status().problem.empty());
  if (tenant.quota().limit_bytes() == 0) return;
  const Labels labels{{"tenant", tenant.name()}};
  out.gauge("varve_quota_bytes", "What a tenant may store.", labels, tenant.quota().limit_bytes());
  out.gauge("varve_quota_used_bytes", "What counts against that.", labels,
            tenant.quota().used_bytes());
}

void add_source(Families& out, const std::string& tenant, const importing::FollowerStatus& source) {
  const Labels labels{{"tenant", tenant}};
  add_problem(out, tenant, "source", !source.streaming || !source.problem.empty());
  out.gauge(
      "varve_source_lag_seconds", "How long ago the branch was last known to be up to date.",
      labels,
      std::chrono::duration<double>(std::chrono::steady_clock::now() - source.current_at).count());
  if (source.streaming) {
    out.gauge("varve_source_lag_bytes", "WAL that the source has, and the branch lacks.", labels,
              source.lag_bytes);
  }
}

void add_host(Families& out, const control::Parts& parts) {
  if (struct statvfs disk{}; ::statvfs(parts.home.c_str(), &disk) == 0) {
    out.gauge("varve_disk_size_bytes", "Of the store's filesystem.", {},
              disk.f_blocks * disk.f_frsize);
    out.gauge("varve_disk_free_bytes", "What is left of that.", {}, disk.f_bavail * disk.f_frsize);
  }
  out.gauge("varve_io_fallbacks", "How many of io_uring and O_DIRECT could not be used.", {},
            parts.disk.fallbacks().size());
  out.gauge("varve_settings_awaiting_restart", "Changed settings that are not in effect.", {},
            parts.settings_awaiting_restart().size());
  const remote::Tier* tier = parts.registry.tier();
  if (tier == nullptr) return;
  out.gauge("varve_bucket_problem", "1 if the last call to the bucket failed.", {},
            !tier->bucket.problem().empty());
  out.gauge("varve_disk_used_bytes", "What the tenants take of the local disk.", {},
            tier->evictor.used_bytes());
  out.gauge("varve_disk_limit_bytes", "What they may take, or 0.", {}, tier->evictor.limit_bytes());
}

void add_servers(Families& out, const compute::Supervisor& supervisor) {
  v1::Histogram wakes;
  control::set_histogram(wakes, supervisor.stats().wake_us);
  out.counter("varve_wakes_total", "Servers that the sidecar has started.", {},
              std::accumulate(wakes.counts().begin(), wakes.counts().end(), uint64_t{0}));
  out.histogram("varve_wake_seconds", "The time that each took.", {}, wakes, kWakeScale);
  out.counter("varve_sleeps_total", "Servers that it has stopped.", {},
              supervisor.stats().sleeps.load());
  out.counter("varve_server_crashes_total", "Servers of its own that have died.", {},
              supervisor.stats().crashes.load());
  const auto servers = supervisor.list();
  uint64_t bytes = 0;
  for (const auto& each : servers) bytes += each.memory_bytes;
  out.gauge("varve_servers", "Its servers that are awake.", {}, servers.size());
  out.gauge("varve_servers_memory_bytes", "Their memory.", {}, bytes);
}

void add_group(Families& out, const v1::GroupStatus& group) {
  out.gauge("varve_group_etcd_problem", "1 if the last call to etcd failed.", {},
            !group.etcd_problem().empty());
  for (const v1::GroupStatus::Member& member : group.members()) {
    out.gauge("varve_group_member_up", "1 if a member answers this one.",
              {{"member", member.name()}}, member.up());
  }
  for (const v1::GroupStatus::Tenant& tenant : group.tenants()) {
    const Labels labels{{"tenant", tenant.name()}};
    out.gauge("varve_group_term", "It rises with each new primary.", labels, tenant.term());
    out.gauge("varve_group_is_primary", "1 on the tenant's primary.", labels,
              tenant.primary() == group.self());
    out.gauge("varve_group_copies", "Members that are in sync, and up.", labels, tenant.copies());
    out.gauge("varve_group_problem", "1 while \"varve group status\" shows a problem.", labels,
              !tenant.problem().empty());
  }
}

class Metrics final : public prometheus::Collectable {
 public:
  explicit Metrics(const control::Parts& parts) : parts_(parts) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Families out;
    v1::GetActivityResponse all;
    control::describe_process(all);
    out.counter("varve_loop_stalls_total", "Turns of an event loop that took over 10 ms.", {},
                all.loop_stalls());
    out.counter("varve_rewritten_bytes_total", "Layers written by compaction, GC and imports.", {},
                all.rewritten_bytes());
    out.counter("varve_branch_opens_total", "How often a branch was brought into memory.", {},
                all.branch_opens());
    out.gauge("varve_index_memory_bytes", "The layer indexes and summaries that are in memory.", {},
              all.index_bytes());
    out.gauge("varve_open_layer_files", "The layer files that are open.", {},
              all.open_layer_files());
    add_host(out, parts_);
    add_servers(out, parts_.supervisor);
    if (parts_.group != nullptr) add_group(out, control::describe_group(*parts_.group));
    for (const std::string& name : parts_.registry.unopenable_names())
      add_problem(out, name, "open", true);
    for (const auto& tenant : parts_.registry.open_tenants()) {
      v1::TenantActivity activity;
      control::describe_activity(*tenant, activity);
      add_tenant(out, activity);
      add_health(out, *tenant);
      auto source = parts_.followers.status(tenant->name());
      if (!source && !tenant->catalog().record().source_settings().empty() &&
          tenant::is_followed(tenant->disk(), tenant->directory()))
        source = parts_.followers.status_of_followed(tenant->name());
      // One that has been taken over has no slot.
      if (source && !source->slot.empty()) add_source(out, tenant->name(), *source);
    }
    return out.take();
  }

 private:
  const control::Parts& parts_;
};

struct MetricsServer {
  std::shared_ptr<Metrics> metrics;
  prometheus::Exposer exposer;

  MetricsServer(const control::Parts& parts, const std::string& address)
      : metrics(std::make_shared<Metrics>(parts)), exposer(address) {
    exposer.RegisterCollectable(metrics);
  }
};

}  // namespace

std::shared_ptr<void> serve_metrics(const control::Parts& parts, const std::string& address) {
  try {
    return std::make_shared<MetricsServer>(parts, address);
  } catch (const std::exception&) {
    throw Error(Code::kRefused, "could not serve metrics on {}", address)
        .with_hint("The port may be in use. Check metrics.listen.");
  }
}

}  // namespace varve::daemon
