#include "sidecar/placement/ownership.h"

#include <absl/cleanup/cleanup.h>
#include <unistd.h>

#include "common/posix.h"
#include "sidecar/io/logging.h"
#include "sidecar/placement/rescue.h"
#include "sidecar/tenant/staging.h"

namespace varve::placement {
namespace {

// So that the next owner has no WAL to go through, and the bucket names every branch's head.
void flush_branches(tenant::Tenant& tenant, const Cancelled& cancelled) {
  for (const auto& branch : tenant.open_branches()) branch->settle(cancelled);
  const tenant::Catalog catalog = tenant.catalog();
  const remote::Mirror::Heads known = tenant.heads();
  for (const BranchRecord& record : catalog.record().branches()) {
    const std::string folder = branch_path(record.id());
    if (known.contains(folder) || tenant.mirror()->uploaded(folder)) continue;
    try {
      tenant.branch_with_id(record.id())->settle(cancelled);
    } catch (const Error& error) {
      // The files of a damaged one are uploaded as they are.
      if (error.code() != Code::kNotFound && error.code() != Code::kDamaged) throw;
    }
  }
}

void choose_postgres(const tenant::Staging& staging, const Ownership::Load& request) {
  TenantRecord record = kTenantFile.read(staging.disk(), staging.path());
  if (request.pg_bindir.empty()) {
    if (::access((io::Path(record.pg_bindir()) / "postgres").c_str(), X_OK) == 0) return;
    throw Error(Code::kRefused,
                "tenant \"{}\" ran on the PostgreSQL {} in \"{}\", which this host lacks",
                request.tenant, record.pg_major(), record.pg_bindir())
        .with_hint("Name this host's with --pg-config.");
  }
  if (request.pg_major != record.pg_major()) {
    throw Error(Code::kInvalid, "tenant \"{}\" needs PostgreSQL {}, not {}", request.tenant,
                record.pg_major(), request.pg_major);
  }
  record.set_pg_bindir(request.pg_bindir);
  kTenantFile.write(staging.disk(), staging.path(), record);
}

}  // namespace

void Ownership::run(tenant::Tenant& tenant, const Upload& upload) {
  try {
    upload(*tenant.mirror(), [&] { return tenant.heads(); });
  } catch (const Error& error) {
    if (error.code() == Code::kSuperseded) give_up(tenant, error);
    throw;
  }
}

void Ownership::publish(tenant::Tenant& tenant) {
  run(tenant, [](auto& mirror, auto& heads) { mirror.publish(heads); });
}

void Ownership::sync(tenant::Tenant& tenant, bool sweep, const Cancelled& cancelled) {
  registry_.require_tier();
  tenant.gate().require_open();
  flush_branches(tenant, cancelled);
  run(tenant, [&](auto& mirror, auto& heads) { mirror.sync(heads, sweep); });
}

void Ownership::unload(tenant::Tenant& tenant, const Cancelled& cancelled) {
  // First while it is still served, so that its computes wait only for the rest.
  sync(tenant, false, cancelled);
  tenant.suspend();
  absl::Cleanup serve_again = [&] {
    tenant.resume();
    followers_.resume(tenant.name());
  };
  followers_.pause(tenant.name());
  try {
    tenant.mirror()->unload([&] { return tenant.heads(); });
  } catch (const Error& error) {
    if (error.code() != Code::kSuperseded) throw;
    std::move(serve_again).Cancel();
    keep_for_rescue(tenant, error);
    throw;
  }
  std::move(serve_again).Cancel();
  registry_.discard(tenant.name());
  log::info("unloaded tenant {}", tenant.name());
}

void Ownership::load(const Load& request) {
  tenant::Staging staging(registry_, request.tenant, request.options);
  choose_postgres(staging, request);
  staging.adopt();
  log::info("loaded tenant {}", request.tenant);
  followers_.resume(request.tenant);
}

void Ownership::give_up(tenant::Tenant& tenant, const Error& reason) {
  // Its folder may still be needed, if the new primary does not last.
  if (remote::Journal* journal = tenant.mirror()->folder().journal()) return journal->resign();
  try {
    tenant.suspend();
  } catch (const Error&) {
    return;  // It is leaving already.
  }
  keep_for_rescue(tenant, reason);
}

void Ownership::keep_for_rescue(tenant::Tenant& tenant, const Error& reason) {
  log::error("{}, so this sidecar serves it no more", reason.what());
  followers_.pause(tenant.name());
  const io::Path place =
      rescue_directory_ /
      fmt::format("{}-{}-{:.8}", tenant.name(), tenant.mirror()->status().generation, random_id());
  registry_.disk().make_directory(place);
  for (const io::Path& folder : {rescue_directory_, rescue_directory_.parent_path()})
    registry_.disk().sync_directory(folder);
  save_unuploaded_wal(tenant, place / "wal");
  tenant.mirror()->close();
  registry_.move_out(tenant.name(), place / "tenant");
  // The slot is the new owner's, even if this folder is brought back under another name.
  registry_.disk().remove(place / "tenant" / kSourceFile.name);
  log::warn("what this sidecar had of {} is kept in \"{}\"", tenant.name(), place.native());
}

}  // namespace varve::placement
