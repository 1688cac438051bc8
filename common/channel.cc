#include "common/channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/error.h"

namespace varve::channel {
namespace {

constexpr int kBacklog = 128;

template <typename Attach>
UniqueFd socket_for(std::string_view name, Attach attach) {
  UniqueFd made(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX};
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 +
                      name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  if (!made || attach(made.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return {};
  return made;
}

// One byte, with room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

}  // namespace

UniqueFd Frames::create(uint32_t count) {
  const char* name = count == kRingFrames ? "varve ring" : "varve channel";
  UniqueFd memory(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(count * kPageSize)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw Error::system("could not make a channel's memory");
  }
  return memory;
}

Frames::Frames(const UniqueFd& memory, uint32_t count) : size_bytes_(count * kPageSize) {
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      ::lseek(memory.get(), 0, SEEK_END) != static_cast<off_t>(size_bytes_))
    throw Error(Code::kInvalid, "a channel's memory must be sealed at {} bytes", size_bytes_);
  data_ = static_cast<char*>(
      ::mmap(nullptr, size_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0));
  if (data_ == MAP_FAILED) throw Error::system("could not map a channel's memory");
}

Frames::~Frames() { ::munmap(data_, size_bytes_); }

UniqueFd listen_at(std::string_view name) {
  return socket_for(name, [](int fd, const sockaddr* address, socklen_t size) {
    return ::bind(fd, address, size) != 0 ? -1 : ::listen(fd, kBacklog);
  });
}

UniqueFd connect_to(std::string_view name) { return socket_for(name, ::connect); }

bool send_descriptor(const UniqueFd& socket, const UniqueFd& descriptor) {
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int fd = descriptor.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  return ::sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) == 1;
}

UniqueFd receive_descriptor(const UniqueFd& socket) {
  Envelope envelope;
  if (::recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC) != 1) return {};
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return {};
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return UniqueFd(fd);
}

}  // namespace varve::channel
