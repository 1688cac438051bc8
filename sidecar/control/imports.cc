// The operations that make a tenant from a cluster.
#include "proto/convert.h"
#include "sidecar/control/operations.h"
#include "sidecar/import/importer.h"

namespace varve::control {
namespace {

importing::Importer::Start start_of(const v1::ImportTenantRequest::Header& header) {
  using Origin = importing::WalImport::Origin;
  check_bindir(header.pg_bindir());
  const auto control = wal::ControlFile::parse(header.control_file(), header.pg_major());
  if (!header.token().empty()) return {control.wal, control.redo, Origin::kAttached};
  if (control.shut_down) return {control.wal, control.redo, Origin::kStopped};
  throw Error(Code::kInvalid, "the cluster was not shut down cleanly")
      .with_hint("Start it, and stop it with \"pg_ctl stop\".");
}

importing::Importer::End end_of(const v1::ImportTenantRequest::Header& header, Lsn lsn) {
  importing::Importer::End end{.lsn = lsn};
  end.tenant.set_pg_major(header.pg_major());
  end.tenant.set_pg_bindir(header.pg_bindir());
  end.tenant.set_control_file(header.control_file());
  end.primary.set_token(header.token());
  if (!header.token().empty()) end.primary.set_writer(WRITER_ATTACHED);
  return end;
}

// The server has not given up its files yet, and discards the tenant if this fails.
void rehearse_attached(const tenant::Registry& registry, const std::string& tenant) {
  try {
    registry.options().rehearse({tenant, std::string(kMainBranch)});
  } catch (const Error& error) {
    throw Error(Code::kRefused, "{}", error.what()).with_hint("Mend that, and attach again.");
  }
}

}  // namespace

v1::ImportTenantResponse import_tenant(const Caller& caller,
                                       const Source<v1::ImportTenantRequest>& receive) {
  v1::ImportTenantResponse response;
  caller.require_admin();
  v1::ImportTenantRequest request;
  if (!receive(request) || !request.has_header()) {
    throw Error(Code::kInvalid, "an import begins with its header");
  }
  const v1::ImportTenantRequest::Header header = request.header();
  const auto running = caller.parts().imports.add(header.token());
  importing::Importer importer(caller.registry(), header.tenant(), start_of(header));
  while (receive(request)) {
    if (request.has_wal()) {
      importer.wal().add(Lsn{request.wal().lsn()}, request.wal().data());
    } else if (request.has_pages()) {
      importer.add_pages(proto::get_page(request.pages().first()), request.pages().data());
    } else if (request.has_skeleton()) {
      for (const auto& piece : request.skeleton().pieces()) {
        importer.add_skeleton_piece(proto::get_piece(piece));
      }
    } else if (request.has_end()) {
      importing::Importer::End end = end_of(header, Lsn{request.end().lsn()});
      end.pg_minor = caller.registry().try_redo(end.tenant);
      response.set_lsn(importer.finish(end).value);
      if (!header.token().empty()) rehearse_attached(caller.registry(), header.tenant());
      return response;
    } else {
      throw Error(Code::kInvalid, "an import has one header, and no empty parts");
    }
  }
  throw Error(Code::kCancelled, "the import has no end");
}

void follow(const Caller& caller, const v1::FollowRequest& request,
            const Sink<v1::FollowProgress>& send) {
  caller.require_admin();
  check_bindir(request.pg_bindir());
  const auto progress = [&](uint64_t copied_bytes, uint64_t total_bytes) {
    v1::FollowProgress message;
    message.set_copied_bytes(copied_bytes);
    message.set_total_bytes(total_bytes);
    send(message);
  };
  v1::FollowProgress last;
  last.set_warning(
      caller.parts().followers.follow({request.tenant(), request.conninfo(), request.pg_bindir(),
                                       request.pg_major(), caller.cancelled(), progress}));
  if (caller.parts().group != nullptr) caller.parts().group->share_secrets(request.tenant());
  if (!last.warning().empty()) send(last);
}

}  // namespace varve::control
