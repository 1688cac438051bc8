#include <absl/strings/str_join.h>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

std::string upload_text(const v1::BranchStatus& branch) {
  if (branch.upload().lsn() == 0) return "not there yet";
  if (upload_lag(branch) == 0) return "none";
  return fmt::format("{}, {:.1f} s", pretty_size(upload_lag(branch)),
                     static_cast<double>(branch.upload().lag_us()) / 1e6);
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

void print_sidecar(const v1::GetStatusResponse& status) {
  if (status.pid() == 0)
    return fmt::print("varve {}\n", status.version());  // The rest is for administrators.
  fmt::print("varve {}, pid {}, in {}\n", status.version(), status.pid(), status.directory());
  fmt::print("I/O: {}, {}, {} event loops\n", status.io_uring() ? "io_uring" : "pread",
             status.direct_io() ? "O_DIRECT" : "buffered", status.loops());
  for (const auto& fallback : status.io_fallbacks()) fmt::print("  {}\n", fallback);
  if (status.has_bucket()) print_bucket(status.bucket());
  if (const v1::GroupStatus& group = status.group(); status.has_group()) {
    fmt::print("Group: this is {}, and {} of {} members are up\n", group.self(),
               std::ranges::count_if(group.members(), &v1::GroupStatus::Member::up),
               group.members_size());
  }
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
  print_group_problems(status.group());
  if (status.branches().empty()) {
    if (status.group().tenants().empty()) print_no_tenants(status.bucket());
    return;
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
    fmt::print("{}\n", dump(to_json(response)));
  } else {
    print_text(response);
  }
}

}  // namespace varve::cli
