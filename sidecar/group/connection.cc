#include "sidecar/group/connection.h"

#include <absl/cleanup/cleanup.h>
#include <openssl/ssl.h>

#include "common/bytes.h"
#include "sidecar/group/coordinator.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

constexpr uint32_t kMostRequestBytes = 4 << 20;
constexpr uint32_t kMostReplyBytes = INT32_MAX;
// After a restart, each of a member's tenants connects at once.
constexpr size_t kMostStrangers = 1024;
// While a disk hangs, callers give up and call again, and each call keeps a thread.
constexpr size_t kMostAnswering = 4096;
constexpr std::chrono::seconds kHandshakeTime{10};
// TCP's keepalive finds a member that has gone.
constexpr std::chrono::years kForEver{100};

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

}  // namespace

Identity::Identity(fs::path certificate, fs::path key)
    : certificate_(std::move(certificate)), key_(std::move(key)) {
  context();
}

io::TlsContext Identity::context() {
  const std::lock_guard lock(mutex_);
  try {
    std::string contents = read_file(certificate_).value_or("") + read_file(key_).value_or("");
    if (context_ && contents == contents_) return context_;
    contents_ = std::move(contents);
    context_ = io::load_tls_files(certificate_, key_);
    // TLS proves that the other side has the key, and we compare the certificate with etcd's.
    SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, [](int, X509_STORE_CTX*) { return 1; });
    SSL_CTX_set_read_ahead(context_.get(), 1);
  } catch (const Error& error) {
    if (!context_) throw;
    log::warn("{}, so members are still shown the former certificate", error.what());
  }
  return context_;
}

std::string Identity::certificate() {
  return io::pem_of(SSL_CTX_get0_certificate(context().get()));
}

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
  or_lost([&] {
    stream_.connect(member_.address());
    stream_.write(kPreface);
    stream_.connect_tls(member_.certificate(), self_);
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
  if (reply.error_code() == 0) return reply;
  throw error_from(member_, Error::from_wire(reply.error_code(), reply.error()));
}

void Connection::or_lost(absl::FunctionRef<void()> work) const {
  try {
    work();
  } catch (const Error& error) {
    const bool is_silent = error.code() == Code::kCancelled || error.code() == Code::kTimedOut;
    throw error_from(member_,
                     Error(is_silent ? Code::kCancelled : Code::kUnavailable, "{}", error.what()));
  }
}

MemberServer::MemberServer(std::shared_ptr<Identity> self, Trusts trusts, Answer answer)
    : self_(std::move(self)),
      trusts_(std::move(trusts)),
      answer_(std::move(answer)),
      server_("varve member", UniqueFd(), nullptr, kMostStrangers,
              [this](io::TcpServer::Connection connection) { serve(std::move(connection)); }) {}

void MemberServer::admit(UniqueFd socket) { server_.admit({.socket = std::move(socket)}); }

void MemberServer::serve(io::TcpServer::Connection connection) {
  using Stage = io::TcpServer::Stage;
  io::name_thread("varve member");
  MessageStream stream(std::move(connection.socket));
  const absl::Cleanup release = [&] { connection.on_stage(Stage::kReleased); };
  try {
    stream.allow(kHandshakeTime);
    if (stream.read(kPreface.size()) != kPreface) return;
    connection.on_stage(Stage::kLoggingIn);
    stream.accept_tls(self_->context());
    const std::string certificate = stream.peer_certificate();
    if (trusts_(certificate)) {
      connection.on_stage(Stage::kKnown);
      stream.allow(kForEver);
      stream.send(Reply());
      for (Request request; stream.receive(request, kMostRequestBytes), trusts_(certificate);)
        stream.send(reply_after([&] { return answer(request); }));
    }
    stream.send(reply_after([]() -> Reply { throw not_a_member(); }));
  } catch (const std::exception&) {
    // It has gone, and connects again if it wants more.
  }
}

Reply MemberServer::answer(const Request& request) {
  const absl::Cleanup done = [this] { --answering_; };
  if (++answering_ <= kMostAnswering) return answer_(request);
  throw Error(Code::kUnavailable, "it has yet to answer {} requests", kMostAnswering);
}

Error not_a_member() {
  // It may have joined a moment ago, so it is told to try again.
  return {Code::kUnavailable, "this sidecar knows no member with the caller's certificate"};
}

Error error_from(const MemberRecord& member, Error error) {
  const bool has_reason = error.code() == Code::kUnavailable && error.hint().empty();
  if (error.code() != Code::kCancelled && !has_reason) return error;
  return Error(Code::kUnavailable, "member {} does not answer at {}{}{}", name_in(member.id()),
               member.address(), has_reason ? ": " : "", has_reason ? error.what() : "")
      .with_hint("\"varve group status\" shows the members.");
}

}  // namespace varve::group
