// The C interface of the kernels. Python reads this file too, so it holds nothing but plain declarations.
// A plan is plain data without pointers, laid out alike on every target, and can be saved and replayed.
#pragma once
#include <stdint.h>

typedef int64_t Index;

// `kRawInt8` is int8 that is only being moved, and so keeps −128. `kInt16` is for transformed int8 weights.
enum { kFp32, kFp16, kBf16, kInt8, kInt32, kRawInt8, kInt16 };

// How products are summed. The input is read in words: a float, a half, two bfloat16, two int16, or four
// bytes.
// `kOffsetBytes` are unsigned, with 128 added. Under `kVectors` a word is a whole vector of floats.
enum { kFloats, kHalves, kBrains, kPairs, kBytes, kOffsetBytes, kVectors };

// A place in one of the launch's regions. Region 0 stands for nothing.
typedef struct {
  Index region, offset;
} Address;

// Channel c of pixel p is element (c / pack)·group_stride + p·pixel_stride + c % pack.
// A row-major matrix is a view too: its pack is the length of a row.
typedef struct {
  Address at;
  Index element, channels, pack, group_stride, pixel_stride;
} ViewSpec;

typedef struct {
  Index kind;
  float a, b;
} Function;

// Output cell i reads the input cells i·stride + tap·dilation − pad.
typedef struct {
  Index input, output, kernel, stride, dilation, pad;
} Axis;

// `bias` and `scale` are padded to whole vectors. If `row_step` is set, each row of the result starts that many
// elements after the one before, which interleaves the phases of a deconvolution.
typedef struct {
  ViewSpec y, residual;
  Address bias, scale;
  Function activation, after;
  Index row_step, residual_row_step;
  Index aligned;  // whether every group of channels starts on a whole vector
  double requantize;
} Epilogue;

// Serves the direct, Winograd and depthwise kernels. Weights are blocks of one vector of output channels.
typedef struct {
  ViewSpec x;
  Axis rows, columns;
  double pad_value;
  Index groups;
  Epilogue epilogue;
  Address weights, starts;  // `starts` are the sums' first values
  Index weight_element, arithmetic;
  Index quads;                      // how many runs of four words lead each group's channels
  Index staged;                     // whether the input is first padded and converted into a band
  Index regrouped;                  // whether the band interleaves the channels of each group by four
  Index unfolded;                   // whether the windows are then copied into a matrix
  Index narrow;                     // whether vectors run along the input channels, as the outputs are too few
  Index tile;                       // Winograd's output tile
  Index block_rows, block_columns;  // the outputs of one task; Winograd counts tiles, in `block_columns`
  Index chunk;                      // the blocks of output channels of one task
  Index shared;                     // whether all threads prepare one copy of the input
  Index by_channels;                // whether threads divide the channels rather than the pixels
} Convolution;

// The views are of the first matrices; or for `kPackedMatMul`, of all of them, with the batches as channels.
typedef struct {
  ViewSpec a, b, y;
  Index batches, a_batches, b_batches, rows, columns, depth, transpose_b, arithmetic, block_rows, chunk;
  double scale;
} MatMul;

// Row-major `[head, position, feature]`. Keys and values come in two parts, of which the second may be empty.
// The mask's strides count elements, and are 0 along an axis that it stretches over.
typedef struct {
  Address q, keys[2], values[2], mask, y;
  Index element, arithmetic, heads, key_heads, queries, lengths[2], depth, width, mask_head_stride, mask_row_stride;
  double scale;
} Attention;

typedef struct {
  ViewSpec x, state, y;
  Address weights, bias, projection;
  Index weight_element, cell, steps, hidden, outputs, reverse;
} Recurrent;

// Nested loops, outermost first.
typedef struct {
  Index axes, extents[8];
} Loops;

// Without an address, the operand is `value`. `step` and `lane_step` are its strides within a run.
typedef struct {
  Address at;
  Index element, strides[8], step, lane_step;
  double value;
} Operand;

// The result is contiguous: a run of length × lanes values for each turn of the loops.
typedef struct {
  Operand operands[3];
  Address y;
  Loops loops;
  Index count, element, length, lanes, operation, halves;
  Function function;
} Elementwise;

// Copies `pixels` pixels for each turn of the loops. The i-th channel written is `y_channel` + i, and comes from
// `x_channel` plus the i-th offset of `channel_loops`. Without an address, x is `value` everywhere.
typedef struct {
  ViewSpec x, y;
  Loops loops, channel_loops;
  Index x_strides[8], y_strides[8], channel_strides[8];
  Index x_channel, y_channel, pixels;
  double value;
} Move;

// Works along the middle axis of [outer, length, inner].
typedef struct {
  Address x, y;
  Index x_element, y_element, outer, length, inner, reducer, center;
  Index pack;    // if above 1, the middle axis is the tensor's first, and packed by so many
  Index lines;   // without those in padding lanes
  Index shared;  // so many neighbouring lines are normalised as one
  Index strips;  // whether the lines lie as whole vectors; see strip.h
  // With `strips`: fp32 factors for each line in turn if `per_line`, and else for each position in a line.
  Address gamma, beta;
  Index per_line;
  Function before, after;
  double scale, epsilon;
} Lines;

typedef struct {
  ViewSpec x, y;
  Axis rows, columns;
  Index average, adaptive, counted_rows[2], counted_columns[2];
  double lowest;
} Pooling;

// Each axis has `kernel` taps for each output: int32 cells and fp32 weights.
typedef struct {
  ViewSpec x, y;
  Axis rows, columns;
  Address row_cells, row_weights, column_cells, column_weights;
} Resample;

typedef struct {
  ViewSpec x, y;
  Address positions;
  Index height, width, pixels, filter, border, align_corners;
} Sample;

typedef struct {
  Address ids, table, y;
  Index table_element, y_element, count, rows, length;
} Gather;

enum {
  kConvolution,
  kWinograd,
  kDepthwise,
  kMatMul,
  kPackedMatMul,
  kAttention,
  kRecurrent,
  kElementwise,
  kMove,
  kReduce,
  kSoftmax,
  kNormalize,
  kPooling,
  kResample,
  kSample,
  kGather
};

typedef struct {
  Index kind, threads;
  Address scratch;
  union {
    Convolution convolution;
    MatMul matmul;
    Attention attention;
    Recurrent recurrent;
    Elementwise elementwise;
    Move move;
    Lines lines;
    Pooling pooling;
    Resample resample;
    Sample sample;
    Gather gather;
  };
} Command;

// Bytes of the plan's one block of memory.
typedef struct {
  Index offset, size;
} Region;

typedef struct {
  Index first_command, commands, first_region, regions;
} Launch;

typedef struct Engine Engine;

// The arrays must outlive the engine. Returns null if its threads cannot be started.
Engine* layerscope_open(const Launch* launches, const Command* commands, const Region* regions, char* memory,
                        Index threads);
void layerscope_close(Engine* engine);
// `times_ms`, which may be null, has an entry for every launch of the plan.
void layerscope_run(Engine* engine, Index start, Index stop, double* times_ms);
Index layerscope_scratch_bytes(const Command* command);
double layerscope_peak_gflops(Index threads);
// Gigabytes a second, reading `bytes` at `memory`.
double layerscope_peak_bandwidth(Index threads, const char* memory, Index bytes);
