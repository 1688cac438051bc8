#include "sidecar/control/activity.h"

#include "sidecar/io/counters.h"
#include "sidecar/store/index_budget.h"

namespace varve::control {

void set_histogram(v1::Histogram& out, const tenant::Histogram& histogram) {
  size_t size = tenant::Histogram::kBuckets;
  while (size > 0 && histogram.count(size - 1) == 0) --size;
  for (size_t bucket = 0; bucket < size; ++bucket) out.add_counts(histogram.count(bucket));
  out.set_sum(histogram.sum());
}

int64_t upload_lag_us(const tenant::Tenant& tenant, const std::string& branch_id, Lsn head) {
  const remote::Mirror* mirror = tenant.mirror();
  if (mirror == nullptr || mirror->uploaded(branch_path(branch_id)) >= head) return 0;
  return (remote::Clock::now() - mirror->status().current_at) / std::chrono::microseconds(1);
}

void describe_activity(const tenant::Tenant& tenant, v1::TenantActivity& out) {
  out.set_tenant(tenant.name());
  const tenant::ReadStats& read_stats = tenant.read_stats();
  set_histogram(*out.mutable_read_us(), read_stats.total_us);
  for (const auto& phase : read_stats.phase_us) set_histogram(*out.add_phase_us(), phase);
  set_histogram(*out.mutable_layers(), read_stats.layers);
  set_histogram(*out.mutable_probes(), read_stats.probes);
  set_histogram(*out.mutable_records(), read_stats.records);
  out.set_index_misses(read_stats.index_misses);
  out.set_index_uses(read_stats.index_uses);
  const tenant::ServerStats& server_stats = tenant.server_stats();
  set_histogram(*out.mutable_commit_us(), server_stats.commit_us);
  out.set_wal_bytes(server_stats.wal_bytes);
  out.set_cache_hits(server_stats.cache_hits);
  out.set_cache_misses(server_stats.cache_misses);
  out.set_short_circuit_reads(server_stats.short_circuit_reads);

  for (size_t urgency = 0; urgency < io::kUrgencies; ++urgency) {
    const io::Work done = tenant.share()->done(static_cast<io::Urgency>(urgency));
    v1::TenantActivity::Io& io = *out.add_io();
    io.set_operations(done.operations);
    io.set_bytes(done.bytes);
  }

  for (const auto& branch : tenant.open_branches()) {
    const Lsn ingested = branch->ingester().ingested();
    out.set_open_branches(out.open_branches() + 1);
    out.set_ingest_lag_bytes(out.ingest_lag_bytes() + (branch->head() - ingested));
    out.set_upload_lag_us(
        std::max(out.upload_lag_us(), upload_lag_us(tenant, branch->id(), branch->head())));
    out.set_compaction_debt(out.compaction_debt() + branch->store().backlog());
  }
}

void describe_process(v1::GetActivityResponse& out) {
  const auto [bytes, files] = store::IndexBudget::of_the_process().used();
  out.set_loop_stalls(io::counters.loop_stalls);
  out.set_rewritten_bytes(io::counters.rewritten_bytes);
  out.set_branch_opens(io::counters.branch_opens);
  out.set_index_bytes(bytes);
  out.set_open_layer_files(files);
}

}  // namespace varve::control
