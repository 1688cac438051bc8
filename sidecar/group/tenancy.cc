#include "sidecar/group/tenancy.h"

#include "sidecar/io/logging.h"
#include "sidecar/remote/prefetch.h"
#include "sidecar/tenant/reconcile.h"

namespace varve::group {
namespace {

constexpr const char* kRescueFolder = "rescue";
constexpr std::string_view kUntrimmed = "deposed.tmp";
constexpr std::string_view kTrimmed = "deposed";

// Every log file but a log's last in the root was whole there.
void remove_what_the_bucket_had(io::Disk& disk, const io::Path& directory) {
  const remote::Root root = remote::Mirror::saved_root(disk, directory);
  for (const std::string& id : disk.list(directory / kBranchesFolder)) {
    const io::Path branch = branch_path(id);
    for (const char* folder : {store::kLayerFolder, kSkeletonsFolder})
      disk.remove(directory / branch / folder);
    std::string last;
    for (const remote::FileRecord& file : root.files()) {
      if (io::Path(file.path()).parent_path() == branch / kWalFolder) last = file.path();
    }
    if (last.empty()) continue;
    for (const std::string& name : disk.list(directory / branch / kWalFolder)) {
      if (branch / kWalFolder / name < last) disk.remove(directory / branch / kWalFolder / name);
    }
  }
}

}  // namespace

remote::Root Tenancy::fetch_root() const {
  remote::Tier& tier = registry_.require_tier();
  return remote::Lease(tier.bucket, tier.options.keys, name_, "", {}, nullptr).peek();
}

bool Tenancy::owns_root() {
  if (registry_.mirror_of(name_)) return true;  // It has just been made or loaded.
  const remote::Root saved = remote::Mirror::saved_root(registry_.disk(), directory());
  const remote::Root root = fetch_root();
  if (saved.tenant() == name_ && root.generation() == 0)
    throw Error(Code::kRefused, "the bucket lacks its root, or is not the group's");
  if (saved.tenant() == name_) return root.claim() == saved.claim();
  return root.generation() == 0 || root.state() == remote::Root::DELETED;
}

void Tenancy::begin(std::shared_ptr<remote::Mirror> mirror,
                    std::shared_ptr<remote::Journal> journal, bool must_be_whole) {
  tenant::reconcile(*mirror, directory());
  if (must_be_whole && mirror->folder().has_frozen()) {
    mirror->close();
    throw Error(Code::kRefused, "its folder is damaged, and another member's copy may not be");
  }
  mirror->begin_term(std::move(journal));
  registry_.admit(name_, std::move(mirror));
}

void Tenancy::enrol(std::shared_ptr<remote::Journal> journal) {
  // Whoever has just made or loaded it sees to its follower.
  if (auto mirror = registry_.mirror_of(name_))
    return begin(std::move(mirror), std::move(journal), false);
  begin(remote::Mirror::open(registry_.require_tier(), name_, directory(), role_of),
        std::move(journal), false);
  followers_.resume(name_);
}

void Tenancy::resume(std::shared_ptr<remote::Journal> journal, const remote::LoadOptions& options,
                     bool may_have_copy) {
  begin(remote::Mirror::take(registry_.require_tier(), name_, directory(), role_of, options, false),
        std::move(journal), may_have_copy);
  followers_.resume(name_);
}

void Tenancy::rebuild(std::shared_ptr<remote::Journal> journal, const remote::LoadOptions& options,
                      const std::function<void(const remote::Root&, Replay&)>& replay_tail) {
  const auto reservation = registry_.reserve(name_);
  const io::Path staging = registry_.staging_path();
  registry_.disk().make_directory_durably(staging);
  std::shared_ptr<remote::Mirror> mirror;
  try {
    mirror = remote::Mirror::take(registry_.require_tier(), name_, staging, role_of, options, true);
    Replay replay(mirror->disk(), staging);
    replay_tail(mirror->last_root(), replay);
    replay.finish();
    // Before the root moves on: a member that cannot run its Postgres must leave it to another.
    const TenantRecord record = kTenantFile.read(mirror->disk(), staging);
    if (!fs::exists(io::Path(record.pg_bindir()) / "postgres")) {
      throw Error(Code::kRefused, "this host has no PostgreSQL {} in \"{}\"", record.pg_major(),
                  record.pg_bindir());
    }
    mirror->begin_term(std::move(journal));
    registry_.adopt(staging, name_, mirror);
  } catch (...) {
    if (mirror) mirror->close();
    registry_.disk().remove(staging);
    throw;
  }
  registry_.disk().sync_directory(staging.parent_path());
  // So that it is soon as safe from an outage of the bucket as the last primary was.
  const auto has_room = [home = registry_.home(), kept = fs::space(registry_.home()).available / 2](
                            uint64_t bytes) { return fs::space(home).available > kept + bytes; };
  if (registry_.require_tier().evictor.limit_bytes() == 0) mirror->folder().download_all(has_room);
  registry_.admit(name_, std::move(mirror));
  followers_.resume(name_);
}

// All of a member's `tenants` share a quarter of its room.
void Tenancy::prefetch(const remote::Forecast& forecast, size_t tenants,
                       const Cancelled& cancelled) const {
  remote::Tier& tier = registry_.require_tier();
  uint64_t free_bytes = fs::space(registry_.home()).available;
  // Or the budget would shrink as it is used.
  std::error_code missing;
  for (const auto& file : fs::directory_iterator(prefetched(), missing))
    free_bytes += file.file_size();
  const uint64_t limit = tier.evictor.limit_bytes();
  remote::prefetch(tier, forecast, prefetched(),
                   (limit == 0 ? free_bytes : std::min(limit, free_bytes)) / 4 / tenants,
                   cancelled);
}

void Tenancy::ask_for_round() const {
  if (const auto mirror = registry_.mirror_of(name_)) mirror->ask_for_round();
}

void Tenancy::close() {
  const auto tenant = registry_.withhold(name_);
  followers_.pause(name_);
  try {
    if (tenant) tenant->suspend();
  } catch (const Error&) {
    // It is being deleted or unloaded.
  }
}

io::Path Tenancy::rescue_path(std::string_view suffix) const {
  return registry_.home() / kRescueFolder / fmt::format("{}-{}", name_, suffix);
}

io::Path Tenancy::access_file() const {
  if (!registry_.disk().has(directory() / kSourceFile.name)) return {};
  const std::string slot = kSourceFile.read(registry_.disk(), directory()).slot();
  branch::check_skeleton_path(slot);
  return io::Path(kSourcesFolder) / slot;
}

void Tenancy::set_aside(const std::string& enrolment) {
  io::Disk& disk = registry_.disk();
  std::string its_enrolment;
  try {
    its_enrolment = remote::Mirror::saved_root(disk, directory()).term().enrolment();
    if (const io::Path access = access_file(); !access.empty())
      disk.remove(registry_.home() / access);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged) throw;
  }
  const bool is_the_groups = !enrolment.empty() && its_enrolment == enrolment;
  const io::Path place = rescue_path(is_the_groups ? kUntrimmed : random_id().substr(0, 8));
  disk.make_directory_durably(place.parent_path());
  disk.remove(place);
  registry_.withhold(name_);
  registry_.move_out(name_, place);
  if (is_the_groups) return;
  disk.remove(place / kSourceFile.name);
  log::error("another sidecar has taken over tenant \"{}\", and this one's folder is now \"{}\"",
             name_, place.native());
}

void Tenancy::trim_set_aside() {
  io::Disk& disk = registry_.disk();
  const io::Path untrimmed = rescue_path(kUntrimmed);
  if (!disk.is_directory(untrimmed)) return;
  remove_what_the_bucket_had(disk, untrimmed);
  disk.remove(rescue_path(kTrimmed));
  disk.rename(untrimmed, rescue_path(kTrimmed));
}

void Tenancy::forget(const io::Path& journal, bool may_be_ahead) {
  if (may_be_ahead) {
    const io::Path place = rescue_path("journal-" + random_id().substr(0, 8));
    registry_.disk().make_directory_durably(place.parent_path());
    registry_.disk().rename(journal, place);
  }
  registry_.disk().remove(journal);
  for (const std::string_view suffix : {kUntrimmed, kTrimmed})
    registry_.disk().remove(rescue_path(suffix));
}

Secrets Tenancy::read_secrets() const {
  Secrets secrets;
  const auto add = [&](const io::Path& name, const io::Path& from) {
    if (auto bytes = read_file(registry_.home() / from)) (*secrets.mutable_files())[name] = *bytes;
  };
  // The key of the member that made it comes first, so that its URLs last.
  const io::Path key = io::Path(kKeysFolder) / name_;
  add(key, kSigningKeyFile.name);
  add(key, key);
  if (const io::Path access = access_file(); !access.empty()) add(access, access);
  return secrets;
}

void write_secrets(const io::Path& home, const Secrets& secrets, const char* folder) {
  for (const auto& [name, bytes] : secrets.files()) {
    if (io::Path(name).parent_path() != folder || read_file(home / name) == bytes) continue;
    make_private_directories(home / folder);
    replace_file_durably(home / name, bytes);
  }
}

}  // namespace varve::group
