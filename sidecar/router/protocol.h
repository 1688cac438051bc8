// The messages with which a PostgreSQL connection begins.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace varve::router {

inline constexpr size_t kLongestPacket = 10000;  // As in Postgres.

std::string big_endian(uint32_t number);
uint32_t read_big_endian(std::string_view bytes);

// The first packet, or the one after an answer about encryption.
struct Opening {
  enum class Kind { kStartup, kCancel, kTlsRequest, kGssRequest };

  Kind kind = Kind::kStartup;
  uint32_t backend_pid = 0;  // Of a cancel request.
  std::map<std::string, std::string> parameters;
  // It wants more than protocol 3.0, which is all that every server speaks.
  bool wants_more = false;
  std::vector<std::string> protocol_options;

  // The size of the rest of the packet, from its first four bytes. Both throw at bad input.
  static size_t body_size(std::string_view length);
  static Opening parse(std::string_view body);
  // As protocol 3.0, with its length.
  std::string startup_packet() const;
  std::string negotiation() const;
};

struct Message {
  char type = 0;
  std::string body;

  std::string bytes() const;
  static Message authentication(uint32_t code, std::string_view data);
  static Message fatal(std::string_view sqlstate, std::string_view text,
                       std::string_view hint = "");
  // Of an error. Empty if it has none.
  std::string field(char code) const;
};

}  // namespace varve::router
