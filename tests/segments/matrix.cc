#include "tests/segments/matrix.h"

namespace kiln::reference {

Matrix Matrix::transposed() const {
  Matrix result(columns, rows);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) result(j, i) = (*this)(i, j);
  }
  return result;
}

Matrix Matrix::operator*(const Matrix& other) const {
  Matrix result(rows, other.columns);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t k = 0; k < columns; ++k) {
      for (std::int64_t j = 0; j < other.columns; ++j) result(i, j) += (*this)(i, k) * other(k, j);
    }
  }
  return result;
}

}  // namespace kiln::reference
