#include <absl/strings/str_join.h>

#include "sidecar/cli/commands.h"
#include "sidecar/cli/json.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/compute/directory.h"

namespace varve::cli {
namespace {

uint64_t own_bytes(const v1::BranchStatus& branch) {
  return branch.layer_bytes() + branch.wal_bytes() + branch.skeleton_bytes();
}

const char* writer_name(const v1::BranchStatus& branch) {
  if (branch.writer() == v1::WRITER_COMPUTE) return "compute";
  return branch.writer() == v1::WRITER_ATTACHED ? "attached" : "followed";
}

uint64_t source_lag(const v1::BranchStatus& branch) {
  return std::max(branch.source().lsn(), branch.head_lsn()) - branch.head_lsn();
}

uint64_t upload_lag(const v1::BranchStatus& branch) {
  return branch.head_lsn() - std::min(branch.upload().lsn(), branch.head_lsn());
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

std::string upload_text(const v1::BranchStatus& branch) {
  if (branch.upload().lsn() == 0) return "not there yet";
  if (upload_lag(branch) == 0) return "none";
  return fmt::format("{}, {:.1f} s", pretty_size(upload_lag(branch)),
                     static_cast<double>(branch.upload().lag_us()) / 1e6);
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

void print_bucket(const v1::BucketStatus& bucket) {
  const uint64_t limit = bucket.disk_limit_bytes();
  fmt::print("Bucket: {}{}, with {}{} on the local disk\n", bucket.url(),
             bucket.encrypted() ? ", encrypted" : "", pretty_size(bucket.disk_bytes()),
             limit == 0 ? "" : " of " + pretty_size(limit));
  if (!bucket.problem().empty()) fmt::print("  {}\n", bucket.problem());
}

std::string primary_text(const v1::BranchStatus& branch) {
  if (branch.has_source())
    return branch.source().streaming() ? "follows " + branch.source().address() : "source lost";
  if (branch.writer() == v1::WRITER_ATTACHED)
    return branch.primary_connected() ? "attached" : "attached, down";
  return branch.primary_connected() ? fmt::format("epoch {}", branch.epoch()) : "none";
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

Json to_json(const v1::IoCounters& io) {
  return {{"submissions", io.submissions()}, {"reads", io.reads()},
          {"read_bytes", io.read_bytes()},   {"merges", io.merges()},
          {"writes", io.writes()},           {"syncs", io.syncs()},
          {"would_block", io.would_block()}};
}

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

Json router_json(const v1::GetStatusResponse& status) {
  if (!status.has_router()) return nullptr;
  return {{"address", status.router().address()},
          {"unconfined", or_null(status.router().unconfined())}};
}

void print_servers(const v1::GetStatusResponse& status) {
  if (status.servers().empty()) return;
  std::vector<std::vector<std::string>> rows{{"AWAKE", "PID", "LAST USED", "MEMORY", "LOG"}};
  for (const v1::ServerStatus& each : status.servers()) {
    rows.push_back({BranchRef{each.tenant(), each.branch()}.text() +
                        (each.past_lsn() == 0 ? "" : '@' + lsn_text(each.past_lsn())),
                    std::to_string(each.pid()), short_time(time_from_us(each.used_us())),
                    pretty_size(each.memory_bytes()), each.log_file()});
  }
  fmt::print("\n");
  print_table(rows);
}

void print_json(const v1::GetStatusResponse& status) {
  Json branches = Json::array();
  for (const auto& branch : status.branches()) branches.push_back(to_json(branch));
  Json servers = Json::array();
  for (const auto& server : status.servers()) servers.push_back(to_json(server));
  const Json all{
      {"version", status.version()},
      {"pid", status.pid()},
      {"directory", status.directory()},
      {"io_uring", status.io_uring()},
      {"direct_io", status.direct_io()},
      {"io_fallbacks", std::vector(status.io_fallbacks().begin(), status.io_fallbacks().end())},
      {"loops", status.loops()},
      {"io", to_json(status.io())},
      {"bucket", bucket_json(status)},
      {"router", router_json(status)},
      {"servers", servers},
      {"branches", branches}};
  fmt::print("{}\n", dump(all));
}

void print_sidecar(const v1::GetStatusResponse& status) {
  if (status.pid() == 0)
    return fmt::print("varve {}\n", status.version());  // The rest is for administrators.
  fmt::print("varve {}, pid {}, in {}\n", status.version(), status.pid(), status.directory());
  fmt::print("I/O: {}, {}, {} event loops\n", status.io_uring() ? "io_uring" : "pread",
             status.direct_io() ? "O_DIRECT" : "buffered", status.loops());
  for (const auto& fallback : status.io_fallbacks()) fmt::print("  {}\n", fallback);
  if (status.has_bucket()) print_bucket(status.bucket());
  if (status.has_router()) fmt::print("Router: {}\n", status.router().address());
  if (const std::string& why = status.router().unconfined(); !why.empty())
    fmt::print("  Its servers are not confined: {}\n", why);
}

void print_no_tenants(const v1::BucketStatus& bucket) {
  if (!bucket.tenants().empty()) {
    fmt::print(
        "\nNo tenants here, but the bucket has: {}\n"
        "Bring one here with: varve tenant load NAME\n"
        "If the sidecar that had it is lost, add --take-over.\n",
        printable(absl::StrJoin(bucket.tenants(), ", ")));
  } else if (!bucket.problem().empty()) {
    fmt::print("\nNo tenants here. The bucket may have some.\n");
  } else {
    fmt::print("\nNo tenants yet. Make one with: varve init NAME\n");
  }
}

void print_text(const v1::GetStatusResponse& status) {
  print_sidecar(status);
  if (status.branches().empty()) {
    return print_no_tenants(status.bucket());
  }

  std::vector<std::vector<std::string>> rows{
      {"BRANCH", "PG", "PRIMARY", "LAG", "SIZE", "OWN BYTES", "RESTORABLE SINCE", "WINDOW"}};
  if (std::ranges::any_of(status.branches(), &v1::BranchStatus::has_upload))
    rows[0].emplace_back("UPLOAD LAG");
  for (const auto& branch : status.branches()) {
    rows.push_back({BranchRef{branch.tenant(), branch.branch()}.text(),
                    std::to_string(branch.pg_major()), primary_text(branch),
                    pretty_size(source_lag(branch) + branch.head_lsn() - branch.ingested_lsn()),
                    pretty_size(branch.logical_bytes()), pretty_size(own_bytes(branch)),
                    short_time(time_from_us(branch.start_time_us())),
                    fmt::format("{} to {}", Lsn{branch.start_lsn()}, Lsn{branch.head_lsn()})});
    if (branch.has_upload()) rows.back().push_back(upload_text(branch));
  }
  fmt::print("\n");
  print_table(rows);
  print_servers(status);
  for (const auto& branch : status.branches()) {
    const std::string& upload = branch.upload().problem();
    for (const std::string& problem :
         {branch.problem(), upload == status.bucket().problem() ? "" : upload}) {
      if (!problem.empty())
        fmt::print("\nProblem in {}/{}: {}\n", branch.tenant(), branch.branch(), problem);
    }
  }
}

}  // namespace

void status(const std::optional<BranchRef>& ref, bool json) {
  v1::GetStatusRequest request;
  if (ref) proto::set_branch(*request.mutable_branch(), *ref);
  const auto response = Client().call(&Client::Stub::GetStatus, request);
  if (json) {
    print_json(response);
  } else {
    print_text(response);
  }
}

}  // namespace varve::cli
