#include "sidecar/testing/scenario.h"
#include "sidecar/placement/upload_check.h"

#include "common/checksum.h"
#include "common/data_directory.h"
#include "sidecar/import/importer.h"
#include "sidecar/maintenance/collection.h"
#include "sidecar/maintenance/compaction.h"

namespace varve::tenant {
namespace {

constexpr uint8_t kPageImageRecord = 0xB0;
constexpr std::string_view kSkeletonText = "a file that is not a relation";

bool never() { return false; }

// Without its LSN. regress/test_formats.py makes the same.
std::string page_at(uint32_t block, uint32_t version) {
  std::string page(sizeof(Lsn), '\0');
  const std::string phrase = fmt::format("block {} version {};", block, version);
  page.reserve(kPageSize + phrase.size());
  while (page.size() < kPageSize) page += phrase;
  page.resize(kPageSize);
  return page;
}

// PostgreSQL 15's, with just the fields that are checked.
std::string fake_control_file(Lsn checkpoint) {
  std::string bytes(296, '\0');
  const auto put = [&](size_t offset, auto value) {
    bytes.replace(offset, sizeof value, bytes_of(value));
  };
  put(0, uint64_t{1});
  put(8, uint32_t{1300});
  put(32, std::array{checkpoint, checkpoint});
  put(216, std::array<uint32_t, 4>{kPageSize, kPagesPerSegment, kWalPageSize,
                                   wal::FakeWal::kFormat.segment_size});
  put(288, crc32c(std::string_view(bytes).substr(0, 288)));
  return bytes;
}

template <typename Add>
void add_skeleton(const std::string& control_file, const Add& add) {
  add({.path = kControlFile, .hash = hash_chunk(control_file), .data = control_file});
  add({.path = "text", .hash = hash_chunk(kSkeletonText), .data = kSkeletonText});
}

}  // namespace

Scenario::Scenario(io::Disk& disk, remote::Bucket* bucket, io::Path home)
    : disk_(&disk), bucket_(bucket), home_(std::move(home)) {
  Line& main = lines_["main"];
  constexpr uint8_t kSize = sizeof(wal::Checkpoint::Contents);
  main.wal.add(std::string{'\xFF', kSize} + std::string(kSize, '\0'), 0, 0);
  main.moments.push_back({main.wal.head().end});
  control_file_ = fake_control_file(main.wal.head().last_record);
}

std::vector<Scenario::Step> Scenario::steps() {
  std::vector<Step> steps{[this] { import(); }, [this] { sync(); }};
  const auto add_writes = [&](const char* name, bool flushes) {
    for (int i = 0; i < 2; ++i) {
      steps.emplace_back([=, this] { change_pages(name); });
      steps.emplace_back([=, this] { write(name); });
    }
    if (flushes) steps.emplace_back([=, this] { flush(name); });
  };
  add_writes("main", true);
  add_writes("main", true);
  steps.emplace_back([this] { fork("kept"); });
  add_writes("kept", true);
  steps.emplace_back([this] { sync(); });
  add_writes("main", true);
  steps.emplace_back([this] { fork("brief"); });
  add_writes("brief", false);
  steps.emplace_back([this] { put_skeleton(); });
  steps.emplace_back([this] { remove("brief"); });
  steps.emplace_back([this] { sync(); });
  steps.emplace_back([this] { collect(); });
  add_writes("main", true);
  add_writes("main", true);
  steps.emplace_back(
      [this] { maintenance::compact_fully(tenant(), *tenant().branch("main"), never); });
  add_writes("main", false);
  steps.emplace_back([this] { sync(); });
  return steps;
}

void Scenario::stop() {
  registry_.reset();
  tier_.reset();
}

Registry& Scenario::registry() {
  if (registry_) return *registry_;
  if (bucket_ != nullptr) {
    // NOLINTNEXTLINE(modernize-make-unique): an aggregate.
    tier_.reset(new remote::Tier{*disk_, *bucket_, {"scenario"}, placement::check_before_upload});
  }
  // Not compressed, so that files are large enough to be evicted.
  return registry_.emplace(*disk_, tier_.get(), home_,
                           Options{.codec = Codec::kNone, .on_deleted = [](const BranchRef&) {}});
}

void Scenario::move_to(io::Disk& disk) {
  stop();
  disk_ = &disk;
  for (auto& [name, line] : lines_) {
    line.acknowledged = line.uploaded;
    line.must_exist &= line.uploaded != Lsn{};
    line.is_deleted = false;
  }
  Staging(registry(), "t", {.take_over = true}).adopt();
}

void Scenario::import() {
  Line& main = lines_["main"];
  if (registry().names().empty()) {
    importing::Importer importer(registry(), "t",
                                 {wal::FakeWal::kFormat, main.wal.head().last_record,
                                  importing::WalImport::Origin::kStopped});
    importer.wal().add(wal::FakeWal::kStart, main.wal.pages_from(wal::FakeWal::kStart));
    for (uint32_t block = 0; block < kBlocks; ++block)
      importer.add_pages({kFile, block}, page_at(block, 0));
    add_skeleton(control_file_,
                 [&](const SkeletonPiece& piece) { importer.add_skeleton_piece(piece); });
    importing::Importer::End end{.lsn = main.wal.head().end};
    end.tenant.set_pg_major(15);
    end.tenant.set_pg_bindir("/nowhere");
    end.tenant.set_control_file(control_file_);
    importer.finish(end);
  }
  main.must_exist = tenant().catalog().named("main") != nullptr;
}

void Scenario::change_pages(const std::string& name) {
  Line& line = lines_[name];
  for (int i = 0; i < 5; ++i) {
    Moment moment = line.moments.back();
    const uint32_t block = ++version_ * 5 % kBlocks;
    const std::string page = page_at(block, moment.versions.at(block) = version_);
    const std::string record =
        wal::single_image_record({}, {.page = {kFile, block}, .image = {page}});
    line.wal.add(record.substr(sizeof(wal::RecordHeader)), 0, kPageImageRecord);
    moment.lsn = line.wal.head().end;
    line.moments.push_back(moment);
  }
}

void Scenario::write(const std::string& name) {
  Line& line = lines_[name];
  const auto branch = tenant().branch(name);
  if (branch->acceptor().epoch() == Epoch{}) branch->acceptor().claim("token", true);
  const Lsn from = branch->head().round_down(kWalPageSize);
  ensure(
      branch->acceptor().append(
          {branch->acceptor().epoch(), ++sequence_, from, line.wal.pages_from(from), true}, never),
      "the WAL has no gap");
  line.acknowledged = line.wal.head().end;
}

void Scenario::flush(const std::string& name) {
  tenant().branch(name)->ingester().flush_now(never);
}

void Scenario::put_skeleton() {
  const auto main = tenant().branch("main");
  branch::Skeletons::Upload upload(main->skeletons());
  add_skeleton(control_file_, [&](const SkeletonPiece& piece) { upload.add(piece); });
  upload.commit(main->head(), Lsn{});
}

void Scenario::fork(const std::string& name) {
  Line& line =
      lines_[name] = {lines_["main"].wal, lines_["main"].moments, lines_["main"].acknowledged};
  if (tenant().catalog().named(name) == nullptr) tenant().create({name, "main"}, never);
  line.must_exist = true;
}

void Scenario::remove(const std::string& name) {
  lines_[name].must_exist = false;
  if (tenant().catalog().named(name) != nullptr) tenant().remove(name, true);
  lines_[name].is_deleted = true;
}

void Scenario::collect() {
  tenant().configure([](Catalog& catalog) { catalog.set_retention({}); });
  maintenance::collect_garbage(tenant(), true, {});
  tenant().tidy();
  tenant().configure([](Catalog& catalog) { catalog.set_retention(std::chrono::years(100)); });
}

void Scenario::sync() {
  if (bucket_ == nullptr) return;
  const Tenant& ours = tenant();
  ours.mirror()->sync([&] { return ours.heads(); }, true);
  for (auto& [name, line] : lines_)
    line.uploaded = std::max(line.acknowledged, line.moments[0].lsn);
}

std::string Scenario::difference() {
  for (const auto& [name, line] : lines_) {
    const bool exists = !registry().names().empty() && tenant().catalog().named(name) != nullptr;
    if (exists ? line.is_deleted : line.must_exist)
      return name + (exists ? " is back" : " is lost");
    if (!exists) continue;
    if (const std::string found = difference_in(name, line); !found.empty())
      return fmt::format("{} {}", name, found);
  }
  return "";
}

std::string Scenario::difference_in(const std::string& name, const Line& line) {
  const auto branch = tenant().branch(name);
  if (branch->head() < line.acknowledged) return "has lost WAL";
  std::string page(kPageSize, '\0');
  char* const into = page.data();
  for (const Moment& moment : line.moments) {
    if (moment.lsn < branch->horizon().lsn || moment.lsn > branch->head()) continue;
    for (PageKey key{kFile}; key.block < kBlocks; ++key.block) {
      branch->read_at(moment.lsn, false, never, [&](Lsn at) {
        branch->reader().read({&key, 1}, at, branch::PastEnd::kError, {&into, 1});
      });
      if (!page.ends_with(std::string_view(page_at(key.block, moment.versions.at(key.block)))
                              .substr(sizeof(Lsn))))
        return fmt::format("has a wrong block {} at {}", key.block, moment.lsn);
    }
  }

  // What a new server needs.
  const auto skeleton = branch->newest_skeleton();
  std::string text;
  skeleton.owner->skeletons().read(skeleton.index,
                                   [&](const SkeletonPiece& piece) { text += piece.data; });
  if (text != control_file_ + std::string(kSkeletonText)) return "has a wrong skeleton";
  const bool is_right = branch->read_wal(
      wal::FakeWal::kStart, branch->head(),
      [&](const wal::Span& span) { return span.bytes == line.wal.bytes(span.start, span.end); });
  return is_right ? "" : "has wrong WAL";
}

}  // namespace varve::tenant
