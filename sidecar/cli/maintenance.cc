// The commands that do now what otherwise runs in the background.
#include <thread>
#include "proto/convert.h"
#include "sidecar/cli/client.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/connection.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kSkeletonPatience = 10s;

void refresh_skeletons(const std::string& tenant, std::string_view otherwise) {
  for (const BranchRef& ref : running_branches(tenant)) {
    try {
      refresh_skeleton(ref);
    } catch (const Error& error) {
      fmt::print(stderr, "Could not checkpoint {}, so {}: {}\n", ref.text(), otherwise,
                 error.what());
    }
  }
}

}  // namespace

bool refresh_skeleton(const BranchRef& ref) {
  const Client client;
  const uint64_t head = client.describe(ref).head_lsn();
  Connection(require_server(ref)).query("CHECKPOINT");
  const auto deadline = std::chrono::steady_clock::now() + kSkeletonPatience;
  while (client.describe(ref).skeleton_lsn() < head) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

void sync(const std::string& tenant) {
  const Client client;
  const Progress progress("Uploading");
  for (const std::string& name : client.tenants_meant_by(tenant)) {
    refresh_skeletons(name, "its next start replays more WAL");
    v1::SyncTenantRequest request;
    request.set_tenant(name);
    client.call(&Client::Stub::SyncTenant, request);
  }
}

void compact(const BranchRef& ref) {
  v1::CompactRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  const Progress progress("Compacting");
  Client().call(&Client::Stub::Compact, request);
}

void collect_garbage(const std::string& tenant) {
  const Client client;
  const Progress progress("Collecting");
  // WAL is kept from the newest skeleton's checkpoint on, so a new one lets more of it go.
  refresh_skeletons(tenant, "more of its WAL stays");
  v1::CollectGarbageRequest request;
  request.set_tenant(tenant);
  print_warning(client.call(&Client::Stub::CollectGarbage, request));
}

}  // namespace varve::cli
