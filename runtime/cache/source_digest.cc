#include "runtime/cache/source_digest.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <memory>

namespace kiln::runtime {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// The length of the string or character literal that starts the text.
std::size_t literal_length(std::string_view text) {
  std::size_t end = 1;
  while (end < text.size() && text[end] != text[0] && text[end] != '\n')
    end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Takes one logical line from `text`. Each run of comments and white space becomes one space.
std::string take_line(std::string_view& text) {
  std::string line;
  const auto skip = [&](std::size_t end) { text.remove_prefix(std::min(end, text.size())); };
  const auto add_space = [&] {
    if (!line.empty() && line.back() != ' ') line += ' ';
  };
  while (!text.empty() && text[0] != '\n') {
    // An apostrophe after a digit separates digits.
    const bool starts_literal =
        text[0] == '"' || (text[0] == '\'' && (line.empty() || std::isxdigit(line.back()) == 0));
    if (text.starts_with("\\\n")) {
      skip(2);
    } else if (text.starts_with("//")) {
      skip(text.find('\n'));
    } else if (text.starts_with("/*")) {
      skip(std::min(text.find("*/", 2), text.size()) + 2);
      add_space();
    } else if (text[0] == ' ' || text[0] == '\t' || text[0] == '\r') {
      skip(1);
      add_space();
    } else {
      const std::size_t length = starts_literal ? literal_length(text) : 1;
      line += text.substr(0, length);
      skip(length);
    }
  }
  skip(1);
  if (line.ends_with(' ')) line.pop_back();
  if (line.starts_with("# ")) line.erase(1, 1);
  return line;
}

// The conditional directives that are open, of which only those on KILN_HOST hide anything.
class Conditions {
 public:
  explicit Conditions(bool is_host) : is_host_(is_host) {}

  // Returns whether the target may compile the line.
  bool admit(std::string_view line) {
    const bool was_open = std::ranges::count(branches_, Branch::kSkipped) == 0;
    if (line == "#ifdef KILN_HOST") {
      branches_.push_back(is_host_ ? Branch::kTaken : Branch::kSkipped);
    } else if (line.starts_with("#if")) {
      branches_.push_back(Branch::kUnknown);
    } else if (line.starts_with("#el") && !branches_.empty()) {
      const bool was_taken = line == "#else" && branches_.back() == Branch::kTaken;
      branches_.back() = was_taken ? Branch::kSkipped : Branch::kUnknown;
    } else if (line == "#endif" && !branches_.empty()) {
      branches_.pop_back();
    }
    return was_open || std::ranges::count(branches_, Branch::kSkipped) == 0;
  }

 private:
  enum class Branch : std::uint8_t { kTaken, kSkipped, kUnknown };

  bool is_host_;
  std::vector<Branch> branches_;
};

}  // namespace

const SourceDigests& SourceDigests::for_arch(std::string_view arch) {
  // Never destroyed, as other threads may still make calls while the process exits.
  static const auto* const host = new SourceDigests(codegen::embedded_headers(), true);
  static const auto* const gpu = new SourceDigests(codegen::embedded_headers(), false);
  return arch == "host" ? *host : *gpu;
}

SourceDigests::File SourceDigests::read(std::string_view text,
                                        std::span<const codegen::SourceFile> own) const {
  constexpr std::string_view kInclude = "#include";
  File file;
  // A raw string may hold what looks like a comment.
  std::string code(text.find("R\"") != kNowhere ? text : "");
  Conditions conditions(is_host_);
  while (!text.empty()) {
    const std::string line = take_line(text);
    if (line.empty() || !conditions.admit(line)) continue;
    code += line[0] == '#' ? '\n' + line + '\n' : line + ' ';
    if (!line.starts_with(kInclude)) continue;
    const std::string_view rest = std::string_view(line).substr(kInclude.size());
    const bool is_usual = rest.size() > 2 && rest.starts_with(" \"") && rest.ends_with('"');
    const std::string_view path = is_usual ? rest.substr(2, rest.size() - 3) : "";
    if (std::ranges::count(own, path, &codegen::SourceFile::path) > 0) continue;
    const auto named = std::ranges::find(headers_, path, &codegen::Header::path);
    for (auto header = headers_.begin(); header != headers_.end(); ++header) {
      if (header == named || named == headers_.end())
        file.includes.push_back(header - headers_.begin());
    }
  }
  file.code = Digest::of({code});
  return file;
}

void SourceDigests::mark_reached(const File& file, std::vector<const File*>& reached) const {
  for (const std::size_t i : file.includes) {
    if (reached[i] != nullptr) continue;
    reached[i] = &files_.get(i, [&] { return std::make_unique<File>(read(headers_[i].text)); });
    mark_reached(*reached[i], reached);
  }
}

Digest SourceDigests::of(std::string_view source, const codegen::SourceFiles* files) const {
  const auto own = files != nullptr ? std::span(*files) : std::span<const codegen::SourceFile>();
  const File main = read(source, own);
  std::vector<const File*> reached(headers_.size());
  mark_reached(main, reached);
  std::string all = main.code.hex();
  for (const auto& [path, text] : own) {
    const File file = read(text, own);
    mark_reached(file, reached);
    all.append(path).append((is_host_ ? Digest::of({text}) : file.code).hex());
  }
  for (std::size_t i = 0; i < headers_.size(); ++i) {
    if (reached[i] != nullptr) all.append(headers_[i].path).append(reached[i]->code.hex());
  }
  return Digest::of({all});
}

}  // namespace kiln::runtime
