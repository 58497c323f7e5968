#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

namespace kiln::runtime {

// A map whose values are made once, on first use, and kept until it is destroyed.
//
// Finding a value takes no lock and writes nothing shared. Threads that want the same missing value
// wait for the one that makes it, and other keys are not held up. If making it throws, the next
// caller tries again.
template <class Key, class Value, class Hash = std::hash<Key>>
class OnceMap {
 public:
  OnceMap() = default;
  OnceMap(const OnceMap&) = delete;
  OnceMap& operator=(const OnceMap&) = delete;

  ~OnceMap() {
    for (const auto& bucket : buckets_) {
      for (const Node* node = bucket.load(); node != nullptr;) {
        const std::unique_ptr<const Node> owned(node);
        node = owned->next;
      }
    }
  }

  // `make` returns a std::unique_ptr to the value.
  template <class Make>
  Value& get(const Key& key, Make&& make) {
    Node& node = find_or_add(key);
    if (!node.ready.load(std::memory_order_acquire)) [[unlikely]] {
      const std::scoped_lock lock(node.making);
      if (node.value == nullptr) node.value = make();
      node.ready.store(true, std::memory_order_release);
    }
    return *node.value;
  }

 private:
  static constexpr std::size_t kBuckets = 1024;

  struct Node {
    Node(const Key& key, Node* next) : key(key), next(next) {}

    const Key key;
    Node* const next;
    std::atomic<bool> ready = false;
    std::unique_ptr<Value> value;
    std::mutex making;
  };

  Node& find_or_add(const Key& key) {
    std::atomic<Node*>& bucket = buckets_[Hash{}(key) % kBuckets];
    Node* head = bucket.load(std::memory_order_acquire);
    while (true) {
      for (Node* node = head; node != nullptr; node = node->next) {
        if (node->key == key) return *node;
      }
      auto added = std::make_unique<Node>(key, head);
      if (bucket.compare_exchange_strong(head, added.get())) return *added.release();
    }
  }

  std::array<std::atomic<Node*>, kBuckets> buckets_{};
};

}  // namespace kiln::runtime
