// Making, deleting and rewinding branches, with their servers and masking scripts.
#include <absl/strings/str_split.h>

#include "sidecar/compute/servers.h"
#include "sidecar/compute/tcp_access.h"
#include "sidecar/control/host/operations.h"

namespace varve::control::host {
namespace {

// What would start this server again, at the same URL.
compute::StartOptions options_of(const compute::ComputeDirectory& directory,
                                 const compute::RunningServer& server) {
  compute::StartOptions options{.pgdata = directory.path(), .port = server.port};
  const std::string line = read_file(directory.path() / "postmaster.opts").value_or("");
  const compute::Words words = absl::StrSplit(line.substr(0, line.rfind('"')), "\" \"");
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == "-c") options.settings.push_back(words[i]);
  }
  compute::describe_tcp_access(directory, server, options);
  return options;
}

// Runs `rewind` with the branch's server stopped, and then starts it again, whatever happened. The
// sidecar stops its own.
void with_server_stopped(const Client& client, const BranchRef& ref,
                         const std::function<void()>& rewind) {
  const bool was_awake = compute::is_supervised(ref) && compute::find_server(ref);
  std::optional<compute::StartOptions> again;
  if (const auto directory = compute::ComputeDirectory::last_used(ref);
      directory && !compute::is_supervised(ref)) {
    if (const auto server = directory->server()) again = options_of(*directory, *server);
    compute::stop_server(*directory, false);
  }
  try {
    rewind();
  } catch (const Error& error) {
    if (again && error.code() != Code::kUnavailable) compute::start_server(client, ref, *again);
    throw;
  }
  {
    const PlainFile lock = compute::lock_branch(ref);
    // A client may have woken it already.
    if (!compute::is_supervised(ref)) compute::remove_computes(ref);
  }
  if (again && !compute::is_supervised(ref)) compute::start_server(client, ref, *again);
  if (was_awake) ensure_server(client, ref);
}

v1::BranchInfo create_masked(const Client& client, const v1::CreateBranchRequest& request,
                             const v1::Masking& masking) {
  const BranchRef from{request.from().tenant(), request.from().branch()};
  // Fails before the script has taken its time.
  if (std::ranges::count(client.branches(from.tenant), request.name(), &v1::BranchInfo::name) > 0)
    throw Error(Code::kExists, "branch {}/{} already exists", from.tenant, request.name());
  const auto shown = client.reporter().activity("Masking");
  return compute::MaskedBranch(client, from, proto::get_point(request.point()), masking)
      .publish(request.name(), request.expires_us(), false);
}

v1::BranchInfo existing_branch(const Client& client, const BranchRef& ref, const Moment& from,
                               const BranchOptions& options) {
  const auto all = client.branches(ref.tenant);
  const auto found = std::ranges::find(all, ref.branch, &v1::BranchInfo::name);
  if (found == all.end()) throw Error(Code::kExists, "branch {} already exists", ref.text());
  if (!options.masking.file.empty() && !found->is_masked())
    throw Error(Code::kExists, "branch {} already exists, and is not masked", ref.text());
  if (!found->parent().empty() && found->parent() != from.ref.branch) {
    throw Error(Code::kExists, "branch {} already exists, and was made from {}", ref.text(),
                found->parent());
  }
  client.notice("{} is there already.", ref.text());
  return options.lifetime ? set_expiry(client, ref, options.lifetime) : *found;
}

}  // namespace

v1::BranchInfo create_branch(const Client& client, const BranchRef& ref, const Moment& from,
                             const BranchOptions& options) {
  if (ref.tenant != from.ref.tenant) {
    throw Error(Code::kInvalid, "{} cannot be a branch of {}, which is another tenant's",
                ref.text(), from.ref.text());
  }
  v1::CreateBranchRequest request;
  proto::set_branch(*request.mutable_from(), from.ref);
  proto::set_point(*request.mutable_point(), from.point.value_or(HeadPoint{}));
  request.set_name(ref.branch);
  if (options.lifetime) request.set_expires_us(to_us(now() + *options.lifetime));
  try {
    auto made = options.masking.file.empty()
                    ? client.call(&Client::Stub::CreateBranch, request)
                    : create_masked(client, request, compute::read_masking(options.masking));
    client.notice("Made {} from {} at {}.", ref.text(), from.ref.text(), Lsn{made.fork_lsn()});
    return made;
  } catch (const Error& error) {
    if (error.code() != Code::kExists || !options.may_exist) throw;
  }
  return existing_branch(client, ref, from, options);
}

v1::BranchInfo set_expiry(const Client& client, const BranchRef& ref,
                          std::optional<std::chrono::microseconds> lifetime) {
  auto request = request_for<v1::SetExpiryRequest>(ref);
  if (lifetime) request.set_expires_us(to_us(now() + *lifetime));
  return client.call(&Client::Stub::SetExpiry, request);
}

void delete_branch(const Client& client, const BranchRef& ref, bool force, bool may_be_missing) {
  auto request = request_for<v1::DeleteBranchRequest>(ref);
  request.set_force(force);
  if (const auto directory = compute::ComputeDirectory::last_used(ref);
      !force && directory && directory->server() && !compute::is_supervised(ref)) {
    throw Error(Code::kRefused, "{} has a running compute, in \"{}\"", ref.text(),
                directory->path().native())
        .with_hint("Stop it first, or use --force.");
  }
  try {
    client.call(&Client::Stub::DeleteBranch, request);
  } catch (const Error& error) {
    // A token is refused whatever it names that is not there.
    if (!may_be_missing || (error.code() != Code::kNotFound && error.code() != Code::kDenied) ||
        std::ranges::count(client.branches(ref.tenant), ref.branch, &v1::BranchInfo::name) > 0)
      throw;
    client.notice("There is no branch {}.", ref.text());
  }
}

void reset_branch(const Client& client, const BranchRef& ref,
                  const compute::MaskingOptions& masking) {
  auto request = request_for<v1::ResetBranchRequest>(ref);
  request.set_dry_run(true);
  request.set_replaces_script(!masking.file.empty());
  const v1::BranchInfo old = client.call(&Client::Stub::ResetBranch, request);
  std::optional<compute::MaskedBranch> masked;
  if (old.has_masking() || !masking.file.empty()) {
    const v1::Masking next =
        masking.file.empty() ? old.masking() : compute::read_masking(masking, old.masking());
    // A script that has been changed was written for the columns as they are now.
    const bool stops_at_new = !masking.accepts_new && next.script() == old.masking().script();
    const auto shown = client.reporter().activity("Masking");
    masked.emplace(client, BranchRef{ref.tenant, old.parent()}, HeadPoint{}, next, stops_at_new);
  }
  request.set_dry_run(false);
  with_server_stopped(client, ref, [&] {
    const auto reset = masked ? masked->publish(ref.branch, 0, true)
                              : client.call(&Client::Stub::ResetBranch, request);
    client.notice("{} is now {}/{} as of {}.", ref.text(), ref.tenant, reset.parent(),
                  Lsn{reset.fork_lsn()});
  });
}

void restore_branch(const Client& client, const BranchRef& ref, const Point& point,
                    const Confirm& confirm) {
  const Lsn lsn = client.resolve(ref, point);
  auto request = request_for<v1::RestoreBranchRequest>(ref);
  proto::set_point(*request.mutable_point(), lsn);
  request.set_dry_run(true);
  client.call(&Client::Stub::RestoreBranch, request);

  uint64_t commits = 0;
  client.list_commits(ref, lsn, 0, [&](const v1::Commit&) { ++commits; });
  client.notice(
      "Restoring {} to {} sets aside {} commit{}. The old head is kept as a branch.\n"
      "As on any new branch, both will have empty unlogged tables and no replication slots, and "
      "archiving, subscriptions, other libraries' workers and foreign writes will be off.",
      ref.text(), lsn, commits, commits == 1 ? "" : "s");
  confirm();
  request.set_dry_run(false);
  with_server_stopped(client, ref, [&] {
    const auto saved = client.call(&Client::Stub::RestoreBranch, request);
    client.notice("Restored. The old head is {}/{}.", ref.tenant, saved.name());
  });
}

}  // namespace varve::control::host
