#include "tools/tuner/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <vector>

#include "tools/tuner/subject.h"

namespace kiln::tuner {
namespace {

using runtime::Outcome;
using runtime::Trial;
using runtime::TuningEntry;

constexpr std::size_t kUnfoldedBars = 12;

// A bar beyond this many times the default's would squeeze the ones that matter.
constexpr double kLongestBar = 2;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Kiln tuning report</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.1rem; margin: 2.5rem 0 .2rem; }
h2, p, td { overflow-wrap: anywhere; }
p { margin: .2rem 0 .8rem; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .2rem .5rem; text-align: left; border-bottom: 1px solid #8883; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.chart { table-layout: fixed; font-size: 13px; }
.chart td:first-child { width: 42%; }
.chart .number { width: 6.5rem; }
.track { position: relative; height: 1rem; }
.bar { height: 100%; background: #9aa3ad; }
.best .bar { background: #12946b; }
.default .bar { background: #3b78d8; }
.ceiling .bar { background: #d99114; }
.best, .default, .ceiling { font-weight: 600; }
.mark { position: absolute; top: -.25rem; bottom: -.25rem; border-left: 1px dashed; }
summary { cursor: pointer; margin: .4rem .5rem; }
</style>
<h1>Kiln tuning report</h1>
<p>The ceiling is a copy of the call's bytes, or its bare matrix products. In the charts, shorter is
faster, and the dashed line is the default. The best bar is from the final, and the grey ones from
the shorter heats.</p>
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

std::string time_cell(double microseconds) {
  return fmt::format(R"(<td class="number">{}</td>)",
                     microseconds > 0 ? fmt::format("{:.1f} µs", microseconds) : "–");
}

std::string title_of(const TuningEntry& entry) {
  return escaped(
      Subject::from_example(entry.example.empty() ? entry.problem : entry.example).name());
}

std::string overview_row(const TuningEntry& entry, std::size_t index) {
  const bool has_gain = !entry.config.empty() && entry.microseconds > 0;
  return fmt::format(
      R"(<tr><td><a href="#p{}">{}</a>{}</td><td>{}</td>{}{}{}<td class="number">{}</td></tr>)"
      "\n",
      index, title_of(entry), entry.finished ? "" : " (unfinished)", escaped(entry.gpu.name),
      time_cell(entry.default_microseconds), time_cell(entry.microseconds),
      time_cell(entry.ceiling_microseconds),
      has_gain ? fmt::format("{:.2f}×", entry.default_microseconds / entry.microseconds) : "–");
}

struct Bar {
  std::string label;
  double microseconds;
  std::string_view kind;
};

// The ceiling, the best and the default, and then the others from the fastest on.
std::vector<Bar> bars_of(const TuningEntry& entry) {
  std::vector<Bar> bars;
  if (!entry.ceiling.empty())
    bars.push_back({"ceiling: " + entry.ceiling, entry.ceiling_microseconds, "ceiling"});
  if (!entry.config.empty())
    bars.push_back({"best: " + codegen::join(entry.config), entry.microseconds, "best"});
  bars.push_back({"default", entry.default_microseconds, "default"});
  const auto named = std::ssize(bars);
  for (const Trial& trial : entry.trials) {
    if (trial.outcome == Outcome::kTimed && trial.config != entry.config)
      bars.push_back(
          {codegen::join(trial.config), trial.relative * entry.default_microseconds, ""});
  }
  std::ranges::stable_sort(bars.begin() + named, bars.end(), {}, &Bar::microseconds);
  return bars;
}

std::string chart_of(std::span<const Bar> bars, double usual, double longest) {
  std::string html = "<table class=\"chart\">\n";
  for (const Bar& bar : bars) {
    html += fmt::format(
        R"(<tr class="{}"><td>{}</td>{}<td><div class="track"><div class="bar" style="width:{:.1f}%">)"
        R"(</div><div class="mark" style="left:{:.1f}%"></div></div></td></tr>)"
        "\n",
        bar.kind, escaped(bar.label), time_cell(bar.microseconds),
        100 * std::min(1.0, bar.microseconds / longest), 100 * usual / longest);
  }
  return html + "</table>\n";
}

std::string folded(std::string_view summary, std::string_view html) {
  return fmt::format("<details><summary>{}</summary>\n{}</details>\n", summary, html);
}

std::string charts_of(const TuningEntry& entry) {
  const double usual = entry.default_microseconds;
  if (usual <= 0) return "<p>Its search was interrupted before any final.</p>\n";
  const std::vector<Bar> bars = bars_of(entry);
  const double longest =
      std::min(kLongestBar * usual, std::ranges::max(bars, {}, &Bar::microseconds).microseconds);
  const std::size_t shown = std::min(bars.size(), kUnfoldedBars);
  std::string html = chart_of(std::span(bars).first(shown), usual, longest);
  if (shown == bars.size()) return html;
  return html + folded(fmt::format("{} slower", bars.size() - shown),
                       chart_of(std::span(bars).subspan(shown), usual, longest));
}

std::string failures_of(const TuningEntry& entry) {
  std::string rows;
  int count = 0;
  for (const Trial& trial : entry.trials) {
    if (trial.outcome == Outcome::kTimed) continue;
    ++count;
    rows +=
        fmt::format("<tr><td>{}</td><td>{}: {}</td></tr>\n", escaped(codegen::join(trial.config)),
                    codegen::text_of(trial.outcome), escaped(trial.message));
  }
  if (count == 0) return "";
  return folded(fmt::format("{} that went wrong", count),
                fmt::format("<table class=\"chart\">\n{}</table>\n", rows));
}

}  // namespace

std::string report_of(const runtime::TuningTable& entries) {
  std::string html(kHead);
  html += R"(<table><tr><th>Problem</th><th>Device</th><th class="number">Default</th>)"
          R"(<th class="number">Best</th><th class="number">Ceiling</th>)"
          R"(<th class="number">Speed-up</th></tr>)";
  for (std::size_t i = 0; i < entries.size(); ++i) html += overview_row(entries[i], i);
  html += "</table>\n";
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const TuningEntry& entry = entries[i];
    html += fmt::format("<h2 id=\"p{}\">{}</h2>\n<p>{} · {} candidates{} · kernels {}</p>\n{}{}", i,
                        title_of(entry), escaped(entry.gpu.name), entry.trials.size(),
                        entry.noise > 0 ? fmt::format(" · noise {:.1f}%", 100 * entry.noise) : "",
                        escaped(entry.kernels), charts_of(entry), failures_of(entry));
  }
  return html + "</html>\n";
}

}  // namespace kiln::tuner
