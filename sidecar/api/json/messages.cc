#include "sidecar/api/json/messages.h"

#include "sidecar/compute/directory.h"

namespace varve {

uint64_t own_bytes(const v1::BranchStatus& branch) {
  return branch.layer_bytes() + branch.wal_bytes() + branch.skeleton_bytes();
}

uint64_t source_lag(const v1::BranchStatus& branch) {
  return std::max(branch.source().lsn(), branch.head_lsn()) - branch.head_lsn();
}

uint64_t upload_lag(const v1::BranchStatus& branch) {
  return branch.head_lsn() - std::min(branch.upload().lsn(), branch.head_lsn());
}

namespace {

const char* writer_name(const v1::BranchStatus& branch) {
  if (branch.writer() == v1::WRITER_COMPUTE) return "compute";
  return branch.writer() == v1::WRITER_ATTACHED ? "attached" : "followed";
}

Json source_json(const v1::BranchStatus& branch) {
  if (!branch.has_source()) return nullptr;
  const v1::SourceStatus& source = branch.source();
  return {{"address", or_null(source.address())},
          {"slot", source.slot()},
          {"streaming", source.streaming()},
          {"lag_bytes", source.streaming() ? Json(source_lag(branch)) : Json()}};
}

Json upload_json(const v1::BranchStatus& branch) {
  if (!branch.has_upload()) return nullptr;
  const v1::UploadStatus& upload = branch.upload();
  return {{"lsn", upload.lsn() == 0 ? Json() : Json(lsn_text(upload.lsn()))},
          {"lag_bytes", upload.lsn() == 0 ? Json() : Json(upload_lag(branch))},
          {"lag_seconds",
           upload.lsn() == 0 ? Json() : Json(static_cast<double>(upload.lag_us()) / 1e6)},
          {"generation", upload.generation()},
          {"problem", or_null(upload.problem())}};
}

Json bucket_json(const v1::GetStatusResponse& status) {
  if (!status.has_bucket()) return nullptr;
  const v1::BucketStatus& bucket = status.bucket();
  return {{"url", bucket.url()},
          {"problem", or_null(bucket.problem())},
          {"encrypted", bucket.encrypted()},
          {"disk_bytes", bucket.disk_bytes()},
          {"disk_limit_bytes", limit_json(bucket.disk_limit_bytes())},
          {"uploaded_bytes", bucket.uploaded_bytes()},
          {"downloaded_bytes", bucket.downloaded_bytes()},
          {"ranged_reads", bucket.ranged_reads()},
          {"evictions", bucket.evictions()},
          {"tenants", std::vector(bucket.tenants().begin(), bucket.tenants().end())}};
}

Json to_json(const v1::IoCounters& io) {
  return {{"submissions", io.submissions()}, {"reads", io.reads()},
          {"read_bytes", io.read_bytes()},   {"merges", io.merges()},
          {"writes", io.writes()},           {"syncs", io.syncs()},
          {"would_block", io.would_block()}};
}

Json router_json(const v1::GetStatusResponse& status) {
  if (!status.has_router()) return nullptr;
  return {{"address", status.router().address()},
          {"unconfined", or_null(status.router().unconfined())}};
}

Json to_json(const v1::BranchStatus& branch) {
  const auto server = compute::find_server({branch.tenant(), branch.branch()});
  return {{"tenant", branch.tenant()},
          {"branch", branch.branch()},
          {"pg_major", branch.pg_major()},
          {"epoch", branch.epoch()},
          {"primary_connected", branch.primary_connected()},
          {"writer", writer_name(branch)},
          {"source", source_json(branch)},
          {"upload", upload_json(branch)},
          {"url", or_null(server ? server->url() : "")},
          {"start_lsn", lsn_text(branch.start_lsn())},
          {"start_time", time_json(branch.start_time_us())},
          {"head_lsn", lsn_text(branch.head_lsn())},
          {"ingested_lsn", lsn_text(branch.ingested_lsn())},
          {"flushed_lsn", lsn_text(branch.flushed_lsn())},
          {"skeleton_lsn", lsn_text(branch.skeleton_lsn())},
          {"ingest_lag_bytes", branch.head_lsn() - branch.ingested_lsn()},
          {"logical_bytes", branch.logical_bytes()},
          {"own_bytes", own_bytes(branch)},
          {"layers", branch.layers()},
          {"layer_bytes", branch.layer_bytes()},
          {"index_bytes", branch.index_bytes()},
          {"wal_bytes", branch.wal_bytes()},
          {"problem", or_null(branch.problem())}};
}

}  // namespace

Json to_json(const v1::ServerStatus& server) {
  return {{"tenant", server.tenant()},
          {"branch", server.branch()},
          {"past_lsn", or_null(server.past_lsn() == 0 ? "" : lsn_text(server.past_lsn()))},
          {"pid", server.pid()},
          {"started", time_json(server.started_us())},
          {"last_used", time_json(server.used_us())},
          {"memory_bytes", server.memory_bytes()},
          {"log", or_null(server.log_file())}};
}

Json to_json(const v1::GroupStatus& group) {
  Json members = Json::array();
  for (const v1::GroupStatus::Member& member : group.members()) {
    members.push_back({{"name", member.name()},
                       {"address", member.address()},
                       {"up", member.up()},
                       {"draining", member.draining()},
                       {"problem", or_null(member.problem())}});
  }
  Json tenants = Json::array();
  for (const v1::GroupStatus::Tenant& tenant : group.tenants()) {
    tenants.push_back({{"tenant", tenant.name()},
                       {"primary", or_null(tenant.primary())},
                       {"term", tenant.term()},
                       {"in_sync", std::vector(tenant.in_sync().begin(), tenant.in_sync().end())},
                       {"problem", or_null(tenant.problem())}});
  }
  return {{"self", group.self()},
          {"etcd_problem", or_null(group.etcd_problem())},
          {"members", members},
          {"tenants", tenants}};
}

Json to_json(const v1::GetStatusResponse& status) {
  Json branches = Json::array();
  for (const auto& branch : status.branches()) branches.push_back(to_json(branch));
  Json servers = Json::array();
  for (const auto& server : status.servers()) servers.push_back(to_json(server));
  return {{"version", status.version()},
          {"pid", status.pid()},
          {"directory", status.directory()},
          {"io_uring", status.io_uring()},
          {"direct_io", status.direct_io()},
          {"io_fallbacks", std::vector(status.io_fallbacks().begin(), status.io_fallbacks().end())},
          {"loops", status.loops()},
          {"group", status.has_group() ? to_json(status.group()) : Json()},
          {"io", to_json(status.io())},
          {"bucket", bucket_json(status)},
          {"router", router_json(status)},
          {"servers", servers},
          {"branches", branches}};
}

Json to_json(const v1::BranchInfo& branch) {
  return {{"tenant", branch.tenant()},
          {"branch", branch.name()},
          {"parent", or_null(branch.parent())},
          {"fork_lsn", or_null(branch.parent().empty() ? "" : lsn_text(branch.fork_lsn()))},
          {"created", time_json(branch.created_us())},
          {"expires", time_json(branch.expires_us())},
          {"protected", branch.is_protected()},
          {"masked", branch.is_masked()},
          {"successor", or_null(branch.successor())}};
}

Json to_json(const v1::Commit& commit) {
  Json tables = Json::array();
  for (const auto& table : commit.tables()) {
    tables.push_back(
        {{"schema", table.schema()},
         {"table", table.name()},
         {"inserted", table.inserted()},
         {"updated", table.updated()},
         {"deleted", table.deleted()},
         {"truncated", table.truncated()},
         {"rewritten", table.rewritten()},
         {"dropped", table.dropped()},
         {"dropped_columns", std::vector<std::string>(table.dropped_columns().begin(),
                                                      table.dropped_columns().end())}});
  }
  return {{"time", time_json(commit.time_us())},
          {"lsn", lsn_text(commit.lsn())},
          {"xid", commit.xid()},
          {"database", or_null(commit.database())},
          {"partial", commit.partial()},
          {"tables", tables},
          {"ddl", std::vector<std::string>(commit.ddl().begin(), commit.ddl().end())}};
}

Json to_json(const v1::TenantInfo& tenant) {
  return {{"tenant", tenant.name()},
          {"pg_major", tenant.pg_major()},
          {"branches", tenant.branches()},
          {"retention", format_duration(std::chrono::seconds(tenant.retention_seconds()))},
          {"retention_seconds", tenant.retention_seconds()},
          {"weight", tenant.weight()},
          {"max_iops", limit_json(tenant.max_iops())},
          {"max_bandwidth", limit_json(tenant.max_bytes_per_second())},
          {"quota_bytes", limit_json(tenant.quota_bytes())},
          {"problem", or_null(tenant.problem())}};
}

Json to_json(const v1::TokenInfo& token) {
  return {{"id", token.id()},
          {"admin", token.admin()},
          {"tenant", or_null(token.tenant())},
          {"branch", or_null(token.branch())},
          {"created", time_json(token.created_us())},
          {"note", or_null(token.note())}};
}

}  // namespace varve
