#pragma once

#include <shared_mutex>

#include "sidecar/remote/journal.h"
#include "sidecar/remote/snapshot.h"
#include "sidecar/remote/tier.h"
#include "sidecar/wal/framing.h"

namespace varve::remote {

// By its path within the folder.
using RoleFinder = Role (*)(const io::Path& name);

// One tenant's folder, as a disk on which evicted files still seem to be there. All changes pass
// through it, so it can give a snapshot. Paths outside the folder go straight to the local disk.
//
// folder.cc has the disk, folder_opening.cc the start, folder_transfers.cc the files' coming and
// going, folder_encryption.cc their conversion, and folder_journal.cc what a group is told.
class Folder final : public io::Disk,
                     public Evictor::Holder,
                     public std::enable_shared_from_this<Folder> {
 public:
  // Its own files, which it does not show, begin with this.
  static constexpr std::string_view kOwnPrefix = "remote.";

  // `published` says which of the files that it finds are in the bucket already.
  static std::shared_ptr<Folder> open_at(Tier& tier, std::shared_ptr<Objects> objects,
                                         io::Path directory, RoleFinder role_of,
                                         const Root& published);
  Folder(Tier& tier, std::shared_ptr<Objects> objects, io::Path directory, RoleFinder role_of);

  uint64_t changes() const { return changes_; }

  // Set at most once, while nothing else uses the folder.
  void set_journal(std::shared_ptr<Journal> journal) { journal_ = std::move(journal); }
  // Null outside a group.
  Journal* journal() const { return journal_.get(); }
  // See wal::Log::Replicate. Every other change goes to the journal by itself.
  Journal::Await journal_wal(const io::Path& log, const wal::Span& span);

  Snapshot snapshot();
  Forecast forecast() const;
  // What a root describes.
  Snapshot snapshot_of(const Root& root) const;
  void upload(const OpenFile& file, uint64_t size);
  void upload_soon(const std::shared_ptr<StoredFile>& file);
  // Brings every evicted file back in the background, if there is room when its turn comes.
  using HasRoom = std::function<bool(uint64_t bytes)>;
  void download_all(const HasRoom& has_room);
  // These replace the objects that were uploaded before there was a key.
  // Goes on past damaged files, and returns the error of one.
  std::optional<Error> encrypt_all();
  void encrypt_soon();
  // Whether room waits for the next root, and then forgets that.
  bool take_hurry() { return wants_root_.exchange(false); }
  // From now on roots will be published, so room can wait for them.
  void expect_roots() { expects_roots_ = true; }

  // Replaces a local file by the bucket's copy. Returns false if there is none, or nothing to
  // replace.
  bool fetch_again(const io::Path& path);
  // Forgets the bucket's copy, so that another is made. Returns false if there is no local one.
  bool upload_again(const std::shared_ptr<StoredFile>& file);
  // These two take a file of the last root, which nobody may be using.
  enum class Change { kNone, kGone, kAltered };
  Change change_since(const FileRecord& published);
  // That copy is the file's. One that is gone counts as evicted.
  void fall_back_on(const FileRecord& published);
  // Snapshots have that file or folder as `root` has it, until it is thawed, replaced or removed.
  void freeze(const std::string& name, const Root& root);
  void thaw(const std::string& name);
  bool is_frozen(const std::string& name) const;
  bool has_frozen() const;

  // Renames the whole folder.
  void move_to(const io::Path& directory);
  // Whoever still holds it can change nothing more.
  void close();
  void require_open() const;
  // Returns when the uploads that are under way have ended.
  void await_uploads() { const std::lock_guard lock(uploading_); }

  size_t alignment() const override { return local_.alignment(); }
  uint64_t file_bytes() const override { return tier_.evictor.file_bytes(); }
  std::unique_ptr<io::File> open(const io::Path& path) override;
  std::unique_ptr<io::File> create(const io::Path& path) override;
  bool keep_as_spare(const io::Path& path, const io::Path& spare) override;
  std::unique_ptr<io::File> recycle(const io::Path& spare, const io::Path& path) override;
  void read(std::span<io::Read> reads) override;
  void rewrite(const io::Path& path, uint64_t offset, uint64_t size) override {
    local_.rewrite(path, offset, size);
  }
  std::vector<std::string> list(const io::Path& directory) override;
  bool is_directory(const io::Path& path) override { return local_.is_directory(path); }
  void make_directory(const io::Path& path) override;
  void sync_directory(const io::Path& path) override { local_.sync_directory(path); }
  void rename(const io::Path& from, const io::Path& to) override;
  void remove(const io::Path& path) override;

  bool survey(std::vector<Evictor::Candidate>& candidates, bool hurry) override;

 private:
  class Reader;
  class Writer;

  void scan(const io::Path& folder, const std::map<std::string, const FileRecord*>& published);
  void add_found(const std::string& name, const FileRecord* published);
  void add_evicted(const std::string& name, const FileRecord* published);
  std::shared_ptr<const Copy> hold(const FileRecord& record) const;
  using MakeLocal = std::function<std::unique_ptr<io::File>()>;
  std::unique_ptr<io::File> add_file(const io::Path& path, const MakeLocal& make_local);

  // These wait, and their results are kept until the change is made.
  Journal::Await journal_rename(const io::Path& from, const io::Path& to);
  Journal::Await journal_removal(const io::Path& path);
  Journal::Await journal_directory(const io::Path& path);

  // These need the lock.
  void require_open_locked() const;
  // Empty if the path is outside.
  std::optional<std::string> name_of(const io::Path& path) const;
  io::Path stub_path(const std::string& name) const;
  io::Path draft_path() const;
  std::shared_ptr<OpenFile> open_stored(const std::shared_ptr<StoredFile>& file);
  void forget(const std::string& name);
  void link(const std::string& name, const std::shared_ptr<StoredFile>& file);

  // Null if there is none. It passes over those whose objects are damaged, unless `insists`.
  std::shared_ptr<StoredFile> find_unencrypted() const;
  void encrypt(StoredFile& file);
  bool upload_if_wanted(const std::shared_ptr<StoredFile>& file);
  // Returns false if the bucket has to be asked.
  bool read_from_stub(const StoredFile& file, uint64_t offset, std::span<char> into);
  void evict(const std::shared_ptr<StoredFile>& file);
  void download_soon(const std::shared_ptr<StoredFile>& file, const HasRoom& has_room = nullptr);
  void bring_back(const std::shared_ptr<StoredFile>& file);
  void replace_by_download(const std::shared_ptr<StoredFile>& file);

  Tier& tier_;
  io::Disk& local_;
  std::shared_ptr<Objects> objects_;
  RoleFinder role_of_;
  std::shared_ptr<Journal> journal_;
  std::atomic<uint64_t> changes_ = 1;
  std::atomic<bool> wants_root_ = false;
  std::atomic<bool> expects_roots_ = false;
  std::atomic<bool> is_encrypting_ = false;
  std::shared_mutex uploading_;

  mutable std::mutex mutex_;
  io::Path directory_;
  std::map<std::string, std::shared_ptr<StoredFile>> files_;
  std::map<std::string, std::map<std::string, Snapshot::File>> frozen_;
  std::set<std::string> directories_;
  std::vector<std::shared_ptr<const Copy>> in_doubt_;  // A stub may name their objects.

  std::set<io::Path> spares_;
  bool is_closed_ = false;
};

// Whether it is that file, or lies in that folder.
inline bool is_within(std::string_view name, std::string_view place) {
  return name.starts_with(place) && (name.size() == place.size() || name[place.size()] == '/');
}

inline bool is_draft(std::string_view name) { return name.ends_with(".tmp"); }

}  // namespace varve::remote
