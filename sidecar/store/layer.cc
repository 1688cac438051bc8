#include "sidecar/store/layer.h"

#include "sidecar/io/background.h"
#include "sidecar/io/loop.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/store/index_budget.h"

namespace varve::store {
namespace {

constexpr io::Format kFormat{"VARVELYR", kLayerVersion, "layer"};
// Below this, a flush would spend more time on compressing than it saves on writing.
constexpr size_t kFlushCompressesBytes = 2 << 10;

// An index takes another's place once it has been read about as much in slices, and this often.
constexpr size_t kSlicesBeforeWhole = 100;

std::atomic<uint64_t> layers_opened = 0;

}  // namespace

ExtentName extent_name(const Key& key, LsnRange layer) {
  return {key.object.high, key.object.low, key.block, layer.first, layer.last};
}

Layer::Layer(io::Disk& disk, io::Path path)
    : disk_(disk), path_(std::move(path)), serial_(++layers_opened) {
  io::Container container = io::open_container(disk_, path_, kFormat);
  const uint64_t index_offset = container.trailer_offset + sizeof(LayerKind) + sizeof(LsnRange);
  const auto contents = read_contents(std::move(container), bounds_);
  sparse_ = {contents->index, index_offset};
  size_bytes_ = contents->file->size();
  keys_ = contents->index.size();
  index_bytes_ = contents->index.memory_bytes();
  used_at_ = IndexBudget::of_the_process().clock_.load();
  IndexBudget::of_the_process().add(*this, contents);
}

Layer::~Layer() { IndexBudget::of_the_process().remove(*this); }

std::shared_ptr<const Layer::Contents> Layer::read_contents(io::Container container,
                                                            LayerBounds& bounds) const {
  ByteReader reader(container.trailer, path_.native());
  bounds.kind = reader.read<LayerKind>();
  bounds.lsns = reader.read<LsnRange>();
  if (bounds.kind > LayerKind::kImage || bounds.lsns.first > bounds.lsns.last)
    io::throw_damaged(path_.native(), "its bounds are not valid");
  auto contents =
      std::make_shared<Contents>(Contents{std::move(container.file), LayerIndex::decode(reader)});
  bounds.first_key = contents->index.first_key();
  bounds.last_key = contents->index.last_key();
  return contents;
}

std::shared_ptr<const Layer::Contents> Layer::loaded() const {
  used_at_.store(IndexBudget::of_the_process().clock_, std::memory_order_relaxed);
  return contents_;
}

std::shared_ptr<const Layer::Contents> Layer::load() const {
  if (auto contents = loaded()) return contents;
  if (io::Loop::current() != nullptr) throw Error(Code::kUnavailable, "the index is not in memory");
  const std::lock_guard lock(load_mutex_);
  if (auto contents = loaded()) return contents;
  LayerBounds unused;
  auto contents =
      pinned_ ? pinned_ : read_contents(io::open_container(disk_, path_, kFormat), unused);
  slices_read_ = 0;
  IndexBudget::of_the_process().add(*this, contents);
  return contents;
}

std::shared_ptr<io::File> Layer::file_for_slice() const {
  const bool may_wait = io::Loop::current() == nullptr;
  if (may_wait && (io::Background::urgency() == io::Urgency::kBackground ||
                   IndexBudget::of_the_process().has_room_for(*this))) {
    return nullptr;
  }
  std::shared_ptr<io::File> file = file_;
  if (!file && may_wait) {
    const std::lock_guard lock(load_mutex_);
    file = pinned_ ? pinned_->file : disk_.open(path_);
    IndexBudget::of_the_process().add_file(*this, file);
  }
  if (!file || !file->resident()) return nullptr;  // A stub is read and checked whole.
  ++slices_read_;
  return file;
}

void Layer::load_if_hot() const {
  if (slices_read_ == 0 || (slices_read_ <= kSlicesBeforeWhole + sparse_.size() &&
                            !IndexBudget::of_the_process().has_room_for(*this)))
    return;
  slices_read_ = 0;
  load();
}

void Layer::pin() const {
  try {
    auto contents = load();
    const std::lock_guard lock(load_mutex_);
    pinned_ = std::move(contents);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged) throw;  // Then nobody could have read it anyway.
  }
}

std::vector<Version> Layer::decode(const Key& key, std::string_view extent,
                                   std::string& scratch) const {
  io::Background::offer_core();
  std::vector<Version> versions;
  const auto add = [&](Lsn lsn, bool base, std::string_view value) {
    versions.push_back({lsn, base, value});
  };
  if (decode_extent(extent_name(key, bounds_.lsns), extent, scratch, path_.native(), add))
    return versions;
  io::throw_damaged(path_.native(), fmt::format("the values at byte {} fail their checksum",
                                                load()->index.find(key).value_or(Extent{}).offset));
}

void Layer::check() const {
  constexpr uint64_t kBatchBytes = 2 << 20;
  const auto contents = load();
  std::string scratch;
  for (LayerIndex::Cursor cursor(contents->index); !cursor.done();) {
    io::ReadBatch batch;
    std::vector<Key> keys;
    for (uint64_t bytes = 0; bytes < kBatchBytes && !cursor.done(); cursor.next()) {
      batch.add(*contents->file, cursor.extent().offset, cursor.extent().size);
      bytes += cursor.extent().size;
      keys.push_back(cursor.key());
    }
    batch.run(disk_);
    for (size_t i = 0; i < keys.size(); ++i) decode(keys[i], batch.bytes(i), scratch);
  }
}

LayerWriter::LayerWriter(io::Disk& disk, const io::Path& path, LayerKind kind, LsnRange lsns,
                         Codec codec)
    : container_(disk, path, kFormat), kind_(kind), lsns_(lsns), codec_(codec) {}

void LayerWriter::add(const Key& key, std::span<const Version> versions) {
  io::Background::offer_core();
  extent_.clear();
  bool has_base = false;
  Lsn previous = lsns_.first;
  for (const Version& version : versions) {
    ensure(previous <= version.lsn && version.lsn <= lsns_.last, "versions lie in their layer");
    append_varint(extent_, version.lsn - previous);
    append_varint(extent_, version.value.size() * 2 + (version.base ? 1 : 0));
    extent_.append(version.value);
    has_base |= version.base;
    previous = version.lsn;
  }
  packed_.clear();
  const bool is_flush = kind_ == LayerKind::kFlushed;
  const bool is_worth_it = !is_flush || extent_.size() >= kFlushCompressesBytes;
  compress(is_worth_it ? codec_ : Codec::kNone, extent_, packed_,
           is_flush ? Effort::kLeast : Effort::kUsual);
  const uint32_t crc = extent_crc(extent_name(key, lsns_), packed_);
  index_.add(key, {static_cast<uint32_t>(container_.offset()),
                   static_cast<uint32_t>(sizeof crc + packed_.size()), has_base});
  container_.append(bytes_of(crc));
  container_.append(packed_);
}

void LayerWriter::finish() {
  ensure(!index_.empty(), "a layer has a key");
  std::string trailer;
  append(trailer, kind_);
  append(trailer, lsns_);
  index_.encode(trailer);
  container_.finish(trailer);
}

}  // namespace varve::store
