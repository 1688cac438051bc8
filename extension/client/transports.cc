#include "extension/client/transports.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <bitset>
#include <deque>

#include "common/address.h"
#include "common/bytes.h"
#include "common/extent.h"
#include "common/page_value.h"
#include "extension/client/listeners.h"
#include "extension/client/members.h"
#include "extension/client/stream.h"
#include "proto/convert.h"

namespace varve::client {
namespace {

// Small enough that the first pages can be used while the rest are being read.
constexpr size_t kRequestPages = 32;

// Of a send or a receive of at least one byte.
size_t bytes_moved(ssize_t result) {
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (result <= 0) throw Error(Code::kUnavailable, "the channel was closed");
  return result;
}

struct ChannelEnd {
  UniqueFd socket;

  // These return 0 if they would have to wait.
  size_t send(std::string_view bytes) const {
    return bytes_moved(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }
  size_t receive(std::span<char> into) const {
    return bytes_moved(::recv(socket.get(), into.data(), into.size(), 0));
  }

  void receive_exactly(std::span<char> into, WaitPolicy& policy) const {
    while (!into.empty()) {
      policy.wait_for(socket.get(), POLLIN);
      into = into.subspan(receive(into));
    }
  }
};

// Returns when the sidecar's first byte can be read.
std::optional<ChannelEnd> open_channel(const fs::path& sidecar, v1::OpenChannelRequest request,
                                       WaitPolicy& policy) {
  const std::string member = chosen_member(sidecar);
  if (HostAndPort::parse(member)) return std::nullopt;
  const std::string owner = member + request.SerializeAsString();
  KnownListener* const known = known_listeners == nullptr ? nullptr
                               : request.wal()            ? &known_listeners->for_wal
                                                          : &known_listeners->for_pages;
  if (UniqueFd socket = known != nullptr ? known->connect(owner) : UniqueFd())
    return ChannelEnd{std::move(socket)};

  Stream call(sidecar, "OpenChannel");
  request.set_version(channel::kVersion);
  call.send(request, policy);
  v1::OpenChannelResponse offer;
  if (!call.receive(offer, policy)) return std::nullopt;

  UniqueFd socket = channel::connect_to(offer.name());
  const std::string& secret = offer.secret();
  if (!socket || ::send(socket.get(), secret.data(), secret.size(), MSG_NOSIGNAL) < 0)
    return std::nullopt;
  call.send(v1::OpenChannelRequest(), policy);
  while (policy.wait_for(socket.get(), POLLIN) == 0) {
  }
  if (known != nullptr && !offer.proof().empty())
    known->remember(owner, offer.name(), secret, offer.proof());
  return ChannelEnd{std::move(socket)};
}

class PageChannel final : public Link {
 public:
  PageChannel(ChannelEnd opened, const UniqueFd& memory)
      : opened_(std::move(opened)), frames_(memory, channel::kFrames) {}

  void ask(std::span<const channel::Ask> asks, WaitPolicy&) override {
    for (const channel::Ask& each : asks) append(unsent_, each);
    send_some();
  }

  void collect(std::vector<channel::Answer>& answers, WaitPolicy& policy) override {
    send_some();
    policy.wait_for(opened_.socket.get(), unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
    std::array<char, channel::kFrames * sizeof(channel::Answer)> bytes;
    received_.append(bytes.data(), opened_.receive(bytes));
    ByteReader reader(received_, "an answer");
    while (reader.rest().size() >= sizeof(channel::Answer)) {
      answers.push_back(reader.read<channel::Answer>());
    }
    received_.erase(0, received_.size() - reader.rest().size());
  }

  const char* page(uint32_t frame) override { return frames_[frame]; }

 private:
  void send_some() {
    if (!unsent_.empty()) unsent_.erase(0, opened_.send(unsent_));
  }

  ChannelEnd opened_;
  channel::Frames frames_;
  std::string unsent_;
  std::string received_;
};

class PageStream final : public Link {
 public:
  PageStream(const fs::path& sidecar, const v1::Branch& branch, bool exact)
      : stream_(sidecar, "GetPage") {
    *request_.mutable_branch() = branch;
    request_.set_or_later(!exact);
    request_.set_zeros_past_end(true);
    request_.set_layer_version(kLayerVersion);
  }

  void ask(std::span<const channel::Ask> asks, WaitPolicy& policy) override {
    for (const channel::Ask& each : asks) {
      request_.set_ahead(each.is_ahead != 0 && (request_.pages().empty() || request_.ahead()));
      proto::set_page(*request_.add_pages(), each.key);
      request_.set_lsn(std::max(request_.lsn(), each.least.value));
      asked_.push_back(each.frame);
      if (request_.pages_size() < std::ptrdiff_t{kRequestPages} && &each != &asks.back()) continue;
      stream_.send(request_, policy);
      request_.clear_branch();
      request_.clear_pages();
    }
  }

  void collect(std::vector<channel::Answer>& answers, WaitPolicy& policy) override {
    stream_.expect(response_, policy);
    for (int i = 0; i < response_.pages_size(); ++i) {
      const bool is_stored = i < response_.are_stored_size() && response_.are_stored(i);
      std::string& page = *response_.mutable_pages(i);
      ensure(!asked_.empty() &&
                 (is_stored ? page.size() > sizeof(ExtentName) : page.size() == kPageSize),
             "the sidecar sends the pages asked for");
      pages_[asked_.front()].swap(page);
      are_stored_[asked_.front()] = is_stored;
      answers.push_back({asked_.front(), 1});
      asked_.pop_front();
    }
  }

  const char* page(uint32_t frame) override {
    const std::string_view bytes = pages_[frame];
    if (!are_stored_[frame]) return bytes.data();
    const bool is_whole = restore_stored_image(read_at<ExtentName>(bytes, 0, "a page"),
                                               bytes.substr(sizeof(ExtentName)), restored_.data());
    return is_whole ? restored_.data() : nullptr;
  }

 private:
  Stream stream_;
  v1::GetPageRequest request_;
  v1::GetPageResponse response_;
  std::deque<uint32_t> asked_;
  std::vector<std::string> pages_{channel::kFrames};
  std::bitset<channel::kFrames> are_stored_;
  std::array<char, kPageSize> restored_{};
};

class WalChannel final : public WalLink {
 public:
  explicit WalChannel(ChannelEnd opened) : opened_(std::move(opened)) {}

  bool shares_ring() const override { return true; }

  void send(const channel::Append& request, const WalReader&, WaitPolicy& policy) override {
    for (std::string_view rest = bytes_of(request); !rest.empty();) {
      const size_t sent = opened_.send(rest);
      if (sent == 0) policy.wait_for(opened_.socket.get(), POLLOUT);
      rest.remove_prefix(sent);
    }
  }

  channel::Appended receive(WaitPolicy& policy) override {
    channel::Appended answer;
    opened_.receive_exactly({reinterpret_cast<char*>(&answer), sizeof answer}, policy);
    return answer;
  }

 private:
  ChannelEnd opened_;
};

class WalStream final : public WalLink {
 public:
  WalStream(const fs::path& sidecar, const v1::Branch& branch) : stream_(sidecar, "AppendWal") {
    *request_.mutable_branch() = branch;
  }

  bool shares_ring() const override { return false; }

  void send(const channel::Append& request, const WalReader& read, WaitPolicy& policy) override {
    request_.mutable_data()->resize(request.size_bytes);
    read(request.lsn, *request_.mutable_data());
    request_.set_sequence(request.sequence);
    request_.set_lsn(request.lsn.value);
    request_.set_flush(request.flush != 0);
    request_.set_acknowledge(request.acknowledge != 0);
    stream_.send(request_, policy);
    request_.clear_branch();
  }

  channel::Appended receive(WaitPolicy& policy) override {
    v1::AppendWalResponse response;
    stream_.expect(response, policy);
    return {Lsn{response.head_lsn()}, response.resend() ? 1U : 0U};
  }

 private:
  Stream stream_;
  v1::AppendWalRequest request_;
};

}  // namespace

std::unique_ptr<Link> open_page_channel(const fs::path& sidecar, const v1::Branch& branch,
                                        bool exact, WaitPolicy& policy) {
  v1::OpenChannelRequest request;
  *request.mutable_branch() = branch;
  request.set_exact(exact);
  auto opened = open_channel(sidecar, request, policy);
  const UniqueFd memory = opened ? channel::receive_descriptor(opened->socket) : UniqueFd();
  if (!opened || !memory) return nullptr;
  return std::make_unique<PageChannel>(std::move(*opened), memory);
}

std::unique_ptr<Link> open_page_stream(const fs::path& sidecar, const v1::Branch& branch,
                                       bool exact) {
  return std::make_unique<PageStream>(sidecar, branch, exact);
}

std::unique_ptr<WalLink> open_wal_channel(const fs::path& sidecar, const v1::Branch& branch,
                                          const UniqueFd& ring, WaitPolicy& policy) {
  v1::OpenChannelRequest request;
  *request.mutable_branch() = branch;
  request.set_wal(true);
  auto opened = open_channel(sidecar, request, policy);
  if (!opened) return nullptr;
  char greeting = 0;
  opened->receive_exactly({&greeting, 1}, policy);
  if (!channel::send_descriptor(opened->socket, ring)) return nullptr;
  return std::make_unique<WalChannel>(std::move(*opened));
}

std::unique_ptr<WalLink> open_wal_stream(const fs::path& sidecar, const v1::Branch& branch) {
  return std::make_unique<WalStream>(sidecar, branch);
}

}  // namespace varve::client
