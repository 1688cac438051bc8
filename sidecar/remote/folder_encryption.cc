// How a folder's objects are encrypted, once its bucket has got a key.
#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/remote/folder.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {

std::shared_ptr<StoredFile> Folder::find_unencrypted() const {
  if (!tier_.options.keys.encrypts()) return nullptr;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, file] : files_) {
    const auto copy = file->copy.load();
    if (copy && !is_encrypted(copy->record) && !file->resists_encryption) return file;
  }
  return nullptr;
}

// The old objects go once no root, snapshot or read holds them. A stub must not name them then.
void Folder::encrypt(StoredFile& file) {
  const io::Unlimited unlimited;
  const std::shared_lock uploading(uploading_);
  const std::lock_guard one_upload(file.upload_mutex);
  const auto plain = file.copy.load();
  std::unique_lock lock(mutex_);
  if (!plain || file.is_removed) return;
  const std::string name = file.name;
  lock.unlock();
  const auto sealed = std::make_shared<const Copy>(encrypted_copy(tier_, *objects_, *plain, name));

  for (std::optional<std::string> edges;; edges = fetch_edges(tier_, sealed->record)) {
    const std::lock_guard changing(mutex_);
    if (file.is_removed || file.copy.load() != plain) return;
    if (!file.is_resident && local_.has(stub_path(file.name))) {
      if (!edges) continue;
      const io::Path draft = draft_path();
      const uint64_t size = write_stub(local_, draft, sealed->record, *edges);
      local_.rename(draft, stub_path(file.name));
      // If the sync fails, a crash may leave either stub.
      in_doubt_.push_back(sealed);
      local_.sync_directory(stub_path(file.name).parent_path());
      in_doubt_.pop_back();
      file.charge = std::make_shared<Evictor::Charge>(tier_.evictor, size);
    }
    file.copy = sealed;
    ++changes_;
    return;
  }
}

std::optional<Error> Folder::encrypt_all() {
  std::unique_lock lock(mutex_);
  for (const auto& [name, file] : files_) file->resists_encryption = false;
  lock.unlock();
  std::optional<Error> damage;
  while (const auto file = find_unencrypted()) {
    try {
      encrypt(*file);
    } catch (const Error& error) {
      if (error.code() != Code::kDamaged) throw;
      file->resists_encryption = true;
      damage = error;
    }
  }
  return damage;
}

// One file at a time, so that new ones do not wait behind them all.
void Folder::encrypt_soon() {
  if (!find_unencrypted() || is_encrypting_.exchange(true)) return;
  tier_.uploads.push([weak_folder = weak_from_this()] {
    const auto folder = weak_folder.lock();
    const auto file = folder ? folder->find_unencrypted() : nullptr;
    try {
      if (file) folder->encrypt(*file);
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      if (ours == nullptr || ours->code() != Code::kDamaged) return false;
      file->resists_encryption = true;
      log::error("could not encrypt a file: {}", error.what());
    }
    if (!folder) return true;
    folder->is_encrypting_ = false;
    folder->encrypt_soon();
    return true;
  });
}

}  // namespace varve::remote
