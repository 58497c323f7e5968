// The products that have kernels, and their gradients. Python's tests have the other shapes.
#include "tests/segments/mirror.h"
#include "tests/support/combinations.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using reference::Matrix;

enum class Other : std::uint8_t { kShared, kOwn, kJagged };

constexpr auto names_of(Other /*tag*/) {
  return std::to_array<std::string_view>({"shared", "own", "jagged"});
}

struct MatmulCase {
  DType dtype = DType::kBFloat16;
  Other other = Other::kOwn;
  bool is_weight = false;  // A dense operand is transposed, and has a bias.
  int width = 72;
  int columns = 136;
  Layout layout = Layout::kContiguous;
  bool holes = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dtype", self.dtype, "");
    visit("other", self.other, "");
    visit("is_weight", self.is_weight, "");
    visit("width", self.width, "");
    visit("columns", self.columns, "");
    visit("layout", self.layout, "");
    visit("holes", self.holes, "");
  }
};

class Product : MatmulCase {
 public:
  Product(const MatmulCase& given, const Structure& structure)
      : MatmulCase(given), rows_(structure) {
    is_weight &= !contracts();
  }

  jagged::MatmulArgs arguments() const {
    const auto as = [&](bool is_jagged, const Mirror& values) {
      return is_jagged ? JaggedRef(rows_.over(values)) : JaggedRef(values.view());
    };
    return {.input = as(true, input_),
            .other = as(contracts(), other_),
            .transpose_input = contracts(),
            .transpose_other = is_weight,
            .bias = is_weight ? TensorRef(bias_.view()) : TensorRef(),
            .grad_output = as(!contracts(), upstream_),
            .out = as(!contracts(), out),
            .grad_input = as(true, grad_input_),
            .grad_other = as(contracts(), grad_other_),
            .grad_bias = is_weight ? TensorRef(grad_bias_.view()) : TensorRef()};
  }

  void check(Runtime& runtime) {
    jagged::matmul(runtime, arguments());
    jagged::matmul_backward(runtime, arguments());
    runtime.check_faults(device_id());
    for (std::int64_t b = 0; b < rows_.count(); ++b)
      contracts() ? expect_contraction(b) : expect_rows(b);
    // Products are exact, so only the sums in fp32 lose anything.
    for (const Mirror* result : {&out, &grad_input_, &grad_other_}) result->check(0);
    if (is_weight) grad_bias_.check(0);
  }

 private:
  bool contracts() const { return other == Other::kJagged; }

  Mirror::Form rows_of(int count) const { return {dtype, {rows_.rows, count}, layout}; }

  Mirror::Form matrices() const {
    Shape shape = is_weight && !contracts() ? Shape{columns, width} : Shape{width, columns};
    if (other != Other::kShared) shape.insert(shape.begin(), rows_.count());
    return {dtype, shape, layout};
  }

  Mirror::Form form_of_other() const { return contracts() ? rows_of(columns) : matrices(); }
  Mirror::Form form_of_out() const { return contracts() ? matrices() : rows_of(columns); }

  Part matrix(std::int64_t b) const {
    const int height = is_weight ? columns : width;
    return {other == Other::kShared ? 0 : b * height, height};
  }

  void expect_contraction(std::int64_t b) {
    const Part rows = Part::of(rows_, b);
    out.add(matrix(b), input_.get(rows).transposed() * other_.get(rows));
    grad_input_.add(rows, other_.get(rows) * upstream_.get(matrix(b)).transposed());
    grad_other_.add(rows, input_.get(rows) * upstream_.get(matrix(b)));
  }

  void expect_rows(std::int64_t b) {
    const Part rows = Part::of(rows_, b);
    const auto turned = [&](const Matrix& each) { return is_weight ? each.transposed() : each; };
    const Matrix factor = turned(other_.get(matrix(b)));
    const Matrix upstream = upstream_.get(rows);
    out.add(rows, input_.get(rows) * factor);
    grad_input_.add(rows, upstream * factor.transposed());
    grad_other_.add(matrix(b), turned(input_.get(rows).transposed() * upstream));
    if (!is_weight) return;
    Matrix ones(rows.rows, 1);
    std::ranges::fill(ones.elements, 1);
    out.add(rows, ones * bias_.get({0, 1}));
    grad_bias_.add({0, 1}, ones.transposed() * upstream);
  }

  std::mt19937 generator_{1};
  Placed rows_;
  Mirror input_{rows_of(width), generator_, &rows_};
  Mirror other_{form_of_other(), generator_, contracts() ? &rows_ : nullptr};
  Mirror bias_{{dtype, {columns}, layout}, generator_};
  Mirror upstream_{form_of_out(), generator_, contracts() ? nullptr : &rows_};
  Mirror grad_input_{"grad_input", rows_of(width)};
  Mirror grad_other_{"grad_other", form_of_other()};
  Mirror grad_bias_{"grad_bias", {dtype, {columns}, layout}};

 public:
  Mirror out{"out", form_of_out()};
};

using JaggedMatmul = JaggedTest;

bool can_run(const Settings& settings) {
  const auto [own, config] = split_config(settings);
  const auto given = codegen::with_settings(MatmulCase{}, own);
  const bool has_warpgroups = executor().device().profile().has_warpgroups();
  // A bias's gradient is an expression, which has other choices.
  if (given.is_weight && !config.empty()) return false;
  return !config.contains("tiling") || config.at("tiling") == "portable" ||
         (has_warpgroups && given.dtype != DType::kFloat32 && given.layout == Layout::kContiguous &&
          given.width % 8 == 0 && given.columns % 8 == 0);
}

TEST_F(JaggedMatmul, MatchesTheReference) {
  std::vector<Settings> cases = {{{"other", "own"}, {"holes", "true"}, {"config.workers", "3"}},
                                 {{"other", "shared"}, {"is_weight", "true"}},
                                 {{"other", "shared"}, {"holes", "true"}},
                                 {{"other", "jagged"}, {"holes", "true"}},
                                 {{"other", "own"},
                                  {"dtype", "fp16"},
                                  {"width", "37"},
                                  {"columns", "5"},
                                  {"layout", "gapped"}},
                                 {{"other", "shared"},
                                  {"dtype", "fp32"},
                                  {"width", "8"},
                                  {"columns", "12"},
                                  {"is_weight", "true"}}};
  if (on_gpu()) {
    cases = covering_cases(
        {{"dtype", {"bf16", "fp16", "fp32"}},
         {"other", {"shared", "own", "jagged"}},
         {"is_weight", {"false", "true"}},
         {"width", {"1", "37", "72", "256"}},
         {"columns", {"1", "24", "131", "264"}},
         {"layout", {"contiguous", "offset", "padded", "reversed", "every_other"}},
         {"holes", {"false", "true"}},
         {"config.workers", {"", "3"}},
         {"config.tiling",
          {"", "portable", "128x128", "128x192", "128x256", "256x128", "turns128x128"}}},
        can_run);
  }
  check_each(cases, [](const Settings& settings, Runtime& runtime) {
    const auto given = codegen::with_settings(MatmulCase{}, settings);
    // The long one makes a contraction split.
    const Shape lengths = {3, 0, 128, 1, given.other == Other::kShared ? 900 : 257, 0};
    Product(given, Structure::of(lengths, given.holes, /*margins=*/true)).check(runtime);
  });
}

// cuBLAS takes all the rows, so margins, which hold NaN, are where it could go wrong.
TEST_F(JaggedMatmul, ALinearLayerIsRightOnEveryRoute) {
  for (const bool margins : {false, true}) {
    std::vector<Settings> cases;
    for (const char* gemm : {"cublas", "portable"}) {
      for (const char* dtype : {"bf16", "fp32"})
        cases.push_back(
            {{"config.gemm", gemm}, {"dtype", dtype}, {"other", "shared"}, {"is_weight", "true"}});
    }
    cases.push_back({{"config.gemm", "cublas"}, {"config.workers", "2"}, {"other", "shared"}});
    cases.push_back({{"config.gemm", "cublas"}, {"other", "shared"}, {"holes", "true"}});
    check_each(cases, [&](const Settings& settings, Runtime& runtime) {
      const auto given = codegen::with_settings(MatmulCase{}, settings);
      Product(given, Structure::of({3, 0, 1100, 1}, given.holes, margins)).check(runtime);
      Product(given, Structure::of({130}, given.holes, margins)).check(runtime);
    });
  }
}

TEST_F(JaggedMatmul, TakesAnyNumberOfSegments) {
  Shape many(70);
  for (std::size_t i = 0; i < many.size(); ++i) many[i] = i % 9 == 0 ? 5 : 0;
  for (const Shape& lengths : {Shape{}, Shape{0, 0}, Shape{1100}, many}) {
    for (const Other other : {Other::kShared, Other::kOwn, Other::kJagged}) {
      SCOPED_TRACE(testing::PrintToString(lengths) + codegen::text_of(other));
      const MatmulCase given = {
          .dtype = DType::kFloat32, .other = other, .is_weight = true, .width = 8, .columns = 12};
      Product(given, Structure::of(lengths)).check(runtime);
    }
  }
}

TEST_F(JaggedMatmul, EachRowHasItsOwnProduct) {
  struct Case {
    DType dtype;
    std::int64_t m, k, n;
    Layout layout;
    bool holes;
  };
  for (const auto& [dtype, m, k, n, layout, holes] :
       {Case{DType::kBFloat16, 16, 24, 8, Layout::kContiguous, false},
        Case{DType::kFloat16, 19, 5, 70, Layout::kEveryOther, true},
        Case{DType::kFloat32, 3, 33, 68, Layout::kReversed, true}}) {
    const Placed rows(Structure::of({2, 0}, holes, /*margins=*/true));
    // To a mirror, the rows of a matrix are heads.
    const auto form = [&](std::int64_t height, std::int64_t width) {
      return Mirror::Form{dtype, {rows.rows, height, width}, layout, height};
    };
    const Mirror x(form(m, k), generator, &rows);
    const Mirror y(form(k, n), generator, &rows);
    const Mirror upstream(form(m, n), generator, &rows);
    Mirror out("out", form(m, n));
    Mirror grad_x("grad_input", form(m, k));
    Mirror grad_y("grad_other", form(k, n));
    const jagged::MatmulArgs args = {.input = rows.over(x),
                                     .other = rows.over(y),
                                     .grad_output = rows.over(upstream),
                                     .out = rows.over(out),
                                     .grad_input = rows.over(grad_x),
                                     .grad_other = rows.over(grad_y)};
    jagged::matmul(runtime, args);
    jagged::matmul_backward(runtime, args);
    for (const std::int64_t row : {rows.offsets[0], rows.offsets[0] + 1}) {
      for (std::int64_t i = 0; i < m * k * n; ++i) {
        const std::int64_t in_x = row * m * k + i / n;
        const std::int64_t in_y = row * k * n + i % (k * n);
        const std::int64_t in_out = (row * m + i / (k * n)) * n + i % n;
        out.at(in_out) += x.at(in_x) * y.at(in_y);
        grad_x.at(in_x) += upstream.at(in_out) * y.at(in_y);
        grad_y.at(in_y) += upstream.at(in_out) * x.at(in_x);
      }
    }
    for (const Mirror* result : {&out, &grad_x, &grad_y}) result->check(0);
  }
}

TEST_F(JaggedMatmul, ABadSegmentIsAFaultAndGetsNaN) {
  Structure structure = Structure::of({2, 3}, /*holes=*/true);
  const Product product({.other = Other::kJagged}, structure);
  structure.lengths[1] = 1 << 30;
  const Placed bad(structure);
  jagged::MatmulArgs arguments = product.arguments();
  arguments.input = bad.over(*arguments.input.get().values);
  arguments.other = bad.over(*arguments.other.get().values);
  jagged::matmul(runtime, arguments);
  expect_fault("segment 1");
  const Values out = product.out.actual();
  EXPECT_EQ(std::ranges::count_if(out, [](double x) { return std::isnan(x); }), out.size() / 2);
  EXPECT_TRUE(std::isnan(out.back()));
}

}  // namespace
}  // namespace kiln::test
