#include "sidecar/api/grpc/listeners.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/server_posix.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <climits>

#include "common/address.h"
#include "common/home.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/network.h"
#include "sidecar/io/threads.h"

namespace varve::api {
namespace {

constexpr int kMaxStreams = 10000;
constexpr int kMaxMessageBytes = 4 << 20;
constexpr int kStreamWindowBytes = 4 << 20;
constexpr int kStreamsPerConnection = 128;
constexpr int kHandshakeSeconds = 10;
constexpr size_t kGuestBufferBytes = 1 << 30;

std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, grpc::Service& service,
                                           size_t buffer_bytes = 0) {
  grpc::ResourceQuota quota;
  if (buffer_bytes != 0) quota.Resize(buffer_bytes);
  quota.SetMaxThreads(kMaxStreams);
  builder.RegisterService(&service);
  builder.SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // An idle backend answers no pings. So leave keepalives to TCP, and use a fixed window rather
  // than probe for one.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kStreamWindowBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
  auto server = builder.BuildAndStart();
  if (!server) throw Error(Code::kInternal, "could not start gRPC's server");
  return server;
}

// Reflection would give a thread to one who has no token.
class NoReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins,
                  [](const auto& each) { return each->name() == "proto_server_reflection"; });
  }
};

std::unique_ptr<grpc::Server> start_guest_server(grpc::ServerBuilder& builder,
                                                 grpc::Service& service) {
  builder.SetOption(std::make_unique<NoReflection>());
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  return start_server(builder, service, kGuestBufferBytes);
}

// The lowest free descriptor is always the one given out, so this keeps a quarter for ourselves.
void admit_guest(int socket) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  if (static_cast<rlim_t>(socket) < files.rlim_cur / 4 * 3) return;
  ::close(socket);
  throw Error(Code::kExhausted, "a guest's connection was refused: {} files are open", socket);
}

// Who can reach it is up to the directory's permissions.
UniqueFd listen_on_path(const fs::path& path) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address = unix_address(path);
  ::unlink(path.c_str());
  if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(path.c_str(), 0666) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    throw Error::system("could not listen on \"{}\"", path.native());
  }
  return socket;
}

// It reads the files again whenever they have changed.
std::shared_ptr<grpc::ServerCredentials> tls_credentials(const fs::path& certificate,
                                                         const fs::path& key, bool has_members) {
  io::load_tls_files(certificate, key);  // gRPC would find a fault only when a client came.
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(key, certificate, 1));
  options.watch_identity_key_cert_pairs();
  // TLS proves that the caller has the key, and the service compares the certificate with etcd's.
  if (has_members)
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY);
  return grpc::experimental::TlsServerCredentials(options);
}

int accept_from(const UniqueFd& listener) {
  const int socket = ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
    throw Error::system("could not take a connection");
  return socket;
}

bool is_members(int socket) {
  char first = 0;
  return ::recv(socket, &first, 1, MSG_PEEK) == 1 && first == group::kPreface.front();
}

}  // namespace

Listeners::Listeners(control::Parts& parts, Loops& loops, const Tcp& tcp)
    : stopping_(parts.stopping),
      socket_path_(parts.home / kSocketName),
      channels_(loops),
      dialer_(tcp.certificate, tcp.key),
      owner_service_(make_service(parts, channels_, dialer_, Audience::kOwner)),
      guest_service_(make_service(parts, channels_, dialer_, Audience::kGuests)),
      servers_service_(make_service(parts, channels_, dialer_, Audience::kServers)) {
  grpc_init();  // Never undone: shutting gRPC down waits for clients that are not reading.
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  if (!tcp.address.empty()) open_tcp(tcp, parts.group);
  grpc::ServerBuilder builder;
  owner_server_ = start_server(builder, *owner_service_);
  // Only a store that can have such servers at all has room for this path.
  if (compute::servers_socket().native().size() < sizeof(sockaddr_un::sun_path))
    for_servers_ = listen_on_path(compute::servers_socket());
  unix_ = listen_on_path(socket_path_);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Listeners::open_tcp(const Tcp& tcp, group::Group* group) {
  const auto credentials = tls_credentials(tcp.certificate, tcp.key, group != nullptr);
  tcp_ = io::listen_on_port(tcp.address);
  // So that the first byte is there when we accept.
  ::setsockopt(tcp_.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &kHandshakeSeconds, sizeof(int));
  // With no group too, so that a member that calls learns what is wrong.
  members_.emplace(
      std::make_shared<group::Identity>(tcp.certificate, tcp.key),
      [group](std::string_view shown) { return group != nullptr && group->trusts(shown); },
      std::bind_front(&group::Group::answer, group));
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeSeconds * 1000);
  tls_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  guest_server_ = start_guest_server(builder, *guest_service_);
}

void Listeners::stop() {
  thread_ = {};
  if (std::exchange(unix_, {})) ::unlink(socket_path_.c_str());
  stopping_.request_stop();
}

// Streams never end by themselves. Computes will send again whatever was not acknowledged.
Listeners::~Listeners() {
  stop();
  members_.reset();
  for (const auto* server : {&guest_server_, &servers_server_, &owner_server_}) {
    if (*server) (*server)->Shutdown(std::chrono::system_clock::now());
  }
}

void Listeners::run(const std::stop_token& stop) {
  io::name_thread("varve accept");
  const std::stop_callback wake(stop, [this] { ::shutdown(unix_.get(), SHUT_RDWR); });
  while (!stop.stop_requested()) {
    std::array<pollfd, 3> sockets{
        {{unix_.get(), POLLIN}, {tcp_.get(), POLLIN}, {for_servers_.get(), POLLIN}}};
    ::poll(sockets.data(), sockets.size(), -1);
    try {
      if (sockets[0].revents != 0) accept_local();
      if (sockets[1].revents != 0) accept_remote();
      if (sockets[2].revents != 0) accept_server();
    } catch (const std::exception& error) {
      log::error("{}", error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

void Listeners::accept_local() {
  const int socket = accept_from(unix_);
  if (socket < 0) return;
  if (const uid_t user = peer_of(socket).uid; user == ::geteuid() || user == 0)
    return grpc::AddInsecureChannelFromFd(owner_server_.get(), socket);
  admit_guest(socket);
  if (grpc::ServerBuilder builder; !guest_server_)
    guest_server_ = start_guest_server(builder, *guest_service_);
  grpc::AddInsecureChannelFromFd(guest_server_.get(), socket);
}

void Listeners::accept_server() {
  const int socket = accept_from(for_servers_);
  if (socket < 0) return;
  admit_guest(socket);
  if (grpc::ServerBuilder builder; !servers_server_)
    servers_server_ = start_guest_server(builder, *servers_service_);
  grpc::AddInsecureChannelFromFd(servers_server_.get(), socket);
}

void Listeners::accept_remote() {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.listener_fd = tcp_.get();
  connection.fd = accept_from(tcp_);
  if (connection.fd < 0) return;
  admit_guest(connection.fd);
  tune_tcp(connection.fd);
  if (is_members(connection.fd)) return members_->admit(UniqueFd(connection.fd));
  tls_->HandleNewConnection(&connection);
}

}  // namespace varve::api
