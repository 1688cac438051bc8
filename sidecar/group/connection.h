// How members talk: messages over TLS, each after its size. Either side shows its certificate, and
// accepts only the one that etcd has for the other. A commit waits for this, so it is not gRPC,
// whose threads would double that wait.
#pragma once

#include <absl/functional/function_ref.h>

#include "sidecar/group/group.pb.h"
#include "sidecar/group/timing.h"
#include "sidecar/io/tcp_server.h"
#include "sidecar/io/tcp_stream.h"

namespace varve::group {

// This member's certificate and key. Thread-safe.
class Identity {
 public:
  Identity(fs::path certificate, fs::path key);

  // From the files as they are now, or as they last were when they went together.
  io::TlsContext context();
  // That one's, in PEM.
  std::string certificate();

 private:
  fs::path certificate_;
  fs::path key_;
  std::mutex mutex_;
  std::string contents_;
  io::TlsContext context_;
};

// Comes before TLS, and tells a member from a client of gRPC on the same port.
inline constexpr std::string_view kPreface = "VARVE-1\n";

class MessageStream : public io::TcpStream {
 public:
  using TcpStream::TcpStream;

  // It does not wait. What the socket has no room for is sent by the next receive().
  void send(const google::protobuf::MessageLite& message);
  void receive(google::protobuf::MessageLite& message, uint32_t most_bytes);

 private:
  void push();

  std::string unsent_;
  size_t sent_bytes_ = 0;
};

// To another member. For one thread at a time. After it has thrown, it is of no more use.
class Connection {
 public:
  Connection(MemberRecord member, io::TlsContext self)
      : member_(std::move(member)), self_(std::move(self)) {}

  // The first connects.
  Reply call(const Request& request, Clock::duration timeout, const Cancelled& cancelled);

  // The halves of a later call. The first does not wait.
  void send(const Request& request);
  Reply receive(Clock::duration timeout, const Cancelled& cancelled);

 private:
  void open();
  Reply next_reply();
  void or_lost(absl::FunctionRef<void()> work) const;

  MemberRecord member_;
  io::TlsContext self_;
  MessageStream stream_{UniqueFd()};
};

// Answers the members that connect, each on a thread of its own.
class MemberServer {
 public:
  using Trusts = std::function<bool(std::string_view certificate)>;
  using Answer = std::function<Reply(const Request&)>;

  MemberServer(std::shared_ptr<Identity> self, Trusts trusts, Answer answer);

  // A socket whose first byte is the preface's.
  void admit(UniqueFd socket);

 private:
  void serve(io::TcpServer::Connection connection);
  Reply answer(const Request& request);

  std::shared_ptr<Identity> self_;
  Trusts trusts_;
  Answer answer_;
  std::atomic<size_t> answering_ = 0;
  io::TcpServer server_;
};

Error not_a_member();
// What a failed call to a member stands for.
Error error_from(const MemberRecord& member, Error error);

}  // namespace varve::group
