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

  // Null unless the value is there. It never waits.
  Value* find(const Key& key) const {
    const Node* node = find_from(buckets_[bucket_of(key)].load(std::memory_order_acquire), key);
    return node != nullptr && node->ready.load(std::memory_order_acquire) ? node->value.get()
                                                                          : nullptr;
  }

  // `make` returns a std::unique_ptr to the value.
  template <class Make>
  Value& get(const Key& key, Make&& make) {
    return *try_get(key, make);
  }

  // Here `make` may return null, which is passed on, and the next caller tries again.
  template <class Make>
  Value* try_get(const Key& key, Make&& make) {
    Node& node = find_or_add(key);
    if (node.ready.load(std::memory_order_acquire)) [[likely]]
      return node.value.get();
    const std::scoped_lock lock(node.making);
    if (node.value == nullptr) node.value = make();
    node.ready.store(node.value != nullptr, std::memory_order_release);
    return node.value.get();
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

  static std::size_t bucket_of(const Key& key) { return Hash{}(key) % kBuckets; }

  static Node* find_from(Node* node, const Key& key) {
    while (node != nullptr && !(node->key == key)) node = node->next;
    return node;
  }

  Node& find_or_add(const Key& key) {
    std::atomic<Node*>& bucket = buckets_[bucket_of(key)];
    Node* head = bucket.load(std::memory_order_acquire);
    while (true) {
      if (Node* node = find_from(head, key)) return *node;
      auto added = std::make_unique<Node>(key, head);
      if (bucket.compare_exchange_strong(head, added.get())) return *added.release();
    }
  }

  std::array<std::atomic<Node*>, kBuckets> buckets_{};
};

}  // namespace kiln::runtime
