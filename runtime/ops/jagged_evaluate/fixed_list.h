#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace kiln::runtime {

// A list that allocates nothing, and spends no time on the room that it does not use.
template <class T, std::size_t kRoom>
class FixedList {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  static constexpr std::size_t kCapacity = kRoom;

  FixedList() {}  // NOLINT(modernize-use-equals-default): that would construct every item.

  template <class... Values>
  T& add(Values&&... values) {
    if (size_ == kCapacity) throw std::length_error("a fixed list is full");
    T& item = *std::construct_at(items_ + size_, std::forward<Values>(values)...);
    ++size_;
    return item;
  }

  void erase(const T* item) {
    T* const place = begin() + (item - begin());
    std::move(place + 1, end(), place);
    --size_;
  }

  int size() const { return static_cast<int>(size_); }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }

 private:
  union {
    T items_[kCapacity];  // NOLINT(readability-identifier-naming): the union is private.
  };
  std::size_t size_ = 0;
};

}  // namespace kiln::runtime
