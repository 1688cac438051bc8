#include "sidecar/service/wal_channel.h"

#include <sys/socket.h>

#include "common/bytes.h"
#include "common/channel.h"
#include "proto/convert.h"

namespace varve::service {
namespace {

// Most commits then arrive in one call.
constexpr size_t kUsualAppendBytes = 64 << 10;

class Inbox {
 public:
  explicit Inbox(const UniqueFd& socket) : socket_(socket) {}

  // Valid until the next call. Empty if the socket has ended.
  std::optional<std::string_view> take(size_t size) {
    if (end_ - begin_ < size) {
      std::copy(&buffer_[begin_], &buffer_[end_], buffer_.data());
      end_ -= std::exchange(begin_, 0);
      buffer_.resize(std::max(buffer_.size(), size));
    }
    while (end_ - begin_ < size) {
      wait_until_readable(socket_.get());
      const ssize_t got = ::recv(socket_.get(), &buffer_[end_], buffer_.size() - end_, 0);
      if (got == 0 || (got < 0 && errno != EINTR)) return std::nullopt;
      end_ += std::max<ssize_t>(got, 0);
    }
    return std::string_view(buffer_).substr(std::exchange(begin_, begin_ + size), size);
  }

 private:
  const UniqueFd& socket_;
  std::string buffer_ = std::string(kUsualAppendBytes, '\0');
  size_t begin_ = 0;
  size_t end_ = 0;
};

void reply(const UniqueFd& socket, std::string_view bytes) {
  if (::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    throw caller_gone();
  }
}

}  // namespace

void serve_wal_channel(const Target& branch, const UniqueFd& socket, const Cancelled& cancelled) {
  reply(socket, "!");
  Inbox inbox(socket);
  bool complete = true;
  while (const auto header = inbox.take(sizeof(channel::Append))) {
    const auto request = read_at<channel::Append>(*header, 0, "a request");
    if (request.size_bytes > proto::kChunkBytes)
      throw Error(Code::kInvalid, "the WAL comes in too large a piece");
    const auto pages = inbox.take(request.size_bytes);
    if (!pages) return;
    complete &= branch->primary().append(
        {branch.epoch(), request.sequence, request.lsn, *pages, request.flush != 0}, cancelled);
    if (request.flush == 0 && request.acknowledge == 0) continue;
    reply(socket,
          bytes_of(channel::Appended{branch->head(), std::exchange(complete, true) ? 0U : 1U}));
  }
}

}  // namespace varve::service
