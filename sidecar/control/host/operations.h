// The operations that also run Postgres's programs on the caller's host. They reach the sidecar
// through a Client, so its permission checks apply to each step.
#pragma once

#include "sidecar/client/client.h"
#include "sidecar/compute/installation.h"
#include "sidecar/compute/masking.h"

namespace varve::control::host {

// Throws unless the user agrees.
using Confirm = std::function<void()>;

// init.cc
struct InitOptions {
  std::string tenant;
  std::string pg_config;
  std::string from;  // A data directory to import, in place of running initdb.
  std::vector<std::string> initdb_arguments;
};
void init(const Client& client, const InitOptions& options);
// cluster_upload.cc. Streams a stopped cluster to the sidecar as a new tenant, and only reads it.
// `verify` checks its data checksums first.
void import_cluster(const Client& client, const std::string& tenant,
                    const compute::Installation& postgres, const std::filesystem::path& directory,
                    bool verify);

// follow.cc. `pg_config` may be empty.
void follow(const Client& client, const std::string& tenant, const std::string& conninfo,
            const std::string& pg_config);

// export.cc. With no `tablespaces`, those stay inside the directory.
void export_cluster(const Client& client, const Moment& moment, const std::string& path,
                    const std::string& tablespaces);
// The same, with no advice on what to do next. Returns its LSN.
Lsn write_export(const Client& client, const Moment& moment, const std::string& path,
                 const std::string& tablespaces);

// upgrade.cc. Makes `options.tenant` from the branch's head, on a later major version.
void upgrade(const Client& client, const BranchRef& ref, const InitOptions& options);
void undo_upgrade(const Client& client, const BranchRef& ref);

// branches.cc
struct BranchOptions {
  std::optional<std::chrono::microseconds> lifetime;
  compute::MaskingOptions masking;
  bool may_exist = false;  // Then its lifetime begins anew.
};
v1::BranchInfo create_branch(const Client& client, const BranchRef& ref, const Moment& from,
                             const BranchOptions& options);
// With no `lifetime`, it never expires.
v1::BranchInfo set_expiry(const Client& client, const BranchRef& ref,
                          std::optional<std::chrono::microseconds> lifetime);
void delete_branch(const Client& client, const BranchRef& ref, bool force, bool may_be_missing);
void reset_branch(const Client& client, const BranchRef& ref,
                  const compute::MaskingOptions& masking);
void restore_branch(const Client& client, const BranchRef& ref, const Point& point,
                    const Confirm& confirm);

// servers.cc
bool has_router(const Client& client, const BranchRef& ref);
// The branch's server on this host. If there is none, the router starts one, or else we do.
compute::RunningServer ensure_server(const Client& client, const BranchRef& ref);
struct UrlOptions {
  // These two may be empty.
  std::string role;
  std::string database;
  bool renews_password = false;
  bool of_replica = false;
};
std::string router_url(const Client& client, const Moment& moment, const UrlOptions& options);
// That, unless nothing is asked that needs the router and a server was started by hand.
std::string find_url(const Client& client, const Moment& moment, const UrlOptions& options);

// tenants.cc. sync() does all tenants, if none is named.
void sync(const Client& client, const std::string& tenant);
void collect_garbage(const Client& client, const std::string& tenant);
void delete_tenant(const Client& client, const std::string& tenant, bool force,
                   const Confirm& confirm);
void unload_tenant(const Client& client, const std::string& tenant);

}  // namespace varve::control::host
