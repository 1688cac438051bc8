#include "extension/client/stream.h"

#include <arpa/inet.h>
#include <google/protobuf/message_lite.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>

#include <array>
#include <charconv>
#include <vector>

#include "common/bytes.h"
#include "extension/client/members.h"

namespace varve::client {
namespace {

// A gRPC message begins with a flag for compression and a big-endian length.
constexpr size_t kPrefixBytes = 5;
constexpr uint32_t kMaxMessageBytes = 16 << 20;
constexpr uint32_t kMaxFrameBytes = 1 << 20;
// We read only what we need next, so the socket's buffer is the real limit.
constexpr int32_t kWindowBytes = 1 << 30;
constexpr size_t kWriteBytes = 256 << 10;

Error broken(std::string_view how) { return {Code::kUnavailable, "{}", how}; }

void check(ssize_t result) {
  if (result < 0) throw broken(nghttp2_strerror(static_cast<int>(result)));
}

std::string_view text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view from) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(from.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string percent_decode(std::string_view encoded) {
  std::string decoded;
  for (size_t i = 0; i < encoded.size(); ++i) {
    auto byte = static_cast<uint8_t>(encoded[i]);
    if (byte == '%' && i + 2 < encoded.size()) {
      std::from_chars(&encoded[i + 1], &encoded[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

struct Stream::Callbacks {
  static Stream& self(void* user) { return *static_cast<Stream*>(user); }

  static ssize_t provide(nghttp2_session*, int32_t, uint8_t* into, size_t room, uint32_t* flags,
                         nghttp2_data_source*, void* user) {
    Stream& stream = self(user);
    const size_t size =
        stream.message_out_.copy(reinterpret_cast<char*>(into), room, stream.message_taken_);
    stream.message_taken_ += size;
    if (stream.is_last_ && stream.message_taken_ == stream.message_out_.size()) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
    } else if (size == 0) {
      return NGHTTP2_ERR_DEFERRED;
    }
    return static_cast<ssize_t>(size);
  }

  static int on_data(nghttp2_session*, uint8_t, int32_t, const uint8_t* data, size_t size,
                     void* user) {
    self(user).messages_in_.append(text(data, size));
    return 0;
  }

  static int on_header(nghttp2_session*, const nghttp2_frame*, const uint8_t* name,
                       size_t name_size, const uint8_t* value, size_t value_size, uint8_t,
                       void* user) {
    const std::string_view content = text(value, value_size);
    if (text(name, name_size) == "grpc-status") {
      int status = static_cast<int>(Code::kInternal);
      std::from_chars(content.begin(), content.end(), status);
      self(user).status_ = status;
    } else if (text(name, name_size) == "grpc-message") {
      self(user).status_message_ = percent_decode(content);
    }
    return 0;
  }

  static int on_frame(nghttp2_session*, const nghttp2_frame* frame, void* user) {
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) {
      self(user).closed_ = true;
    }
    return 0;
  }

  static int on_close(nghttp2_session*, int32_t, uint32_t, void* user) {
    self(user).closed_ = true;
    return 0;
  }
};

Stream::Stream(std::string address, std::string_view method)
    : address_(std::move(address)), method_(method), session_(nullptr, nghttp2_session_del) {}

Stream::~Stream() = default;

void Stream::open_session() {
  nghttp2_session_callbacks* callbacks = nullptr;
  check(nghttp2_session_callbacks_new(&callbacks));
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::on_data);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::on_header);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::on_frame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::on_close);
  nghttp2_session* session = nullptr;
  const int created = nghttp2_session_client_new(&session, callbacks, this);
  nghttp2_session_callbacks_del(callbacks);
  check(created);
  session_.reset(session);

  const std::array<nghttp2_settings_entry, 3> settings{
      {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
       {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
       {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMaxFrameBytes}}};
  check(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings.data(), settings.size()));
  check(nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, kWindowBytes));

  const std::string path = fmt::format("/varve.v1.Sidecar/{}", method_);
  const bool is_tls = connection_->is_tls();
  std::vector headers{header(":method", "POST"),
                      header(":scheme", is_tls ? "https" : "http"),
                      header(":path", path),
                      header(":authority", is_tls ? std::string_view(address_) : "localhost"),
                      header("content-type", "application/grpc"),
                      header("te", "trailers")};
  const std::string token = read_token();
  const std::string authorization = "Bearer " + token;
  if (!token.empty()) headers.push_back(header("authorization", authorization));
  const nghttp2_data_provider provider{.read_callback = Callbacks::provide};
  id_ =
      nghttp2_submit_request(session, nullptr, headers.data(), headers.size(), &provider, nullptr);
  check(id_);
}

void Stream::send(const Message& message, WaitPolicy& policy, bool last) {
  if (!connection_) {
    address_ = chosen_member(address_);
    connection_ = std::make_unique<Connection>(address_, policy);
    open_session();
  }
  message_out_.assign(1, '\0');
  append(message_out_, htonl(message.ByteSizeLong()));
  message.AppendToString(&message_out_);
  message_taken_ = 0;
  is_last_ = last;
  nghttp2_session_resume_data(session_.get(), id_);  // Fails, harmlessly, if it was not deferred.

  while (message_taken_ < message_out_.size() || !frames_out_.empty()) {
    if (closed_) {
      throw_if_failed();
      throw broken("the sidecar ended the call");
    }
    if (!write_some()) wait(policy);
  }
}

bool Stream::receive(Message& message, WaitPolicy& policy) {
  while (!take_message(message)) {
    if (closed_) {
      throw_if_failed();
      return false;
    }
    if (!write_some()) wait(policy);
  }
  return true;
}

bool Stream::write_some() {
  while (frames_out_.size() < kWriteBytes) {
    const uint8_t* data = nullptr;
    const ssize_t size = nghttp2_session_mem_send(session_.get(), &data);
    check(size);
    if (size == 0) break;
    frames_out_.append(text(data, size));
  }
  if (frames_out_.empty()) return false;
  const size_t sent = connection_->send(std::string_view(frames_out_).substr(frames_written_));
  if (sent == 0) return false;
  frames_written_ += sent;
  if (frames_written_ == frames_out_.size()) {
    frames_out_.clear();
    frames_written_ = 0;
  }
  return true;
}

void Stream::read_some() {
  static std::array<char, 128 << 10> buffer;
  const size_t got = connection_->receive(buffer);
  check(nghttp2_session_mem_recv(session_.get(), reinterpret_cast<uint8_t*>(buffer.data()), got));
}

void Stream::wait(WaitPolicy& policy) {
  if (connection_->has_buffered()) return read_some();
  const int events =
      policy.wait_for(connection_->fd(), frames_out_.empty() ? POLLIN : POLLIN | POLLOUT);
  if ((events & ~POLLOUT) != 0) read_some();
}

bool Stream::take_message(Message& message) {
  if (messages_in_.size() < kPrefixBytes) return false;
  const uint32_t size = ntohl(read_at<uint32_t>(messages_in_, 1, "a gRPC message"));
  if (messages_in_[0] != 0 || size > kMaxMessageBytes) {
    throw Error(Code::kInternal, "the sidecar sent a compressed or oversized message");
  }
  if (messages_in_.size() < kPrefixBytes + size) return false;
  if (!message.ParseFromArray(messages_in_.data() + kPrefixBytes, static_cast<int>(size))) {
    throw Error(Code::kInternal, "the sidecar sent a malformed message");
  }
  messages_in_.erase(0, kPrefixBytes + size);
  return true;
}

void Stream::throw_if_failed() const {
  // We never cancel a call, so the sidecar is stopping, or the next will say what is wrong.
  if (!status_ || *status_ == static_cast<int>(Code::kCancelled)) {
    throw broken("the sidecar dropped the call");
  }
  if (*status_ != 0) throw Error::from_wire(*status_, status_message_);
}

}  // namespace varve::client
