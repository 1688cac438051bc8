// Plain file access that throws. The sidecar's store uses sidecar/io instead.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace varve {

namespace fs = std::filesystem;

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// An open file that names itself in errors.
class PlainFile {
 public:
  PlainFile(fs::path path, int flags);
  static std::optional<PlainFile> open_if_exists(fs::path path, int flags);

  // Returns less than was asked for only at the end of the file.
  size_t read_some(uint64_t offset, std::span<char> into) const;
  void read(uint64_t offset, std::span<char> into) const;
  void write(uint64_t offset, std::string_view bytes) const;
  void resize(uint64_t size) const;
  void sync() const;
  uint64_t size() const;
  int fd() const { return fd_.get(); }

 private:
  PlainFile(UniqueFd fd, fs::path path) : path_(std::move(path)), fd_(std::move(fd)) {}

  fs::path path_;
  UniqueFd fd_;
};

// A new, private directory, which is removed with all that is in it. If its process is killed, the
// next one to be made beside it does that.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(const fs::path& parent = fs::temp_directory_path());
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  static void remove_abandoned(const fs::path& parent);

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  UniqueFd lock_;
};

// At most its first `limit` bytes.
std::optional<std::string> read_file(const fs::path& path, uint64_t limit = UINT64_MAX);
void write_file(const fs::path& path, std::string_view contents);
// After a crash the file is whole: either the old one or the new.
void replace_file_durably(const fs::path& path, std::string_view contents);
struct DirectoryEntry {
  std::string_view name;
  fs::file_type type;  // Of what a link leads to. Special files may be unknown.
};
// Several times as fast as fs::directory_iterator, which matters with 100,000 tables. Returns false
// if there is no such directory.
bool list_directory(const fs::path& path, const std::function<void(const DirectoryEntry&)>& visit);
// Like mkdir -p, for the owner alone.
void make_private_directories(const fs::path& path);

// False if the limit passed first. Call it before a read that would block on a Unix socket: such a
// read is also woken, for nothing, when the peer takes what we last sent.
bool wait_until_readable(int socket, std::optional<std::chrono::milliseconds> limit = {});

// No delays, and a peer that has been silent for 10 s is given up for lost.
void tune_tcp(int socket);

// Of the process at the other end of a Unix socket. The pid is 0 if that is not known.
ucred peer_of(int socket);

// The path must be short enough.
sockaddr_un unix_address(const fs::path& path);

// Empty if it is not set.
std::string environment(const char* name);

// 128 random bits in hex.
std::string random_id();

}  // namespace varve
