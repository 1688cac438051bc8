// Where a tenant's files lie, and in which formats. See docs/internals/formats/README.md.
#pragma once

#include "sidecar/io/container.h"
#include "sidecar/metadata/records.pb.h"
#include "sidecar/remote/stored_file.h"
#include "sidecar/store/store.h"

namespace varve {

// A file that holds one protobuf message and is replaced atomically.
template <typename Message>
struct Document {
  const char* name;
  io::Format format;

  Message read(io::Disk& disk, const io::Path& directory) const {
    return io::read_document<Message>(disk, directory / name, format);
  }
  void write(io::Disk& disk, const io::Path& directory, const Message& message) const {
    io::replace_document(disk, directory / name, format, message.SerializeAsString());
  }
};

inline constexpr Document<SigningKeyRecord> kSigningKeyFile{"signing-key",
                                                            {"VARVEKEY", 1, "signing key"}};
// By tenant, the signing key of the sidecar that it came from.
inline constexpr const char* kKeysFolder = "keys";
inline constexpr const char* kSourcesFolder = "sources";
inline constexpr const char* kStandbysFolder = "standbys";
inline constexpr const char* kPrefetchedFolder = "prefetched";

inline constexpr const char* kTenantsFolder = "tenants";
inline constexpr Document<TenantRecord> kTenantFile{"tenant", {"VARVETEN", 1, "tenant file"}};
inline constexpr Document<CatalogRecord> kCatalogFile{"catalog", {"VARVECAT", 1, "catalog"}};

inline constexpr Document<SourceRecord> kSourceFile{"source", {"VARVESRC", 1, "source file"}};
inline constexpr const char* kBranchesFolder = "branches";
inline io::Path branch_path(const std::string& id) { return io::Path(kBranchesFolder) / id; }

// Of the branch whose folder a name in the tenant's lies in. Empty if there is none.
inline std::string branch_id_in(const io::Path& name) {
  const auto second = std::next(name.begin());
  return *name.begin() == kBranchesFolder && second != name.end() ? second->native() : "";
}
inline constexpr Document<PrimaryRecord> kPrimaryFile{"primary", {"VARVEPRI", 1, "primary file"}};
inline PrimaryRecord follower_record() {
  PrimaryRecord record;
  record.set_epoch(1);
  record.set_writer(WRITER_FOLLOWER);
  return record;
}

inline constexpr const char* kWalFolder = "wal";
inline constexpr const char* kSkeletonsFolder = "skeletons";

// `name` is relative to the tenant's folder.
inline remote::Role role_of(const io::Path& name) {
  const io::Path folder = name.parent_path().filename();
  if (folder == kWalFolder) return remote::Role::kLog;
  if (folder == store::kLayerFolder) return remote::Role::kIndexed;
  if (folder == kSkeletonsFolder) return remote::Role::kBulk;
  // A document is made under the name of a draft.
  if (name.stem() == store::kManifestFile) return remote::Role::kManifest;
  return name.stem() == kPrimaryFile.name ? remote::Role::kClaim : remote::Role::kDocument;
}

}  // namespace varve
