#include <array>
#include <cmath>

#include "core/log.h"
#include "infer/sweep.h"

namespace octavo {
namespace {

constexpr double kLeft = 76;
constexpr double kRight = 690;
constexpr double kTop = 56;
constexpr double kBottom = 360;
constexpr std::array kColours{"#1f6feb", "#6e7781"};

/// From zero to a round number.
struct Axis {
  Axis(double largest, double from, double to) : start(from), length(to - from) {
    const double power = std::pow(10, std::floor(std::log10(largest / 6)));
    for (const double factor : {10, 5, 2, 1}) step = factor * power * 6 >= largest ? factor * power : step;
    ticks = static_cast<int>(largest / step) + 1;
  }

  double at(double value) const { return start + length * value / (step * ticks); }

  double start;
  double length;
  double step = 1;
  int ticks = 0;
};

std::string text_at(double x, double y, std::string_view attributes, std::string_view text) {
  std::string escaped;
  for (const char c : text)
    escaped += c == '<' || c == '>' || c == '&' ? fmt::format("&#{};", int{c}) : std::string(1, c);
  return fmt::format("<text x=\"{:.0f}\" y=\"{:.0f}\" {}>{}</text>\n", x, y, attributes, escaped);
}

std::string grid_of(const Axis& across, const Axis& up, std::span<const double> bounds) {
  std::string svg;
  for (int tick = 0; tick <= up.ticks; ++tick) {
    const double value = tick * up.step;
    svg += fmt::format("<path d=\"M{} {:.1f}H{}\" stroke=\"#d8dee4\"/>\n", kLeft, up.at(value), kRight);
    svg += text_at(kLeft - 8, up.at(value) + 4, R"(text-anchor="end")",
                   up.step >= 1 ? format_count(std::llround(value)) : fmt::format("{:g}", value));
  }
  for (int tick = 0; tick <= across.ticks; ++tick) {
    svg += text_at(across.at(tick * across.step), kBottom + 20, R"(text-anchor="middle")",
                   fmt::format("{:g}", tick * across.step));
  }
  for (const double bound : bounds) {
    svg += fmt::format("<path d=\"M{:.1f} {}V{}\" stroke=\"#9aa1a9\" stroke-dasharray=\"4\"/>\n",
                       across.at(bound * 1e3), kTop, kBottom);
  }
  return svg + text_at(16, kTop - 10, "", "output tokens a second") +
         text_at((kLeft + kRight) / 2, kBottom + 42, R"(text-anchor="middle")", "ms a token, for 95% of requests");
}

}  // namespace

std::string draw_curves(std::span<const Curve> curves, std::span<const double> bounds, std::string_view title) {
  double slowest = 1e-6;
  double quickest = 1e-3;
  for (const double bound : bounds) slowest = std::max(slowest, bound);
  for (const Curve& curve : curves) {
    for (const ServingResult& point : curve.points) {
      slowest = std::fmax(slowest, point.slow_token_seconds);
      quickest = std::fmax(quickest, point.output_tokens_per_second);
    }
  }
  const Axis across(slowest * 1e3, kLeft, kRight);
  const Axis up(quickest, kBottom, kTop);
  std::string svg =
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"416\" font-family=\"sans-serif\" "
      "font-size=\"13\">\n"
      "<rect width=\"720\" height=\"416\" fill=\"white\"/>\n" +
      text_at(16, 24, R"(font-size="16" font-weight="bold")", title) + grid_of(across, up, bounds);
  for (size_t index = 0; index < curves.size(); ++index) {
    const char* colour = kColours.at(index % kColours.size());
    std::string line;
    for (const ServingResult& point : curves[index].points) {
      if (std::isnan(point.slow_token_seconds)) continue;
      const double x = across.at(point.slow_token_seconds * 1e3);
      const double y = up.at(point.output_tokens_per_second);
      line += fmt::format("{:.1f},{:.1f} ", x, y);
      svg += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" fill=\"{}\"/>\n", x, y, colour);
    }
    svg += fmt::format("<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"2\"/>\n", line, colour);
    svg += text_at(kLeft + 12, kTop + 20 + 20 * static_cast<double>(index),
                   fmt::format(R"(font-weight="bold" fill="{}")", colour), curves[index].name);
  }
  return svg + "</svg>\n";
}

}  // namespace octavo
