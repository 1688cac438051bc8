#include "sidecar/tenant/importer.h"

#include "common/data_directory.h"

#include "sidecar/ingest/schema.h"
#include "sidecar/io/logging.h"

namespace varve::tenant {

Importer::Draft::Draft(io::Disk& disk, io::Path path)
    : disk_(disk), path_(std::move(path)), branch_path_(path_ / kBranchesFolder / random_id()) {
  for (const io::Path& folder :
       {path_, branch_path_.parent_path(), branch_path_, branch_path_ / kSkeletonsFolder}) {
    disk_.make_directory_durably(folder);
  }
}

Importer::Draft::~Draft() {
  try {
    disk_.remove(path_);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

Importer::Importer(Registry& registry, std::string name, TenantRecord record)
    : registry_(registry),
      disk_(registry.disk()),
      name_(std::move(name)),
      record_(std::move(record)),
      control_(wal::ControlFile::parse(record_.control_file(), record_.pg_major())),
      draft_(disk_, registry.new_draft(name_)),
      skeletons_(disk_, draft_.branch_path() / kSkeletonsFolder),
      skeleton_(skeletons_),
      wal_{.start = control_.checkpoint.round_down(control_.wal.segment_size)} {
  if (!control_.shut_down) {
    throw Error(Code::kInvalid, "the cluster was not shut down cleanly")
        .with_hint("Start it, and stop it with \"pg_ctl stop\".");
  }
}

void Importer::add_wal(Lsn lsn, std::string_view bytes) {
  if (images_ || lsn != wal_.start + wal_.bytes.size() ||
      wal_.bytes.size() + bytes.size() > control_.wal.segment_size + kWalPageSize) {
    throw Error(Code::kInvalid, "the import's WAL at {} is out of order", lsn);
  }
  wal_.bytes.append(bytes);
}

void Importer::log_checkpoint() {
  wal::RecordCursor cursor(control_.wal, wal_.start, wal_.bytes, control_.checkpoint);
  const auto checkpoint = cursor.next();
  if (!checkpoint) {
    throw Error(Code::kInvalid, "the cluster's WAL has no checkpoint at {}", control_.checkpoint);
  }
  wal_.end = checkpoint->end;
  wal_.last_record = checkpoint->start;
  wal_.bytes.resize(wal_.end - wal_.start);
  wal::Log::create(disk_, draft_.branch_path() / kWalFolder, {wal_.start});
  wal::Log(disk_, draft_.branch_path() / kWalFolder).append(wal_);
}

// The pages are as of the checkpoint's end, which is known once the WAL is in.
store::NewLayers& Importer::images() {
  if (!images_) {
    log_checkpoint();
    store::Store::create(disk_, draft_.branch_path(), wal_.end);
    store_.emplace(disk_, draft_.branch_path(), registry_.options().codec, store::Store::Parent{});
    // NOLINTNEXTLINE(modernize-make-unique): it cannot be moved.
    images_.reset(
        new store::NewLayers(store_->new_layers(store::LayerKind::kImage, {wal_.end, wal_.end})));
  }
  return *images_;
}

void Importer::add_pages(PageKey first, std::string_view pages) {
  store::NewLayers& writer = images();
  if (fork_ && fork_->file < first.file) end_fork();
  if (!fork_) fork_ = {first.file, 0};
  if (fork_->file != first.file || fork_->blocks != first.block || pages.size() % kPageSize != 0) {
    throw Error(Code::kInvalid, "{} is out of order in the import, or not whole", describe(first));
  }
  std::string value;
  for (; !pages.empty(); pages.remove_prefix(kPageSize)) {
    ingest::encode_page(pages.substr(0, kPageSize), value);
    writer.add_base(ingest::page_key({first.file, fork_->blocks++}), value);
  }
}

void Importer::end_fork() {
  if (!fork_) return;
  images().add_base(ingest::size_key(fork_->file), bytes_of(fork_->blocks));
  append(events_, ingest::RelationEvent{wal_.end, fork_->file});
  fork_.reset();
}

Lsn Importer::finish() {
  end_fork();
  images().add_base(ingest::kEventsKey, events_);
  images().add_base(ingest::kStateKey,
                    bytes_of(ingest::RouterState{control_.wal_log_hints ? 1U : 0U}));
  store_->replace({}, {images_.get()});
  skeleton_.commit(wal_.end, Lsn{});

  kCatalogFile.write(disk_, draft_.path(),
                     Catalog::of_root(draft_.branch_path().filename(), wal_.end).record());
  kPrimaryFile.write(disk_, draft_.branch_path(), {});
  kTenantFile.write(disk_, draft_.path(), record_);
  registry_.adopt(draft_.path(), name_);
  log::info("imported tenant {} at {}", name_, wal_.end);
  return wal_.end;
}

}  // namespace varve::tenant
