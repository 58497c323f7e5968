#include "runtime/cache/kernel_store.h"

#include <fmt/format.h>

#include <chrono>
#include <utility>

namespace kiln::runtime {
namespace {

const Digest& headers_digest() {
  static const Digest digest = [] {
    Digest running;
    for (const codegen::Header& header : codegen::embedded_headers()) {
      running = Digest::of({running.hex(), header.path, header.text});
    }
    return running;
  }();
  return digest;
}

}  // namespace

KernelStore::KernelStore(std::filesystem::path directory, Counters& counters, const Log& log)
    : disk_(std::move(directory), counters, log), counters_(counters), log_(log) {}

Digest KernelStore::key(const codegen::KernelSpec& spec, const Compiler& compiler) {
  return Digest::of({emit_source(spec), headers_digest().hex(), compiler.identity()});
}

void KernelStore::fetch(const codegen::KernelSpec& spec, const Compiler& compiler,
                        const std::function<void(std::string_view)>& use) const {
  const Digest digest = key(spec, compiler);
  if (disk_.find(digest, use)) {
    ++counters_.disk_hits;
    log_.debug(fmt::format("loaded {} ({}) from disk", spec.entry_point, digest.hex()));
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  const Compiled compiled = compiler.compile(emit_source(spec));
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  ++counters_.compiled;
  counters_.compile_ns += elapsed.count();
  log_.info(fmt::format("compiled {} ({}) in {} ms", spec.entry_point, digest.hex(),
                        elapsed.count() / 1'000'000));
  disk_.publish(digest, compiled);
  use(compiled.binary);
}

}  // namespace kiln::runtime
