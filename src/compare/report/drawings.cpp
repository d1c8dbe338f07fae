#include "compare/report/drawings.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/json_lines.h"

namespace octavo {
namespace {

using nlohmann::json;
using Values = std::vector<double>;

constexpr double kWidth = 520;
constexpr double kHeight = 250;
constexpr double kLeft = 52;
constexpr double kRight = kWidth - 18;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 24;

std::string coordinate(double value) { return fmt::format("{:.5g}", std::round(value * 10) / 10); }

std::string label_of(double value) {
  if (std::abs(value) >= 1e9 || std::abs(value) < 1e4) return fmt::format("{:.4g}", value);
  return std::abs(value) >= 1e6 ? fmt::format("{:.4g}M", value / 1e6) : fmt::format("{:.4g}k", value / 1e3);
}

Html text_at(double x, double y, const std::string& text, const char* anchor) {
  return element("text", text, {{"x", coordinate(x)}, {"y", coordinate(y)}, {"text-anchor", anchor}});
}

Values values_in(const json& list) {
  Values values;
  for (const json& value : list) values.push_back(number_of(value));
  return values;
}

/// From values to places.
struct Axis {
  double from;
  double to;
  double low = INFINITY;
  double high = -INFINITY;
  bool logarithmic = false;

  void cover(double value) {
    if (!(std::abs(value) < 1e100)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }

  void widen(double share) {
    if (low > high) low = high = 0;
    logarithmic = share > 0 && low > 0 && high > 30 * low;
    if (logarithmic) return;
    const double spare = high > low ? share * (high - low) : std::max(std::abs(high) / 10, 1e-3);
    low -= spare;
    high += spare;
  }

  double place(double value) const {
    const double share = logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return from + (to - from) * std::clamp(share, 0.0, 1.0);
  }

  /// Round values, at least `least` apart.
  Values ticks(double least) const {
    Values values;
    if (logarithmic) {
      const auto stride = static_cast<int>(std::log10(high / low) / 6) + 1;
      for (auto power = static_cast<int>(std::ceil(std::log10(low))); power <= std::log10(high); power += stride)
        values.push_back(std::pow(10.0, power));
      return values;
    }
    const double rough = std::max((high - low) / 6, least);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const double step = decade * (rough <= decade ? 1 : rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
    for (int index = 0; index < 8; ++index) values.push_back((std::ceil(low / step) + index) * step + 0.0);
    std::erase_if(values, [&](double value) { return !(value <= high); });
    return values;
  }
};

Html grid_of(const Axis& x, const Axis& y) {
  Html grid;
  for (const double tick : y.ticks(0)) {
    grid += element("path", {},
                    {{"class", tick == 0 ? "zero" : "grid"},
                     {"d", fmt::format("M{} {}H{}", kLeft, coordinate(y.place(tick)), kRight)}});
    grid += text_at(kLeft - 6, y.place(tick) + 4, label_of(tick), "end");
  }
  for (const double tick : x.ticks(1)) grid += text_at(x.place(tick), kHeight - 6, label_of(tick), "middle");
  return grid;
}

/// It breaks where a value is missing. A point on its own shows as a dot.
std::string path_of(const Values& steps, const Values& values, const Axis& x, const Axis& y) {
  std::string path;
  bool joins = false;
  for (size_t i = 0; i < std::min(steps.size(), values.size()); ++i) {
    const bool shows = std::isfinite(values[i]) && std::isfinite(steps[i]);
    if (shows)
      path += fmt::format("{}{} {}{}", joins ? 'L' : 'M', coordinate(x.place(steps[i])), coordinate(y.place(values[i])),
                          joins ? "" : "h.1");
    joins = shows;
  }
  return path;
}

Html band_of(Values steps, Values sizes, const Axis& x, const Axis& y) {
  sizes.resize(steps.size());
  for (double& size : sizes) size = std::isfinite(size) ? size : 0;
  for (size_t i = sizes.size(); i-- > 0;) {
    steps.push_back(steps[i]);
    sizes.push_back(-sizes[i]);
  }
  return element("path", {}, {{"class", "band"}, {"d", path_of(steps, sizes, x, y) + "Z"}});
}

Html figure_of(const std::string& title, const Html& legend, const Html& drawing, double height,
               const std::string& caption) {
  const Html picture = element(
      "svg", drawing,
      {{"viewBox", fmt::format("0 0 {} {}", kWidth, coordinate(height))}, {"role", "img"}, {"aria-label", title}});
  return element("figure", element("figcaption", element("b", title) + element("span", legend, {{"class", "legend"}})) +
                               picture + element("p", caption, {{"class", "quiet"}}));
}

/// The colours of a heat map, from faint to strong.
constexpr std::array kHeat{"#f4f7ee", "#e3eecb", "#f3e79b", "#f7cd6f", "#f2a350", "#e4703a", "#c43a2c", "#7f1425"};

size_t heat_of(double share, const HeatMap& map) {
  if (!(share > map.faint)) return 0;
  const double along = std::log(share / map.faint) / std::log(map.strong / map.faint);
  return 1 + static_cast<size_t>(std::min(along, 1.0) * (kHeat.size() - 2));
}

}  // namespace

Html draw_chart(const json& chart, const std::vector<std::string>& sides) {
  const Values steps = values_in(chart.at("steps"));
  const Values band = values_in(chart.value("band", json::array()));
  Axis x{kLeft, kRight, 0};
  Axis y{kBottom, kTop};
  for (const double step : steps) x.cover(step);
  for (const json& line : chart.at("lines")) {
    for (const double value : values_in(line.at("values"))) y.cover(value);
  }
  for (const double size : band) {
    for (const double end : {0.0, size, -size}) y.cover(end);
  }
  x.widen(0);
  y.widen(0.05);

  Html drawing = band.empty() ? grid_of(x, y) : band_of(steps, band, x, y) + grid_of(x, y);
  Html legend;
  for (const json& line : chart.at("lines")) {
    const std::string name = line.at("name");
    const auto index = sides.size() == 1 ? 1 : std::ranges::find(sides, name) - sides.begin();
    const std::string side = fmt::format("side{}", index % 4);
    drawing += element("path", {},
                       {{"class", fmt::format("line {}{}", side, steps.size() == 1 ? " dot" : "")},
                        {"d", path_of(steps, values_in(line.at("values")), x, y)}});
    if (sides.size() > 1) legend += element("span", element("i", {}, {{"class", side}}) + name);
  }
  return figure_of(chart.at("title"), legend, drawing, kHeight, chart.at("caption"));
}

Html draw_heat_map(const json& health, const HeatMap& map) {
  constexpr double kNames = 124;
  const std::vector<std::string> layers = health.at("layers");
  const Values steps = values_in(health.at(map.columns));
  const double row_height = std::clamp(300 / static_cast<double>(layers.size() + 1), 3.0, 18.0);
  const double column_width = (kRight - kNames) / static_cast<double>(steps.size());
  const double bottom = kTop + row_height * static_cast<double>(layers.size());

  std::array<std::string, kHeat.size()> cells;  // one path for each colour keeps the page small
  Html labels;
  const auto columns_in_label = static_cast<size_t>(std::ceil(56 / column_width));
  const auto rows_in_label = static_cast<size_t>(std::ceil(13 / row_height));
  for (size_t column = 0; column < steps.size(); ++column) {
    const double left = kNames + column_width * static_cast<double>(column);
    const Values shares = values_in(health.at(map.key).at(column));
    for (size_t row = 0; row < std::min(shares.size(), layers.size()); ++row) {
      if (std::isnan(shares[row])) continue;
      cells.at(heat_of(shares[row], map)) += fmt::format("M{0} {1}h{2}v{3}h-{2}z", coordinate(left),
                                                         coordinate(kTop + row_height * static_cast<double>(row)),
                                                         coordinate(column_width * 0.94), coordinate(row_height * 0.9));
    }
    if (column % columns_in_label == 0)
      labels += text_at(left + column_width / 2, bottom + 16, label_of(steps[column]), "middle");
  }
  for (size_t row = 0; row < layers.size(); row += rows_in_label) {
    labels += text_at(kNames - 6, kTop + row_height * (static_cast<double>(row) + 0.5) + 3, layers[row], "end");
  }
  Html legend = fmt::format("≤{:g}% ", 100 * map.faint);
  for (size_t heat = 0; heat < kHeat.size(); ++heat) {
    labels += element("path", {}, {{"fill", kHeat.at(heat)}, {"d", cells.at(heat)}});
    legend += element("i", {}, {{"class", "heat"}, {"style", fmt::format("background:{}", kHeat.at(heat))}});
  }
  return figure_of(map.title, element("span", legend + fmt::format(" ≥{:g}%", 100 * map.strong)),
                   labels + text_at(kNames - 30, bottom + 16, map.column_name, "end"), bottom + 24, "");
}

}  // namespace octavo
