#include "sidecar/testing/fuzz_targets.h"

#include <google/protobuf/stubs/logging.h>
#include "common/branch_ref.h"
#include "common/checksum.h"
#include "common/point.h"
#include "common/route.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/ingest/router.h"
#include "sidecar/router/protocol.h"
#include "sidecar/router/scram.h"
#include "sidecar/testing/fake_disk.h"
#include "sidecar/testing/fake_wal.h"
#include "sidecar/wal/contents.h"

namespace varve::fuzz {
namespace {

// A length in one byte, and then that much.
std::string_view take_part(ByteReader& reader) { return reader.take(reader.read<uint8_t>()); }
std::string part(const std::string& bytes) { return static_cast<char>(bytes.size()) + bytes; }

void write_container(io::Disk& disk, const io::Path& path, const io::Format& format,
                     std::string_view body, std::string_view trailer) {
  io::ContainerWriter writer(disk, path, format);
  writer.append(body);
  writer.finish(trailer);
}

// Records, each as its manager, its info and its body; and after a 0xFF, raw WAL that follows them.
void parse_wal(std::string_view input) {
  wal::FakeWal wal;
  wal::Assembler assembler(wal::FakeWal::kFormat, wal.head());
  ByteReader reader(input, "the input");
  for (uint8_t manager = 0; !reader.done() && (manager = reader.read<uint8_t>()) != 0xFF;) {
    const auto info = reader.read<uint8_t>();
    // A switch would only make it slow.
    wal.add(take_part(reader), manager, manager == 0 && (info & 0xF0) == 0x40 ? 0 : info);
  }
  assembler.add_final(wal::FakeWal::kStart,
                      wal.bytes(wal::FakeWal::kStart, wal.head().end).append(reader.rest()));

  io::FakeDisk disk;
  store::Store::create(disk, "/store", wal::FakeWal::kStart);
  store::Store store(disk, "/store", Codec::kNone, {});
  ingest::Relations relations;
  ingest::WalIndex wal_index;
  ingest::Router router(store, relations, wal_index,
                        {.pg_major = 18, .wal = wal::FakeWal::kFormat});
  const wal::Span span = assembler.take();
  wal::RecordCursor cursor(wal::FakeWal::kFormat, span);
  while (const auto record = cursor.next()) {
    router.route(*record);
    wal::row_change(wal::DecodedRecord::decode(record->bytes));
  }
}

std::string example_wal() {
  const auto record = [](wal::Manager manager, char info, const std::string& blocks, size_t main) {
    return std::string{static_cast<char>(manager), info} +
           part(blocks + '\xFF' + part(std::string(main, '\1')));
  };
  const std::string block = std::string(4, '\0') + std::string(16, '\1');
  return record(wal::Manager::kHeap, 0x20, block, 14) +
         record(wal::Manager::kStorage, 0x20, "", 20) + record(wal::Manager::kDatabase, 0, "", 16) +
         record(wal::Manager::kTransaction, 0, "", 8);
}

// One extent, for the key of zeros in the LSN range of zeros, and then the trailer.
void parse_layer(std::string_view input) {
  ByteReader reader(input, "the input");
  const std::string_view versions = take_part(reader);
  std::string extent;
  append(extent, crc32c(versions, crc32c(bytes_of(std::array<uint64_t, 5>{}))));
  io::FakeDisk disk;
  write_container(disk, "/layer", {"VARVELYR", 1}, extent.append(versions), reader.rest());
  const store::Layer layer(disk, "/layer");
  const auto contents = layer.load();
  for (store::LayerIndex::Cursor cursor(contents->index); !cursor.done(); cursor.next()) {
    ensure(contents->index.find(cursor.key()).has_value(), "an index finds its keys");
  }
  layer.check();
}

std::string example_layer() {
  io::FakeDisk disk;
  store::LayerWriter writer(disk, "/layer", store::LayerKind::kDelta, {}, Codec::kLz4);
  const std::string value(200, 'x');
  writer.add({}, std::array{store::Version{Lsn{}, true, value}});
  const size_t start = sizeof(io::Preamble) + sizeof(uint32_t);
  const size_t size = writer.size_bytes() - start;
  writer.finish();
  return part(disk.contents("/layer").substr(start, size)) +
         io::open_container(disk, "/layer", {"VARVELYR", 1}).trailer;
}

void parse_manifest(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  io::FakeDisk disk;
  write_container(disk, "/manifest", store::kManifestFormat, "", input);
  const store::Manifest manifest = store::read_manifest(disk, "/");
  for (const std::string& name : manifest.layers()) {
    ensure((io::Path("/layers") / name).lexically_normal().parent_path() == "/layers",
           "a layer lies in its folder");
    store::rewound(manifest, name, {});
  }
}

std::string example_manifest() {
  store::Manifest manifest;
  manifest.set_flushed_lsn(0x20);
  manifest.add_layers("11-20-a.delta");
  manifest.add_layers("20-20-b.image");
  return manifest.SerializeAsString();
}

void parse_skeleton(std::string_view input) {
  ByteReader reader(input, "the input");
  const std::string_view body = take_part(reader);
  const io::Path path = "/0000000000000001-0000000000000000.skeleton";
  io::FakeDisk disk;
  write_container(disk, path, {"VARVESKL", 1}, body, reader.rest());
  branch::Skeletons skeletons(disk, "/");
  skeletons.read(skeletons.find(Lsn{}).value(), [](const SkeletonPiece& piece) {
    const std::string place = (io::Path("/data") / piece.path).lexically_normal();
    ensure(place.starts_with("/data/"), "a piece lies in its directory");
  });
  branch::Skeletons::check(disk, path);
  skeletons.collect(std::array{store::LsnRange{Lsn{}, Lsn::max()}});
}

std::string example_skeleton() {
  SkeletonIndex index;
  auto& piece = *index.add_pieces();
  piece.set_path("a/b");
  piece.set_hash(hash_chunk("chunk"));
  piece.set_skeleton(1);
  piece.set_offset(sizeof(io::Preamble));
  piece.set_size(5);
  return part("chunk") + index.SerializeAsString();
}

// REF@POINT.
void parse_moment(std::string_view input) {
  const size_t at = std::min(input.find('@'), input.size());
  const BranchRef ref = BranchRef::parse(input.substr(0, at));
  ensure(BranchRef::parse(ref.text()) == ref, "a REF reads as it is written");
  const auto utc = [](const std::string&, std::chrono::sys_seconds) { return Zone(); };
  const Point point = parse_point(input.substr(std::min(at + 1, input.size())), utc).point;
  if (const Time* time = std::get_if<Time>(&point)) format_time(*time);
}

std::string example_moment() { return "shop/main@2026-03-04 05:06:07.8+01:00"; }

// A startup packet, and then both of SCRAM's messages.
void parse_login(std::string_view input) {
  ByteReader reader(input, "the input");
  router::Opening opening =
      router::Opening::parse(reader.take(router::Opening::body_size(reader.take(4))));
  if (opening.kind != router::Opening::Kind::kStartup) return;
  ensure(
      router::Opening::parse(opening.startup_packet().substr(4)).parameters == opening.parameters,
      "a server reads what the router has");
  Route::of_host(opening.parameters["database"]);
  if (const auto route = Route::take_prefix(opening.parameters["database"])) {
    std::string name = route->prefix();
    ensure(Route::take_prefix(name) == route, "a route reads as it is written");
  }
  router::Scram scram({}, "hash", "b");
  scram.challenge(take_part(reader));
  ensure(!scram.check(reader.rest()), "nothing proves a password that is not there");
}

std::string example_login() {
  const router::Opening opening{.parameters = {{"user", "app"}, {"database", "_1f~shop~main~db"}}};
  return opening.startup_packet() +
         part(std::string("SCRAM-SHA-256") + '\0' + router::big_endian(9) + "n,,n=,r=a") +
         "c=biws,r=ab,p=" + std::string(43, 'A') + '=';
}

constexpr std::array kTargets{Target{"wal", parse_wal, example_wal},
                              Target{"layer", parse_layer, example_layer},
                              Target{"manifest", parse_manifest, example_manifest},
                              Target{"skeleton", parse_skeleton, example_skeleton},
                              Target{"moment", parse_moment, example_moment},
                              Target{"login", parse_login, example_login}};

}  // namespace

void Target::run(std::string_view input) const {
  try {
    parse(input);
  } catch (const Error& error) {
    if (error.code() == Code::kInternal) throw;
  }
}

std::span<const Target> targets() { return kTargets; }

}  // namespace varve::fuzz
