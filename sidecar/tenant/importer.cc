#include "sidecar/tenant/importer.h"

#include "sidecar/io/logging.h"
#include "sidecar/tenant/catalog.h"

namespace varve::tenant {

Importer::Draft::Draft(io::Disk& disk, io::Path path, Lsn base)
    : disk_(disk), path_(std::move(path)), branch_path_(path_ / kBranchesFolder / random_id()) {
  for (const io::Path& folder :
       {path_, branch_path_.parent_path(), branch_path_, branch_path_ / kSkeletonsFolder}) {
    disk_.make_directory_durably(folder);
  }
  store::Store::create(disk_, branch_path_, base);
}

Importer::Draft::~Draft() {
  try {
    disk_.remove(path_);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

Importer::Importer(Registry& registry, std::string name, const Start& start)
    : registry_(registry),
      disk_(registry.disk()),
      name_(std::move(name)),
      base_(start.format.boundary_at(start.redo)),
      draft_(disk_, registry.new_draft(name_), base_),
      skeletons_(disk_, draft_.branch_path() / kSkeletonsFolder),
      skeleton_(skeletons_),
      store_(disk_, draft_.branch_path(), registry_.options().codec, {}),
      pages_(store_),
      wal_(disk_, draft_.branch_path() / kWalFolder, start.format, base_, start.origin) {}

Lsn Importer::finish(const End& end) {
  const auto control = wal::ControlFile::parse(end.tenant.control_file(), end.tenant.pg_major());
  wal_.flush();
  wal_.checkpoint_at(control.checkpoint);
  const Lsn head = wal_.head();
  if (head < control.wal.boundary_at(end.lsn)) {
    throw Error(Code::kInvalid, "the import's WAL ends at {}, before its copy does at {}", head,
                end.lsn);
  }
  pages_.finish({control.parameters});
  skeleton_.commit(head, Lsn{});

  const std::string id = draft_.branch_path().filename();
  Catalog catalog = Catalog::of_root(id, base_, head);
  catalog.edit(id).set_horizon_xid(wal_.newest_xid());
  kCatalogFile.write(disk_, draft_.path(), catalog.record());
  kPrimaryFile.write(disk_, draft_.branch_path(), end.primary);
  if (end.source) kSourceFile.write(disk_, draft_.path(), *end.source);
  kTenantFile.write(disk_, draft_.path(), end.tenant);
  registry_.adopt(draft_.path(), name_);
  log::info("imported tenant {} at {}", name_, head);
  return head;
}

}  // namespace varve::tenant
