// The commands whose work is more than one call. grammar.h reads their arguments.
#pragma once

#include "sidecar/compare/diff.h"
#include "sidecar/compare/undo.h"
#include "sidecar/control/host/operations.h"

namespace varve::cli {

namespace host = control::host;

// daemon.cc
void serve(const std::vector<std::string>& overrides);
void up(const std::vector<std::string>& overrides);
void reload();
void down();

// doctor.cc. Says whether nothing failed.
bool doctor(const std::vector<std::string>& overrides, bool json);

// psql.cc. Returns psql's exit status, if it returns at all.
int psql(const Moment& moment, std::vector<std::string> words);

// status.cc
void status(const std::optional<BranchRef>& ref, bool json);

// group.cc
void print_group_problems(const v1::GroupStatus& group);

// branch.cc
// With `json`, it prints the branch, and its URL if there is a router.
void create_branch(const BranchRef& ref, const Moment& from, const host::BranchOptions& options,
                   const host::UrlOptions& url, bool json);
void set_expiry(const BranchRef& ref, std::optional<std::chrono::microseconds> lifetime);
void list_branches(const std::string& tenant, bool json);
void protect_branch(const BranchRef& ref, bool is_protected);
void compact(const BranchRef& ref);

// tenant.cc
void list_tenants(bool json);
std::vector<std::string> tenant_setting_names();
void set_tenant(const std::string& tenant, const std::vector<std::string>& settings,
                bool confirmed);
// `pg_config` may be empty.
void load_tenant(const std::string& tenant, bool take_over, bool unencrypted,
                 const std::string& pg_config);

// verify.cc. Says whether all is sound, or has been mended.
bool verify(const std::string& tenant, bool dry_run, bool json);

// tokens.cc. `scope` is TENANT, TENANT/BRANCH, or empty for an administrator.
void create_token(const std::string& scope, const std::string& note);
void list_tokens(bool json);
void revoke_token(const std::string& id);

// top.cc. A `count` of 0 is for ever on a terminal, and else once.
void top(std::chrono::microseconds interval, uint64_t count, bool json);

// log.cc
void show_log(const v1::ListCommitsRequest& request, bool json);

// diff.cc. Says whether they differ.
bool show_diff(const Moment& from, const Moment& to, const compare::DiffOptions& options,
               bool json);
// `conninfo` may be empty.
void apply_undo(const BranchRef& ref, const compare::UndoOptions& options,
                const std::string& conninfo);

// layers.cc
void show_layers(const BranchRef& ref, const std::string& svg_file, bool json);

}  // namespace varve::cli
