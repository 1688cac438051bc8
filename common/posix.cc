#include "common/posix.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "common/error.h"

namespace varve {
namespace {

constexpr std::string_view kScratchPrefix = "varve-scratch-";

// Exactly, since nothing of the user's may be taken for one.
bool is_scratch_name(const std::string& name) {
  const size_t end = kScratchPrefix.size() + 12;
  return name.starts_with(kScratchPrefix) &&
         name.find_first_not_of("0123456789abcdef", kScratchPrefix.size()) == end &&
         name.substr(end) == ".tmp";
}

UniqueFd open_fd(const fs::path& path, int flags) {
  return UniqueFd(::open(path.c_str(), flags | O_CLOEXEC, 0600));
}

}  // namespace

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) ::close(fd_);
}

PlainFile::PlainFile(fs::path path, int flags)
    : path_(std::move(path)), fd_(open_fd(path_, flags)) {
  if (!fd_) throw Error::system("could not open \"{}\"", path_.native());
}

std::optional<PlainFile> PlainFile::open_if_exists(fs::path path, int flags) {
  UniqueFd fd = open_fd(path, flags);
  if (fd) return PlainFile(std::move(fd), std::move(path));
  if (errno == ENOENT) return std::nullopt;
  throw Error::system("could not open \"{}\"", path.native());
}

size_t PlainFile::read_some(uint64_t offset, std::span<char> into) const {
  size_t done = 0;
  while (done < into.size()) {
    const ssize_t got =
        ::pread(fd(), into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw Error::system("could not read \"{}\"", path_.native());
    if (got > 0) done += got;
  }
  return done;
}

void PlainFile::read(uint64_t offset, std::span<char> into) const {
  if (read_some(offset, into) != into.size()) {
    throw Error(Code::kDamaged, "\"{}\" ends before byte {}", path_.native(), offset + into.size());
  }
}

void PlainFile::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t put = ::pwrite(fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) throw Error::system("could not write \"{}\"", path_.native());
    bytes.remove_prefix(put);
    offset += put;
  }
}

void PlainFile::resize(uint64_t size) const {
  while (::ftruncate(fd(), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) throw Error::system("could not resize \"{}\"", path_.native());
  }
}

void PlainFile::sync() const {
  if (::fsync(fd()) != 0) throw Error::system("could not sync \"{}\"", path_.native());
}

uint64_t PlainFile::size() const {
  struct stat status {};
  if (::fstat(fd(), &status) != 0) throw Error::system("could not stat \"{}\"", path_.native());
  return status.st_size;
}

ScratchDirectory::ScratchDirectory(const fs::path& parent) {
  remove_abandoned(parent);
  // Until it is locked, another process may take it for abandoned.
  for (bool is_ours = false; !is_ours;) {
    path_ = parent / fmt::format("{}{:.12}.tmp", kScratchPrefix, random_id());
    make_private_directories(path_);
    lock_ = open_fd(path_, O_RDONLY | O_DIRECTORY);
    if (!lock_ && errno != ENOENT) throw Error::system("could not open \"{}\"", path_.native());
    is_ours = lock_ && (::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
              fs::exists(path_);
  }
}

void ScratchDirectory::remove_abandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    if (!is_scratch_name(entry.path().filename())) continue;
    const UniqueFd lock = open_fd(entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    struct stat status {};
    if (::fstat(lock.get(), &status) == 0 && status.st_uid == ::geteuid() &&
        ::flock(lock.get(), LOCK_EX | LOCK_NB) == 0)
      fs::remove_all(entry, ignored);
  }
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<std::string> read_file(const fs::path& path, uint64_t limit) {
  // A confined server may have put a FIFO there.
  const auto file = PlainFile::open_if_exists(path, O_RDONLY | O_NONBLOCK);
  if (!file) return std::nullopt;
  std::string contents(std::min(file->size(), limit), '\0');
  contents.resize(file->read_some(0, contents));
  return contents;
}

void write_file(const fs::path& path, std::string_view contents) {
  PlainFile(path, O_WRONLY | O_CREAT | O_TRUNC).write(0, contents);
}

void replace_file_durably(const fs::path& path, std::string_view contents) {
  const fs::path draft = path.native() + ".tmp";
  const PlainFile file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(0, contents);
  file.sync();
  fs::rename(draft, path);
  PlainFile(fs::absolute(path).parent_path(), O_RDONLY).sync();
}

bool list_directory(const fs::path& path, const std::function<void(const DirectoryEntry&)>& visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(path.c_str()), ::closedir);
  while (listing) {
    errno = 0;
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    fs::file_type type = fs::file_type::unknown;
    if (entry->d_type == DT_DIR) type = fs::file_type::directory;
    if (entry->d_type == DT_REG) type = fs::file_type::regular;
    if (std::error_code gone; entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
      type = fs::status(path / name, gone).type();
    visit({name, type});
  }
  if (errno != 0 && errno != ENOENT) throw Error::system("could not list \"{}\"", path.native());
  return listing != nullptr;
}

void make_private_directories(const fs::path& path) {
  if (path.empty() || fs::is_directory(path)) return;
  make_private_directories(path.parent_path());
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    throw Error::system("could not create directory \"{}\"", path.native());
  }
}

ucred peer_of(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

sockaddr_un unix_address(const fs::path& path) {
  sockaddr_un address{AF_UNIX};
  path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string random_id() {
  std::array<uint64_t, 2> bits{};
  if (::getentropy(bits.data(), sizeof bits) != 0) throw Error::system("could not get random bits");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

bool wait_until_readable(int socket, std::optional<std::chrono::milliseconds> limit) {
  pollfd watched{socket, POLLIN};
  for (;;) {
    const int ready = ::poll(&watched, 1, limit ? static_cast<int>(limit->count()) : -1);
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

void tune_tcp(int socket) {
  const auto set = [socket](int level, int name, int value) {
    ::setsockopt(socket, level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 4);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 2);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 10'000);
}

}  // namespace varve
