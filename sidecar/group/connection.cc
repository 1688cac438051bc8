#include "sidecar/group/connection.h"

#include <absl/cleanup/cleanup.h>
#include <openssl/ssl.h>

#include "common/bytes.h"
#include "sidecar/group/coordinator.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

constexpr uint32_t kMostRequestBytes = 4 << 20;
constexpr uint32_t kMostReplyBytes = INT32_MAX;
constexpr size_t kMostStrangers = 64;
constexpr std::chrono::seconds kHandshakeTime{10};
// TCP's keepalive finds a member that has gone.
constexpr std::chrono::years kForEver{100};

io::TlsContext context_of(const Identity& self) {
  io::TlsContext context = io::load_tls_files(self.certificate, self.key);
  // TLS proves that the other side has the key, and we compare the certificate with etcd's.
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, [](int, X509_STORE_CTX*) { return 1; });
  SSL_CTX_set_read_ahead(context.get(), 1);
  return context;
}

Reply reply_after(absl::FunctionRef<Reply()> work) {
  const auto failure = [](const Error& error) {
    Reply reply;
    reply.set_error_code(static_cast<int>(error.code()));
    reply.set_error(error.to_wire());
    return reply;
  };
  try {
    return work();
  } catch (const Error& error) {
    return failure(error);
  } catch (const std::exception& error) {
    return failure(Error(Code::kInternal, "{}", error.what()));
  }
}

Reply or_throw(Reply reply) {
  if (reply.error_code() != 0) throw Error::from_wire(reply.error_code(), reply.error());
  return reply;
}

}  // namespace

void MessageStream::send(const google::protobuf::MessageLite& message) {
  ensure(unsent_.empty(), "each message is answered before the next");
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  unsent_ = bytes_of(size);
  message.AppendToString(&unsent_);
  sent_bytes_ = 0;
  push();
}

void MessageStream::push() {
  while (sent_bytes_ < unsent_.size()) {
    const size_t sent = try_write(std::string_view(unsent_).substr(sent_bytes_));
    if (sent == 0) return;
    sent_bytes_ += sent;
  }
  unsent_.clear();
}

void MessageStream::receive(google::protobuf::MessageLite& message, uint32_t most_bytes) {
  for (; !unsent_.empty(); push()) wait();
  const auto size = read_at<uint32_t>(read(sizeof(uint32_t)), 0, "a member's message");
  if (size > most_bytes || !message.ParseFromString(read(size)))
    throw Error(Code::kInvalid, "a member's message is malformed");
}

Reply Connection::call(const Request& request, Clock::duration timeout,
                       const Cancelled& cancelled) {
  stream_.allow(timeout, cancelled);
  if (!stream_.has_tls()) open();
  send(request);
  return next_reply();
}

void Connection::open() {
  const io::TlsContext context = context_of(self_);
  or_lost([&] {
    stream_.connect(member_.address());
    stream_.write(kPreface);
    stream_.connect_tls(member_.certificate(), context);
  });
  next_reply();  // It says whether it knows us.
}

void Connection::send(const Request& request) {
  if (request.ByteSizeLong() > kMostRequestBytes) {
    throw Error(Code::kExhausted, "a request to member {} is longer than {} bytes",
                name_in(member_.id()), kMostRequestBytes);
  }
  or_lost([&] { stream_.send(request); });
}

Reply Connection::receive(Clock::duration timeout, const Cancelled& cancelled) {
  stream_.allow(timeout, cancelled);
  return next_reply();
}

Reply Connection::next_reply() {
  Reply reply;
  or_lost([&] { stream_.receive(reply, kMostReplyBytes); });
  return or_throw(std::move(reply));
}

void Connection::or_lost(absl::FunctionRef<void()> work) const {
  try {
    work();
  } catch (const Error& error) {
    const bool is_silent = error.code() == Code::kCancelled || error.code() == Code::kTimedOut;
    throw not_answering(member_, is_silent ? "" : error.what());
  }
}

MemberServer::MemberServer(Identity self, Trusts trusts, Answer answer)
    : self_(std::move(self)),
      trusts_(std::move(trusts)),
      answer_(std::move(answer)),
      server_("varve member", UniqueFd(), nullptr, kMostStrangers,
              [this](io::TcpServer::Connection connection) { serve(std::move(connection)); }) {}

void MemberServer::admit(UniqueFd socket) { server_.admit({.socket = std::move(socket)}); }

void MemberServer::serve(io::TcpServer::Connection connection) const {
  using Stage = io::TcpServer::Stage;
  io::name_thread("varve member");
  MessageStream stream(std::move(connection.socket));
  const absl::Cleanup release = [&] { connection.on_stage(Stage::kReleased); };
  try {
    stream.allow(kHandshakeTime);
    if (stream.read(kPreface.size()) != kPreface) return;
    connection.on_stage(Stage::kLoggingIn);
    stream.accept_tls(context_of(self_));
    if (!trusts_(stream.peer_certificate()))
      return stream.send(reply_after([]() -> Reply { throw not_a_member(); }));
    connection.on_stage(Stage::kKnown);
    stream.allow(kForEver);
    stream.send(Reply());
    for (Request request;;) {
      stream.receive(request, kMostRequestBytes);
      stream.send(reply_after([&] { return answer_(request); }));
    }
  } catch (const std::exception&) {
    // It has gone, and connects again if it wants more.
  }
}

Error not_a_member() {
  // It may have joined a moment ago, so it is told to try again.
  return {Code::kUnavailable, "this sidecar knows no member with the caller's certificate"};
}

Error not_answering(const MemberRecord& member, std::string_view reason) {
  return Error(Code::kUnavailable, "member {} does not answer at {}{}{}", name_in(member.id()),
               member.address(), reason.empty() ? "" : ": ", reason)
      .with_hint("\"varve group status\" shows the members.");
}

}  // namespace varve::group
