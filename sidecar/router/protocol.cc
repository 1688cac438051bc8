#include "sidecar/router/protocol.h"

#include <arpa/inet.h>

#include "common/bytes.h"

namespace varve::router {
namespace {

constexpr uint32_t kProtocol3 = 3 << 16;
constexpr uint32_t kCancelCode = 1234 << 16 | 5678;
constexpr uint32_t kTlsCode = 1234 << 16 | 5679;
constexpr uint32_t kGssCode = 1234 << 16 | 5680;

std::string take_text(std::string_view& bytes) {
  const size_t end = bytes.find('\0');
  if (end == std::string_view::npos) throw Error(Code::kInvalid, "a packet ends within a string");
  return std::string(std::exchange(bytes, bytes.substr(end + 1)).substr(0, end));
}

}  // namespace

std::string big_endian(uint32_t number) { return std::string(bytes_of(htonl(number))); }

uint32_t read_big_endian(std::string_view bytes) {
  return ntohl(read_at<uint32_t>(bytes, 0, "a packet"));
}

size_t Opening::body_size(std::string_view length) {
  const uint32_t size = read_big_endian(length);
  if (size >= 8 && size <= kLongestPacket) return size - 4;
  throw Error(Code::kInvalid,
              "this port is for PostgreSQL's clients, whose first packet has 8 to {} bytes",
              kLongestPacket);
}

Opening Opening::parse(std::string_view body) {
  const uint32_t code = read_big_endian(body);
  body.remove_prefix(4);
  if (code == kCancelCode) return {Kind::kCancel, read_big_endian(body)};
  if (code == kTlsCode) return {Kind::kTlsRequest};
  if (code == kGssCode) return {Kind::kGssRequest};
  if (code >> 16 != kProtocol3 >> 16)
    throw Error(Code::kInvalid, "unsupported frontend protocol {}.{}", code >> 16, code & 0xFFFF);

  Opening opening;
  for (std::string name; !(name = take_text(body)).empty();) {
    std::string value = take_text(body);
    if (name.starts_with("_pq_.")) {
      opening.protocol_options.push_back(name);
    } else {
      opening.parameters[name] = std::move(value);
    }
  }
  if (!body.empty()) throw Error(Code::kInvalid, "a startup packet goes on after its end");
  if (opening.parameters["user"].empty())
    throw Error(Code::kInvalid, "no PostgreSQL user name specified in startup packet");
  opening.wants_more = code != kProtocol3 || !opening.protocol_options.empty();
  return opening;
}

std::string Opening::startup_packet() const {
  std::string body = big_endian(kProtocol3);
  for (const auto& [name, value] : parameters)
    body.append(name).append(1, '\0').append(value).append(1, '\0');
  return big_endian(body.size() + 5) + body + '\0';
}

std::string Opening::negotiation() const {
  Message message{'v', big_endian(kProtocol3) + big_endian(protocol_options.size())};
  for (const std::string& name : protocol_options) message.body += name + '\0';
  return message.bytes();
}

std::string Message::bytes() const { return type + big_endian(body.size() + 4) + body; }

Message Message::authentication(uint32_t code, std::string_view data) {
  return {'R', big_endian(code).append(data)};
}

Message Message::fatal(std::string_view sqlstate, std::string_view text, std::string_view hint) {
  Message message{'E'};
  for (const auto& [code, value] : {std::pair<char, std::string_view>('S', "FATAL"),
                                    {'V', "FATAL"},
                                    {'C', sqlstate},
                                    {'M', text},
                                    {'H', hint}}) {
    if (!value.empty())
      message.body += code + std::string(value.substr(0, value.find('\0'))) + '\0';
  }
  message.body += '\0';
  return message;
}

std::string Message::field(char code) const {
  std::string_view rest = body;
  for (std::string each; !(each = take_text(rest)).empty();) {
    if (each[0] == code) return each.substr(1);
  }
  return "";
}

}  // namespace varve::router
