#include "sidecar/maintenance/verify.h"

#include <random>

#include <absl/cleanup/cleanup.h>
#include "sidecar/io/background.h"
#include "sidecar/io/reserve.h"
#include "sidecar/remote/transfers.h"
#include "sidecar/tenant/damage.h"
#include "sidecar/tenant/reconcile.h"
#include "sidecar/wal/log_file.h"

namespace varve::maintenance {
namespace {

constexpr size_t kSampledPages = 256;

// Where the first gap in (from, to] begins, if there is one. `have` holds both its ends.
std::optional<Lsn> first_gap(std::vector<store::LsnRange> have, Lsn from, Lsn to) {
  std::ranges::sort(have, {}, &store::LsnRange::first);
  for (const auto& [first, last] : have) {
    if (first <= from + 1) from = std::max(from, last);
  }
  return from < to ? std::optional(from) : std::nullopt;
}

class Verifier {
 public:
  Verifier(tenant::Tenant& tenant, bool mends, Cancelled cancelled)
      : tenant_(tenant), disk_(tenant.disk()), mends_(mends), cancelled_(std::move(cancelled)) {}

  VerifyReport run() {
    check_document("", kTenantFile);
    check_document("", kCatalogFile);
    check_file("", Lsn{}, tenant_.directory() / kSourceFile.name, [&] {
      const std::string problem =
          tenant::damage_in([&] { kSourceFile.read(disk_, tenant_.directory()); });
      // Only a tenant that follows a server has one.
      if (!problem.empty() && (disk_.has(tenant_.directory() / kSourceFile.name) ||
                               tenant::is_followed(disk_, tenant_.directory())))
        throw Error(Code::kDamaged, "{}", problem);
    });
    const tenant::Catalog catalog = tenant_.catalog();
    for (const BranchRecord& each : catalog.record().branches()) check_branch(each.id());
    if (tenant_.mirror() != nullptr) {
      check_bucket();
      check_root();
    }
    for (const BranchRecord& each : catalog.record().branches()) {
      if (!each.name().empty()) check_pages(each.id());
    }
    return std::move(report_);
  }

 private:
  io::Path folder_of(const std::string& id) const { return tenant_.directory() / branch_path(id); }
  bool is_deleted(const std::string& id) const {
    return !id.empty() && tenant_.catalog().with_id(id) == nullptr;
  }

  Finding& report(const std::string& id, Lsn from, const std::string& problem);
  // Returns null if the file is sound, or has been mended.
  Finding* check_file(const std::string& id, Lsn from, const io::Path& path,
                      const std::function<void()>& check);
  template <typename Message>
  void check_document(const std::string& id, const Document<Message>& document) {
    const io::Path folder = id.empty() ? tenant_.directory() : folder_of(id);
    check_file(id, Lsn{}, folder / document.name, [&] { document.read(disk_, folder); });
  }
  void check_branch(const std::string& id);
  void check_log(const std::string& id);
  void check_layers(const std::string& id);
  void check_skeletons(const std::string& id);
  void check_coverage(const std::string& id, const std::vector<store::LsnRange>& logged);
  Lsn recovery_start(const std::string& id, Lsn lsn);
  // Says whether it could, and why.
  std::pair<bool, std::string> rebuild(const std::string& id, const std::string& layer);
  void check_bucket();
  void check_root();
  void check_pages(const std::string& id);

  tenant::Tenant& tenant_;
  io::Disk& disk_;
  bool mends_;
  Cancelled cancelled_;
  VerifyReport report_;
  std::set<io::Path> damaged_;
  bool has_bad_layer_ = false;
};

Finding& Verifier::report(const std::string& id, Lsn from, const std::string& problem) {
  Finding& finding = report_.findings.emplace_back(Finding{.problem = problem, .from = from});
  const tenant::Catalog catalog = tenant_.catalog();
  for (const BranchRecord& each : catalog.record().branches()) {
    Lsn reach = Lsn::max();
    const BranchRecord* owner = &each;
    for (; owner != nullptr && owner->id() != id; owner = catalog.with_id(owner->base_id()))
      reach = std::min(reach, Lsn{owner->start_lsn()});
    if (!each.name().empty() && (id.empty() || (owner != nullptr && from <= reach)))
      finding.branches.push_back(each.name());
  }
  if (id.empty() || is_deleted(id)) return finding;
  tenant::damage_in([&] {
    if (const auto reading = tenant_.branch_with_id(id)->wal_index().before(from))
      finding.from_time = reading->time;
  });
  return finding;
}

Finding* Verifier::check_file(const std::string& id, Lsn from, const io::Path& path,
                              const std::function<void()>& check) {
  if (cancelled_()) throw caller_gone();

  ++report_.files;
  const std::string problem = tenant::damage_in(check);
  if (problem.empty()) return nullptr;
  Finding& finding = report(id, from, problem);
  if (mends_ && tenant_.mirror() != nullptr) {
    bool was_fetched = false;
    tenant::damage_in([&] { was_fetched = tenant_.mirror()->folder().fetch_again(path); });
    finding.is_mended = was_fetched && tenant::damage_in(check).empty();
  }
  if (!finding.is_mended) {
    damaged_.insert(path);
    return &finding;
  }
  finding.remedy = "It has been fetched from the bucket again.";
  return nullptr;
}

void Verifier::check_branch(const std::string& id) {
  // So that no file is rewritten or removed, unless the whole branch is.
  const std::lock_guard lock(tenant_.maintenance_mutex());
  const size_t earlier = report_.findings.size();
  try {
    check_document(id, kPrimaryFile);
    check_skeletons(id);
    check_log(id);
    check_layers(id);
  } catch (const std::exception&) {
    if (!is_deleted(id)) throw;
  }
  if (is_deleted(id)) report_.findings.resize(earlier);
}

void Verifier::check_log(const std::string& id) {
  const auto files = wal::Log::files_in(disk_, folder_of(id) / kWalFolder);
  std::vector<store::LsnRange> logged;
  for (auto each = files.begin(); each != files.end(); ++each) {
    const Lsn next = std::next(each) == files.end() ? Lsn::max() : std::next(each)->first;
    const io::Path& path = each->second;
    Lsn end;
    const Finding* damage =
        check_file(id, each->first, path, [&] { end = wal::check_log_file(disk_, path, next); });
    logged.push_back({each->first + 1, damage != nullptr || next == Lsn::max() ? next : end});
  }
  check_coverage(id, logged);
}

// Where a server that is to start at `lsn` begins to read WAL.
Lsn Verifier::recovery_start(const std::string& id, Lsn lsn) {
  tenant::damage_in([&] {
    if (const auto skeleton = tenant_.branch_with_id(id)->skeletons().find(lsn))
      lsn = Lsn{skeleton->redo_lsn()};
  });
  return lsn;
}

void Verifier::check_coverage(const std::string& id, const std::vector<store::LsnRange>& logged) {
  store::Manifest manifest;
  if (!tenant::damage_in([&] { manifest = store::read_manifest(disk_, folder_of(id)); }).empty())
    return;
  std::vector<store::LsnRange> deltas;
  for (const std::string& name : manifest.layers()) {
    if (name.ends_with(".delta")) deltas.push_back(store::lsns_in_name(name));
  }
  const tenant::Catalog catalog = tenant_.catalog();
  if (catalog.with_id(id) == nullptr) return;
  auto retained = catalog.retained()[id];
  const Lsn flushed{manifest.flushed_lsn()};
  const Lsn start{catalog.with_id(id)->start_lsn()};
  retained.push_back({flushed, Lsn::max()});
  for (const store::LsnRange& range : retained) {
    const auto [first, last] = std::pair(std::max(range.first, start), range.last);
    const Lsn wal_from = &range == &retained.back() ? first : recovery_start(id, first);
    if (const auto gap = first_gap(logged, std::max(wal_from, start), last)) {
      report(
          id, *gap,
          fmt::format("\"{}\" lacks the WAL at {}", (folder_of(id) / kWalFolder).native(), *gap));
      return;
    }
    if (const auto gap = first_gap(deltas, first, std::min(last, flushed))) {
      report(id, *gap,
             fmt::format("\"{}\" names no layer for {}",
                         (folder_of(id) / store::kManifestFile).native(), *gap));
      return;
    }
  }
}

void Verifier::check_layers(const std::string& id) {
  store::Manifest manifest;
  if (check_file(id, Lsn{}, folder_of(id) / store::kManifestFile,
                 [&] { manifest = store::read_manifest(disk_, folder_of(id)); }) != nullptr)
    return;
  std::vector<std::string> names(manifest.layers().begin(), manifest.layers().end());
  std::ranges::sort(names);
  std::string oldest;
  std::vector<size_t> found;
  for (const std::string& name : names) {
    const io::Path path = folder_of(id) / store::kLayerFolder / name;
    const Lsn first = store::lsns_in_name(name).first;
    if (check_file(id, first, path, [&] { store::Layer(disk_, path).check(); }) == nullptr)
      continue;
    if (oldest.empty()) oldest = name;
    found.push_back(report_.findings.size() - 1);
  }
  if (found.empty() || !mends_) return;
  const auto [is_mended, remedy] = rebuild(id, oldest);
  has_bad_layer_ |= !is_mended;
  for (const size_t index : found) {
    report_.findings[index].is_mended = is_mended;
    report_.findings[index].remedy = remedy;
  }
}

// The store goes back to before the layer, and ingest does the rest when the branch is next opened.
std::pair<bool, std::string> Verifier::rebuild(const std::string& id, const std::string& layer) {
  // Bases are checked first. The images that would go may be all that hides a base's damage.
  if (has_bad_layer_) return {false, "Another branch's layers must be mended first."};
  const tenant::Catalog catalog = tenant_.catalog();
  const BranchRecord* record = catalog.with_id(id);
  const auto fork = record == nullptr || record->base_id().empty()
                        ? std::nullopt
                        : std::optional(Lsn{record->start_lsn()});
  const auto earlier = store::rewound(store::read_manifest(disk_, folder_of(id)), layer, fork);
  if (!earlier) return {false, "The history that would rebuild it is not kept."};
  bool has_wal = false;
  const bool was_idle = tenant_.while_closed(id, [&] {
    has_wal = tenant::damage_in([&] {
                const wal::Log log(disk_, folder_of(id) / kWalFolder);
                const Lsn from{earlier->flushed_lsn()};
                if (log.start() > from) throw Error(Code::kDamaged, "its WAL has been collected");
                log.read(from, log.head().end, [](const wal::Span&) { return true; });
              }).empty();
    if (has_wal) store::write_manifest(disk_, folder_of(id), *earlier);
  });
  if (!was_idle)
    return {false, "To rebuild it from WAL, stop the servers of those branches and verify again."};
  return {has_wal,
          has_wal ? "It has been rebuilt from WAL." : "The WAL that would rebuild it is not kept."};
}

void Verifier::check_skeletons(const std::string& id) {
  const io::Path folder = folder_of(id) / kSkeletonsFolder;
  for (const std::string& name : disk_.list(folder)) {
    if (!name.ends_with(".skeleton")) continue;
    if (Finding* finding = check_file(id, store::lsns_in_name(name).last, folder / name,
                                      [&] { branch::Skeletons::check(disk_, folder / name); }))
      finding->remedy = "A running server of the branch stores another when it is restarted.";
  }
}

void Verifier::check_bucket() {
  remote::Mirror& mirror = *tenant_.mirror();
  if (!mirror.is_ours()) report("", Lsn{}, "the bucket does not have the tenant as this sidecar's");
  for (const auto& [name, file] : mirror.folder().snapshot().files) {
    if (cancelled_()) throw caller_gone();
    const auto copy = file.copy;
    const std::string problem =
        copy ? tenant::damage_in([&] { remote::check_objects(mirror.tier(), copy->record); }) : "";
    if (problem.empty()) continue;
    const io::Path path = name;
    // A skeleton's name ends with its LSN, and the others' begin with theirs.
    const store::LsnRange lsns = store::lsns_in_name(path.filename().native());
    Finding& finding = report(
        branch_id_in(path), role_of(path) == remote::Role::kBulk ? lsns.last : lsns.first, problem);
    finding.is_mended = mends_ && !damaged_.contains(tenant_.directory() / path) &&
                        mirror.folder().upload_again(file.stored);
    if (finding.is_mended) finding.remedy = "It will be uploaded again.";
  }
}

// The bucket's manifests may lag, and must find their own layers there.
void Verifier::check_root() {
  remote::Tier& tier = tenant_.mirror()->tier();
  const remote::Snapshot published = tenant_.mirror()->published();
  const io::Path draft =
      tenant_.directory() / fmt::format("{}{}.tmp", remote::Folder::kOwnPrefix, random_id());
  const absl::Cleanup remove_draft = [&] { tenant::damage_in([&] { tier.local.remove(draft); }); };
  for (const auto& entry : published.files) {
    const io::Path name = entry.first;
    if (role_of(name) != remote::Role::kManifest) continue;
    const std::string problem = tenant::damage_in([&] {
      const io::Reserve room;
      remote::download(tier, entry.second.copy->record, draft);
      const auto manifest =
          io::read_document<store::Manifest>(tier.local, draft, store::kManifestFormat);
      for (const std::string& layer : manifest.layers()) {
        if (!published.files.contains(name.parent_path() / store::kLayerFolder / layer))
          throw Error(Code::kDamaged, "it names {}, which is not there", layer);
      }
    });
    if (!problem.empty() && !is_deleted(branch_id_in(name)))
      report(branch_id_in(name), Lsn{},
             fmt::format("the bucket's \"{}\": {}", name.native(), problem));
  }
}

void Verifier::check_pages(const std::string& id) {
  const auto read_some = [&](const branch::Branch& branch, Lsn lsn) {
    std::vector<ForkSize> files = branch.reader().sizes(lsn);
    std::erase_if(files, [](const ForkSize& each) { return each.blocks == 0; });
    std::mt19937 random(std::random_device{}());
    std::string page(kPageSize, '\0');
    char* const into = page.data();
    for (size_t i = 0; i < kSampledPages && !files.empty(); ++i, ++report_.pages) {
      const auto& [file, blocks] = files[random() % files.size()];
      const PageKey key{file, static_cast<uint32_t>(random() % blocks)};
      branch.reader().read({&key, 1}, lsn, branch::PastEnd::kError, {&into, 1});
    }
  };
  try {
    const std::lock_guard lock(tenant_.maintenance_mutex());
    const std::string problem = tenant::damage_in([&] {
      const auto branch = tenant_.branch_with_id(id);
      for (const Lsn lsn : {branch->horizon().lsn, branch->head()})
        branch->read_at(lsn, false, cancelled_, [&](Lsn at) { read_some(*branch, at); });
      const auto skeleton = branch->newest_skeleton();
      skeleton.owner->skeletons().read(skeleton.index, [](const SkeletonPiece&) {});
    });
    const auto is_known = [&](const Finding& each) {
      return !each.is_mended && problem.ends_with(each.problem);
    };
    if (!problem.empty() && std::ranges::none_of(report_.findings, is_known))
      report(id, Lsn{}, problem);
  } catch (const Error& error) {
    // It has been deleted or masked meanwhile.
    if (error.code() != Code::kNotFound && error.code() != Code::kOutOfRange) throw;
  }
}

}  // namespace

VerifyReport verify(tenant::Tenant& tenant, bool mends, const Cancelled& cancelled) {
  const io::Background background;
  VerifyReport report;
  tenant.finish_logs();
  tenant.visit([&] { report = Verifier(tenant, mends, cancelled).run(); });
  return report;
}

}  // namespace varve::maintenance
