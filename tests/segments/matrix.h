// Dense matrices whose elements know the size of their terms, which bounds their rounding error.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace kiln::reference {

struct Sum {
  Sum(double exact = 0) : Sum(exact, std::abs(exact)) {}
  Sum(double value, double size) : value(value), size(size) {}

  Sum operator+(const Sum& other) const { return {value + other.value, size + other.size}; }
  Sum operator-(const Sum& other) const { return {value - other.value, size + other.size}; }
  Sum operator*(const Sum& other) const { return {value * other.value, size * other.size}; }
  void operator+=(const Sum& other) { *this = *this + other; }

  double value;
  double size;  // What it would be if nothing cancelled.
};

struct Matrix {
  Matrix(std::int64_t rows = 0, std::int64_t columns = 0)
      : rows(rows), columns(columns), elements(rows * columns) {}

  Sum& operator()(std::int64_t i, std::int64_t j) { return elements[i * columns + j]; }
  const Sum& operator()(std::int64_t i, std::int64_t j) const { return elements[i * columns + j]; }

  Matrix transposed() const;
  Matrix operator*(const Matrix& other) const;

  std::int64_t rows;
  std::int64_t columns;
  std::vector<Sum> elements;
};

}  // namespace kiln::reference
