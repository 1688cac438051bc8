#include "sidecar/service/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <limits>

#include "sidecar/service/activity.h"

namespace varve::service {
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
  out.histogram("varve_page_records", "The WAL records that a page needed.", labels, of.records(),
                kCountScale);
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

class Metrics final : public prometheus::Collectable {
 public:
  explicit Metrics(const tenant::Registry& registry) : registry_(registry) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Families out;
    v1::GetActivityResponse all;
    describe_process(all);
    out.counter("varve_loop_stalls_total", "Turns of an event loop that took over 10 ms.", {},
                all.loop_stalls());
    out.gauge("varve_index_memory_bytes", "The layer indexes that are in memory.", {},
              all.index_bytes());
    out.gauge("varve_open_layer_files", "The layer files that are open.", {},
              all.open_layer_files());
    for (const auto& tenant : registry_.open_tenants()) {
      v1::TenantActivity activity;
      describe_activity(*tenant, activity);
      add_tenant(out, activity);
    }
    return out.take();
  }

 private:
  const tenant::Registry& registry_;
};

struct MetricsServer {
  std::shared_ptr<Metrics> metrics;
  prometheus::Exposer exposer;

  MetricsServer(const tenant::Registry& registry, const std::string& address)
      : metrics(std::make_shared<Metrics>(registry)), exposer(address) {
    exposer.RegisterCollectable(metrics);
  }
};

}  // namespace

std::shared_ptr<void> serve_metrics(const tenant::Registry& registry, const std::string& address) {
  try {
    return std::make_shared<MetricsServer>(registry, address);
  } catch (const std::exception&) {
    throw Error(Code::kRefused, "could not serve metrics on {}", address)
        .with_hint("The port may be in use. Check metrics.listen.");
  }
}

}  // namespace varve::service
