#include <set>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

using Layers = std::vector<v1::LayerInfo>;

constexpr double kLeft = 110;
constexpr double kTop = 60;
constexpr double kWidth = 860;
constexpr double kHeight = 500;

const char* colour_of(std::string_view kind) {
  if (kind == "image") return "#d95f02";
  return kind == "delta" ? "#1b9e77" : "#7570b3";
}

// Keys are too sparse to draw to scale, so each that bounds a layer gets an equal step.
std::string draw(const BranchRef& ref, const Layers& layers) {
  std::set<std::string> bounds;
  uint64_t oldest = layers.empty() ? 0 : UINT64_MAX;
  uint64_t newest = 0;
  for (const auto& layer : layers) {
    bounds.insert({layer.first_key(), layer.last_key()});
    oldest = std::min(oldest, layer.first_lsn());
    newest = std::max(newest, layer.last_lsn());
  }
  const std::vector keys(bounds.begin(), bounds.end());
  const double step = kWidth / std::max(static_cast<double>(keys.size()), 1.0);
  const auto x = [&](const std::string& key) {
    return kLeft + step * static_cast<double>(std::ranges::lower_bound(keys, key) - keys.begin());
  };
  const auto y = [&](uint64_t lsn) {
    return kTop + kHeight * static_cast<double>(newest - lsn) /
                      std::max(static_cast<double>(newest - oldest), 1.0);
  };

  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='1000' height='610' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n"
      "<text x='{0}' y='30' font-size='17'>{1}: {2} layers</text>\n"
      "<text x='{0}' y='595'>pages, in key order (not to scale)</text>\n",
      kLeft, ref.text(), layers.size());
  for (double at = 700; const char* kind : {"flushed", "delta", "image"}) {
    svg += fmt::format("<text x='{}' y='30' fill='{}' font-weight='bold'>{}</text>\n", at += 70,
                       colour_of(kind), kind);
  }
  for (uint64_t tick = 0; tick <= 4; ++tick) {
    const uint64_t lsn = oldest + (newest - oldest) * tick / 4;
    svg += fmt::format("<text x='{}' y='{:.1f}' text-anchor='end'>{}</text>\n", kLeft - 10,
                       y(lsn) + 4, Lsn{lsn});
  }
  for (const bool images : {false, true}) {
    for (const auto& layer : layers) {
      if ((layer.kind() == "image") != images) continue;
      svg += fmt::format(
          "<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}' stroke='white' "
          "stroke-width='0.5'>"
          "<title>{}: {} keys, {}</title></rect>\n",
          x(layer.first_key()), y(layer.last_lsn()) - (images ? 2 : 0),
          x(layer.last_key()) + step - x(layer.first_key()),
          images ? 4 : std::max(y(layer.first_lsn()) - y(layer.last_lsn()), 1.0),
          colour_of(layer.kind()), layer.name(), layer.keys(), pretty_size(layer.bytes()));
    }
  }
  return svg + "</svg>\n";
}

}  // namespace

void show_layers(const BranchRef& ref, const std::string& svg_file, bool json) {
  Layers layers;
  Client().read(&Client::Stub::ListLayers, request_for<v1::ListLayersRequest>(ref),
                [&](const v1::LayerInfo& layer) { layers.push_back(layer); });
  if (!svg_file.empty()) write_file(svg_file, draw(ref, layers));

  Json list = Json::array();
  std::vector<std::vector<std::string>> rows{
      {"KIND", "FROM LSN", "TO LSN", "KEYS", "SIZE", "FIRST KEY", "LAST KEY"}};
  for (const auto& layer : layers) {
    list.push_back({{"name", layer.name()},
                    {"kind", layer.kind()},
                    {"first_lsn", lsn_text(layer.first_lsn())},
                    {"last_lsn", lsn_text(layer.last_lsn())},
                    {"keys", layer.keys()},
                    {"bytes", layer.bytes()},
                    {"first_key", layer.first_key()},
                    {"last_key", layer.last_key()}});
    rows.push_back({layer.kind(), lsn_text(layer.first_lsn()), lsn_text(layer.last_lsn()),
                    std::to_string(layer.keys()), pretty_size(layer.bytes()), layer.first_key(),
                    layer.last_key()});
  }
  if (json) return fmt::print("{}\n", dump(list));
  if (svg_file.empty()) print_table(rows);
}

}  // namespace varve::cli
