// Vectors run along the filters. A lane keeps the sums of a block of the output in its cache and adds to them one slice
// of their terms after another, for which it transposes the weights. Then it transposes the sums into the output.
#include "kernels/cpu/convolution/direct.h"

#include <atomic>
#include <utility>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/convolution/blocking.h"
#include "kernels/cpu/convolution/transpose.h"
#include "kernels/cpu/gemm/products.h"
#include "kernels/cpu/simd/elements.h"

namespace kernels::cpu {
namespace {

constexpr Backend kCpu{};

// `T` is what the tensors hold, and `Word` what is multiplied.
template <class T, class Word>
class Lane {
 public:
  Lane(const Correlation& c, const Blocking& blocking, char* workspace, int64_t index) : c_(c), b_(blocking) {
    char* memory = workspace + index * b_.lane_bytes();
    const auto take = [&](int64_t bytes) -> void* { return std::exchange(memory, memory + bytes); };
    sums_ = static_cast<Sum*>(take(b_.sum_bytes));
    pixels_ = static_cast<Word*>(take(b_.pixel_bytes));
    weights_ = static_cast<Word*>(take(b_.weight_bytes));
    narrow_ = static_cast<T*>(take(b_.narrow_bytes));
  }

  void sum(const Block& block, Range slices) {
    if (across_.empty()) across_ = c_.w.stretches({0, c_.out.width}, {0, c_.weights.width});
    // The products read the columns past the last filter too.
    if (block.filters.size() < kWidth) std::memset(transposed_weights(), 0, b_.weight_bytes);
    for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
      const Range tap_lines = b_.tap_lines[slice / b_.channels.parts()];
      const Range channels = b_.channels[slice % b_.channels.parts()];
      if (slice == slices.begin || channels.begin == 0) arrange(block, tap_lines);
      add_slice(block, tap_lines, channels, slice > slices.begin);
    }
  }

  void store(const Block& block) const {
    const int64_t images = block.images.size(), positions = block.lines.size() * c_.out.width;
    if constexpr (kIsNarrow) convert(sums_, images * positions * kWidth, narrow_);
    transpose({images, positions, block.filters.size(), kWidth, positions * kWidth, c_.out.stride[1], c_.out.stride[0]},
              sizeof(T), kIsNarrow ? static_cast<void*>(narrow_) : sums_,
              c_.out.line<T>(block.images.begin, block.filters.begin, block.lines.begin));
  }

 private:
  using Sum = Accumulator<T>;
  static constexpr bool kIsNarrow = sizeof(T) == 2;
  static constexpr int64_t kWidth = kProductRowBytes / sizeof(Sum);

  // Positions that have the same taps inside. Terms go by channel, so that a shorter slice takes the first ones.
  struct Group {
    std::vector<ProductRow> rows;
    std::vector<ProductTerm> terms;
  };

  T* transposed_weights() const { return kIsNarrow ? narrow_ : reinterpret_cast<T*>(weights_); }
  int64_t word_stride() const { return kIsNarrow ? b_.plane_stride : c_.in.stride[1]; }
  int64_t image_stride() const { return kIsNarrow ? b_.words_per_slice * b_.plane_stride : c_.in.stride[0]; }

  void arrange(const Block& block, Range tap_lines) {
    const std::vector<Stretch> down = c_.h.stretches(block.lines, tap_lines);
    lines_ = c_.h.pixels(block.lines, tap_lines);
    groups_.resize(down.size() * across_.size());
    for (size_t i = 0; i < groups_.size(); ++i) {
      list_rows(block, down[i / across_.size()], across_[i % across_.size()], groups_[i].rows);
      list_terms(tap_lines, down[i / across_.size()], across_[i % across_.size()], groups_[i].terms);
    }
  }

  void list_rows(const Block& block, const Stretch& down, const Stretch& across, std::vector<ProductRow>& rows) const {
    rows.resize(block.images.size() * down.positions.size() * across.positions.size());
    ProductRow* row = rows.data();
    for (int64_t image = 0; image < block.images.size(); ++image) {
      for (const auto h : down.positions) {
        const int64_t pixel = image * image_stride() + (h.origin - lines_.begin) * c_.in.width;
        const int64_t position = (image * block.lines.size() + h.index - block.lines.begin) * c_.out.width;
        for (const auto w : across.positions) *row++ = {pixel + w.origin, (position + w.index) * kWidth};
      }
    }
  }

  void list_terms(Range tap_lines, const Stretch& down, const Stretch& across, std::vector<ProductTerm>& terms) const {
    terms.resize(b_.words_per_slice * down.taps.size() * across.taps.size());
    ProductTerm* term = terms.data();
    for (int64_t word = 0; word < b_.words_per_slice; ++word) {
      for (const auto h : down.taps) {
        const int64_t pixel = word * word_stride() + h.shift * c_.in.width;
        const int64_t tap = (word * tap_lines.size() + h.index - tap_lines.begin) * c_.weights.width;
        for (const auto w : across.taps) *term++ = {pixel + w.shift, (tap + w.index) * kWidth};
      }
    }
  }

  const Word* pixels_of(Range images, Range channels) const {
    const auto first = [&](int64_t image) { return c_.in.line<T>(images.begin + image, channels.begin, lines_.begin); };
    if constexpr (kIsNarrow) {
      for (int64_t i = 0; i < images.size(); ++i) {
        pack({channels.size(), lines_.size() * c_.in.width, c_.in.stride[1], word_stride()}, first(i),
             pixels_ + i * image_stride());
      }
      return pixels_;
    } else {
      return first(0);
    }
  }

  void add_slice(const Block& block, Range tap_lines, Range channels, bool adds) const {
    const int64_t filters = block.filters.size(), taps = tap_lines.size() * c_.weights.width, run = taps * kWidth;
    const int64_t words = ceil_div(channels.size(), b_.channels.length / b_.words_per_slice);
    transpose({channels.size(), filters, taps, c_.weights.stride[0], c_.weights.stride[1], kWidth, run}, sizeof(T),
              c_.weights.line<T>(block.filters.begin, channels.begin, tap_lines.begin), transposed_weights());
    if constexpr (kIsNarrow) pack({channels.size(), run, run, run}, narrow_, weights_);
    const bool can_skip_padding =
        !c_.is_padded || !kCpu.may_hold_non_finite(c_.dtype, channels.size() * run, transposed_weights());
    const Word* pixels = pixels_of(block.images, channels);
    for (const Group& group : groups_) {
      const size_t terms = group.terms.size() / b_.words_per_slice * words;
      multiply({group.rows.data(), group.rows.size(), group.terms.data(), terms, filters, adds}, pixels, weights_,
               sums_);
      if (!can_skip_padding) add_padding(group, words * taps, filters);
    }
  }

  // Zero times a weight that is not finite is NaN.
  void add_padding(Group group, int64_t all_terms, int64_t filters) const {
    std::vector<ProductTerm> skipped;
    auto inside = group.terms.begin();
    for (int64_t weight = 0; weight < all_terms * kWidth; weight += kWidth) {
      if (inside != group.terms.end() && inside->b == weight) {
        ++inside;
      } else {
        skipped.push_back({0, weight});
      }
    }
    for (ProductRow& row : group.rows) row.a = 0;
    const Word zero{};
    multiply({group.rows.data(), group.rows.size(), skipped.data(), skipped.size(), filters, true}, &zero, weights_,
             sums_);
  }

  const Correlation& c_;
  const Blocking& b_;
  Sum* sums_;
  Word *pixels_, *weights_;
  T* narrow_;  // 16-bit weights before they become words, and at the end the rounded sums.
  std::vector<Stretch> across_;
  std::vector<Group> groups_;
  Range lines_{};  // Of the input, which the groups read.
};

template <class T, class Word>
void run_lanes(const Convolution& conv, char* workspace) {
  const Correlation c = correlation_of(conv);
  const Blocking b = *blocking_for(c);
  if (b.lanes_per_block == 1) {
    std::atomic<int64_t> next = 0;
    return kCpu.for_each_lane(b.lanes, [&](int64_t index) {
      Lane<T, Word> lane(c, b, workspace, index);
      for (int64_t i; (i = next++) < b.blocks();) {
        lane.sum(b.block(i), {0, b.slices()});
        lane.store(b.block(i));
      }
    });
  }
  // The lanes of a block each sum a share of its slices. Then the first adds up their sums, which start their memory.
  const int64_t shares = b.lanes_per_block;
  kCpu.for_each_lane(b.blocks() * shares, [&](int64_t index) {
    const int64_t share = index % shares;
    const Range slices{b.slices() * share / shares, b.slices() * (share + 1) / shares};
    Lane<T, Word>(c, b, workspace, index).sum(b.block(index / shares), slices);
  });
  kCpu.for_each_lane(b.blocks(), [&](int64_t i) {
    const Dtype sum = accumulator_of(conv.x.dtype);
    char* first = workspace + i * shares * b.lane_bytes();
    const Stripes others{b.sum_bytes / size_of(sum), b.lane_bytes() / size_of(sum), shares - 1};
    kCpu.add_stripes(nullptr, sum, others, first + b.lane_bytes(), first);
    Lane<T, Word>(c, b, workspace, i * shares).store(b.block(i));
  });
}

std::optional<int64_t> workspace_bytes(const KernelsContext&, const Convolution& conv) {
  const std::optional<Blocking> b = blocking_for(correlation_of(conv));
  return b ? std::optional(b->lanes * b->lane_bytes()) : std::nullopt;
}

void run(const KernelsContext&, const Convolution& conv, char* workspace, int64_t) {
  if (channels_per_word(conv.x.dtype) == 2) {
    return run_lanes<Bfloat16, Bfloat16Pair>(conv, workspace);
  }
  dispatch(conv.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    run_lanes<T, Accumulator<T>>(conv, workspace);
  });
}

// Few filters leave most of a vector idle. Backward filter pairs images, so an odd one leaves half of its words empty.
bool suits(const Convolution& conv) {
  const Correlation c = correlation_of(conv);
  const bool has_odd_image =
      conv.direction == Direction::kBackwardFilter && c.channels() % channels_per_word(conv.x.dtype);
  return c.filters() * size_of(accumulator_of(conv.x.dtype)) > kLineBytes / 2 && !(has_odd_image && c.channels() < 5);
}

}  // namespace

ConvAlgorithm direct_algorithm() { return {"direct", workspace_bytes, run, suits}; }

}  // namespace kernels::cpu
